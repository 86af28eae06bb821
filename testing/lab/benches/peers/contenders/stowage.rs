//! Stowage, with its default settings in every case.

use std::any::Any;
use std::path::PathBuf;
use std::process::Command;

use stowage_lab::*;

use super::{Contender, hami, koordinator};
use crate::workload::{Job, Machine, Needs, Queue};

#[derive(PartialEq)]
pub enum Stowage {
    /// NVIDIA's plugin serves whole cards, as for the peers, and Stowage's agent serves slices.
    OnItsOwnNodes,
    /// Each pod goes through HAMi's node lock and device plugin.
    OnHamisNodes,
}

impl Contender for Stowage {
    fn name(&self) -> &'static str {
        match self {
            Self::OnItsOwnNodes => "Stowage",
            Self::OnHamisNodes => "Stowage on HAMi's nodes",
        }
    }

    fn supports(&self, needs: Needs) -> bool {
        *self == Self::OnItsOwnNodes || !(needs.gangs || needs.reclaim || needs.packing)
    }

    fn definitions(&self) -> Option<PathBuf> {
        Some(concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/crds").into())
    }

    fn add_nodes(&self, api: &Api, machines: &[Machine], needs: Needs) {
        match self {
            Self::OnHamisNodes => api.create_all(machines.iter().map(hami::node)),
            Self::OnItsOwnNodes if needs.slices => {
                api.create_all(machines.iter().map(|own| hami::node(own).served_by_agent()));
                api.create_all(api.list("/api/v1/nodes").iter().map(agent_lease));
            }
            Self::OnItsOwnNodes => api.create_all(machines.iter().map(Machine::counted_node)),
        }
    }

    fn add_queues(&self, api: &Api, queues: &[Queue], needs: Needs) {
        koordinator::add_quotas(api, queues, needs);
    }

    fn node_programs(&self, api: &Api, _: Needs) -> Option<Box<dyn Any>> {
        (*self == Self::OnHamisNodes).then(|| hami::kubelets(api))
    }

    fn pods(&self, job: &Job, needs: Needs) -> Vec<PodBuilder> {
        let cards = if job.is_slice() { hami::ask(job) } else { Ask::cards(job.cards) };
        job.pods("stowage", cards)
            .map(|pod| koordinator::in_gang_and_quota(pod, job, needs))
            .collect()
    }

    fn start(&self, plane: &ControlPlane, needs: Needs) -> Replica {
        let (mut replica, mut command) = (Replica::default(), Command::new(stowage_binary()));
        command.arg("scheduler").arg("--kubeconfig").arg(plane.kubeconfig());
        command.arg(format!("--metrics-listen=127.0.0.1:{}", replica.port()));
        command.arg(format!("--console-listen=127.0.0.1:{}", replica.port()));
        replica.spawn(
            command
                .arg(format!("--leader-elect={}", needs.leader_election))
                .arg("--agent-timeout=24h"),
        );
        replica
    }
}
