//! KAI's scheduler and binder, with their default plugins.

use std::any::Any;
use std::path::PathBuf;

use serde_json::{Value, json};
use stowage_lab::*;

use super::Contender;
use crate::workload::{CARD_MIB, Job, Machine, Needs, Queue};

/// For each card that is shared, the binder starts a pod here and waits for it to name the card.
const RESERVATIONS: &str = "kai-resource-reservation";
const CARD_OF_RESERVATION: &str = "run.ai/reserve_for_gpu_index";
const PARENT: &str = "all";

pub struct Kai(pub Peer);

fn queue(name: &str, parent: Option<&str>, cards: u64) -> Value {
    let quota = |amount: i64| json!({"quota": amount, "limit": -1, "overQuotaWeight": 1});
    json!({
        "apiVersion": "scheduling.run.ai/v2", "kind": "Queue", "metadata": {"name": name},
        "spec": {"parentQueue": parent, "resources": {"gpu": quota(cards as i64), "cpu": quota(-1), "memory": quota(-1)}},
    })
}

impl Contender for Kai {
    fn name(&self) -> &'static str {
        "KAI"
    }

    fn definitions(&self) -> Option<PathBuf> {
        Some(self.0.file("crds"))
    }

    fn add_nodes(&self, api: &Api, machines: &[Machine], _: Needs) {
        api.create_namespace("kai-scheduler", json!({}));
        api.create_namespace(RESERVATIONS, json!({}));
        api.create_all(machines.iter().map(|own| {
            let node = own.counted_node().label("nvidia.com/gpu.count", &own.cards.to_string());
            node.label("nvidia.com/gpu.memory", &CARD_MIB.to_string())
        }));
    }

    fn add_queues(&self, api: &Api, queues: &[Queue], _: Needs) {
        api.create(queue(PARENT, None, queues[0].most_cards));
        api.create_all(
            queues.iter().map(|own| queue(own.name, Some(PARENT), own.guaranteed_cards)),
        );
    }

    /// Each reservation pod names its card at once. A real one must first start.
    fn node_programs(&self, api: &Api, _: Needs) -> Option<Box<dyn Any>> {
        let (writer, pods) = (api.clone(), format!("/api/v1/namespaces/{RESERVATIONS}/pods"));
        let watch = Watch::start(api, &pods.clone(), move |changes| {
            for change in changes {
                if let Change::Put(pod) = change
                    && pod.annotation(CARD_OF_RESERVATION).is_none()
                {
                    let card = json!({"metadata": {"annotations": {CARD_OF_RESERVATION: format!("GPU-{}", pod.uid())}}});
                    // The binder may have deleted it again.
                    let _ = writer.try_patch(&format!("{pods}/{}", pod.name()), &card);
                }
            }
        });
        Some(Box::new(watch))
    }

    fn group(&self, job: &Job) -> Option<Value> {
        Some(json!({
            "apiVersion": "scheduling.run.ai/v2alpha2", "kind": "PodGroup", "metadata": {"name": job.name, "namespace": "default"},
            "spec": {"minMember": job.members, "queue": job.queue},
        }))
    }

    fn pods(&self, job: &Job, _: Needs) -> Vec<PodBuilder> {
        let cards = if job.is_slice() { Ask::nothing() } else { Ask::cards(job.cards) };
        let pod = |pod: PodBuilder| {
            let pod =
                pod.annotation("pod-group-name", &job.name).label("kai.scheduler/queue", job.queue);
            if !job.is_slice() {
                return pod;
            }
            pod.annotation("gpu-fraction", &format!("0.{:02}", job.percent))
                .annotation("runai/shared-gpu-configmap", &job.name)
        };
        job.pods("kai-scheduler", cards).map(pod).collect()
    }

    fn start(&self, plane: &ControlPlane, needs: Needs) -> Replica {
        let mut replica = Replica::default();
        let common =
            ["--qps=5000", "--burst=5000", &format!("--leader-elect={}", needs.leader_election)];
        let mut scheduler = self.0.program("scheduler", plane);
        scheduler.arg(format!("--listen-address=127.0.0.1:{}", replica.port()));
        scheduler.arg(format!("--plugin-server-port={}", replica.port()));
        // No controller would replace a pod that consolidation has evicted.
        replica.spawn(scheduler.args(common).args([
            "--schedule-period=100ms",
            "--v=0",
            "--max-consolidation-preemptees=0",
        ]));

        // The binder can elect a leader only inside a pod, so the standby's is at work from its start.
        let mut binder = self.0.program("binder", plane);
        binder.args([
            "--metrics-bind-address=0",
            "--health-probe-bind-address=0",
            "--zap-log-level=error",
        ]);
        binder.args([
            "--max-concurrent-reconciles=100",
            "--resource-reservation-service-account=default",
        ]);
        replica.spawn(binder.args(&common[..2]));
        replica
    }
}
