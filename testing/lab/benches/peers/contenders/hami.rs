//! HAMi. It has neither gangs nor queues.

use std::any::Any;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use stowage_lab::*;

use super::Contender;
use crate::workload::{CARD_MIB, Job, Machine, Needs};

pub(super) fn node(machine: &Machine) -> NodeBuilder {
    let card = |id| Card { id, mib: CARD_MIB, cores: 100, slots: 100, healthy: true };
    machine.bare_node().registers(
        Vendor::NVIDIA,
        &Vec::from_iter(machine.card_ids().map(card)),
        RegisterForm::Json,
    )
}

pub(super) fn ask(job: &Job) -> Ask {
    Ask::cards(job.cards)
        .and(Vendor::NVIDIA.memory, CARD_MIB / 100 * job.percent)
        .and(Vendor::NVIDIA.cores, job.percent)
}

pub(super) fn kubelets(api: &Api) -> Box<dyn Any> {
    Box::new(Kubelet::start(
        api,
        KubeletOptions { longest_pause: Duration::ZERO, ..KubeletOptions::default() },
    ))
}

impl Contender for Hami {
    fn name(&self) -> &'static str {
        "HAMi"
    }

    fn supports(&self, needs: Needs) -> bool {
        !(needs.gangs || needs.reclaim)
    }

    fn definitions(&self) -> Option<PathBuf> {
        None
    }

    fn add_nodes(&self, api: &Api, machines: &[Machine], _: Needs) {
        api.create_all(machines.iter().map(node));
    }

    fn node_programs(&self, api: &Api, _: Needs) -> Option<Box<dyn Any>> {
        Some(kubelets(api))
    }

    fn pods(&self, job: &Job, _: Needs) -> Vec<PodBuilder> {
        job.pods(Self::SCHEDULER, ask(job)).collect()
    }

    fn start(&self, plane: &ControlPlane, needs: Needs) -> Replica {
        // A bind to a locked node fails and is tried again later. Spreading makes that rare.
        let policy = if needs.packing { "binpack" } else { "spread" };
        let flags = ["--node-scheduler-policy", policy, "--gpu-scheduler-policy", policy, "-v=0"];
        let mut settings = json!({
            "leaderElection": {"leaderElect": needs.leader_election, "resourceName": Self::SCHEDULER},
            "podMaxBackoffSeconds": 1,
        });
        if needs.packing {
            settings["percentageOfNodesToScore"] = 100.into();
        }
        Hami::start(self, plane, &flags, settings)
    }
}
