//! Koordinator's scheduler, with the plugins of its own manifests.

use std::path::PathBuf;

use serde_json::{Value, json};
use stowage_lab::*;

use super::Contender;
use crate::workload::{CARD_MIB, Job, Machine, Needs, Queue};

const SCHEDULER: &str = "koord-scheduler";
const QUOTA: &str = "quota.scheduling.koordinator.sh";

/// Each extension point, with Koordinator's plugins for it.
const PLUGINS: [(&str, &str); 10] = [
    ("preEnqueue", "Coscheduling"),
    (
        "preFilter",
        "SchedulingHint Reservation NodeNUMAResource DeviceShare Coscheduling ElasticQuota",
    ),
    ("filter", "NodeNUMAResource DeviceShare Reservation"),
    ("postFilter", "Reservation Coscheduling ElasticQuota DefaultPreemption"),
    ("preScore", "Reservation Coscheduling"),
    ("score", "NodeNUMAResource DeviceShare Reservation Coscheduling"),
    ("reserve", "NodeNUMAResource DeviceShare Coscheduling ElasticQuota"),
    ("permit", "Coscheduling"),
    ("preBind", "NodeNUMAResource DeviceShare Reservation Coscheduling DefaultPreBind"),
    ("postBind", "Coscheduling"),
];

pub struct Koordinator(pub Peer);

pub(super) fn add_quotas(api: &Api, queues: &[Queue], needs: Needs) {
    api.create_all(queues.iter().filter(|_| needs.reclaim).map(|queue| {
        let labels = json!({format!("{QUOTA}/parent"): "koordinator-root-quota", format!("{QUOTA}/is-parent"): "false"});
        json!({
            "apiVersion": "scheduling.sigs.k8s.io/v1alpha1", "kind": "ElasticQuota",
            "metadata": {"name": queue.name, "namespace": "default", "labels": labels},
            "spec": {"min": {"nvidia.com/gpu": queue.guaranteed_cards}, "max": {"nvidia.com/gpu": queue.most_cards}},
        })
    }));
}

pub(super) fn in_gang_and_quota(mut pod: PodBuilder, job: &Job, needs: Needs) -> PodBuilder {
    if needs.gangs {
        pod = pod.annotation("gang.scheduling.koordinator.sh/name", &job.name);
        pod = pod
            .annotation("gang.scheduling.koordinator.sh/min-available", &job.members.to_string());
    }
    if needs.reclaim { pod.label(&format!("{QUOTA}/name"), job.queue) } else { pod }
}

/// What so many cards have of each of Koordinator's resources.
fn card_resources(cards: u64) -> Value {
    json!({
        "koordinator.sh/gpu-core": 100 * cards,
        "koordinator.sh/gpu-memory-ratio": 100 * cards,
        "koordinator.sh/gpu-memory": format!("{}Mi", CARD_MIB * cards),
    })
}

fn devices(machine: &Machine) -> Value {
    let card = |(minor, id)| json!({"type": "gpu", "id": id, "minor": minor, "health": true, "resources": card_resources(1)});
    json!({
        "apiVersion": "scheduling.koordinator.sh/v1alpha1", "kind": "Device", "metadata": {"name": machine.name},
        "spec": {"devices": Vec::from_iter(machine.card_ids().enumerate().map(card))},
    })
}

fn settings(plane: &ControlPlane, needs: Needs) -> Value {
    let mut plugins = json!({"postFilter": {"disabled": [{"name": "*"}]}});
    for (point, names) in PLUGINS {
        plugins[point]["enabled"] = names.split(' ').map(|name| json!({"name": name})).collect();
    }
    let mut arguments = vec![json!({"name": "ElasticQuota", "args": {
        "quotaGroupNamespace": "kube-system", "monitorAllQuotas": needs.reclaim, "delayEvictTime": "0s", "revokePodInterval": "100ms",
    }})];
    if needs.packing {
        let fullest = |resources: &[&str]| {
            let resources =
                Vec::from_iter(resources.iter().map(|name| json!({"name": name, "weight": 1})));
            json!({"scoringStrategy": {"type": "MostAllocated", "resources": resources}})
        };
        let cards = "koordinator.sh/gpu-memory-ratio";
        arguments.push(json!({"name": "DeviceShare", "args": fullest(&[cards])}));
        arguments
            .push(json!({"name": "NodeResourcesFit", "args": fullest(&["cpu", "memory", cards])}));
    }
    json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": needs.leader_election, "resourceName": SCHEDULER, "resourceNamespace": "kube-system"},
        "clientConnection": {"kubeconfig": plane.kubeconfig(), "qps": 5000, "burst": 5000},
        "podMaxBackoffSeconds": 1,
        "percentageOfNodesToScore": if needs.packing { 100 } else { 0 },
        "profiles": [{"schedulerName": SCHEDULER, "plugins": plugins, "pluginConfig": arguments}],
    })
}

impl Contender for Koordinator {
    fn name(&self) -> &'static str {
        "Koordinator"
    }

    fn definitions(&self) -> Option<PathBuf> {
        Some(self.0.file("crds"))
    }

    fn add_nodes(&self, api: &Api, machines: &[Machine], needs: Needs) {
        if !needs.slices {
            return api.create_all(machines.iter().map(Machine::counted_node));
        }
        api.create_all(machines.iter().map(|own| {
            let totals = card_resources(own.cards);
            own.counted_node().with(json!({"status": {"capacity": totals, "allocatable": totals}}))
        }));
        api.create_all(machines.iter().map(devices));
    }

    fn add_queues(&self, api: &Api, queues: &[Queue], needs: Needs) {
        add_quotas(api, queues, needs);
    }

    fn pods(&self, job: &Job, needs: Needs) -> Vec<PodBuilder> {
        let percent = job.cards * job.percent;
        let shared = Ask::nothing()
            .and("koordinator.sh/gpu-core", percent)
            .and("koordinator.sh/gpu-memory-ratio", percent);
        let pods = job.pods(SCHEDULER, if needs.slices { shared } else { Ask::cards(job.cards) });
        pods.map(|pod| in_gang_and_quota(pod, job, needs)).collect()
    }

    fn start(&self, plane: &ControlPlane, needs: Needs) -> Replica {
        let (mut replica, mut command) = (Replica::default(), self.0.program(SCHEDULER, plane));
        command.args(["--config", &Replica::settings_file(plane, &settings(plane, needs))]);
        command.args([
            "--address=127.0.0.1",
            "--port",
            &replica.port(),
            "--secure-port=0",
            "--v=0",
        ]);
        replica.spawn(&mut command);
        replica
    }
}
