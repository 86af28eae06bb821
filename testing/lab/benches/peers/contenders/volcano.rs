//! Volcano's scheduler, with the plugins of its chart.

use std::path::PathBuf;

use serde_json::{Value, json};
use stowage_lab::*;

use super::Contender;
use crate::workload::{CARD_MIB, Job, Machine, Needs, Queue};

const API_VERSION: &str = "scheduling.volcano.sh/v1beta1";
const SLOTS: u64 = 100;

pub struct Volcano(pub Peer);

fn shared_node(machine: &Machine) -> NodeBuilder {
    let register: String = machine
        .card_ids()
        .map(|id| format!("{id},{SLOTS},{CARD_MIB},NVIDIA-Lab,true,hami-core:"))
        .collect();
    let totals = [("number", SLOTS), ("memory", CARD_MIB), ("cores", 100)];
    let node = machine.bare_node().annotation("volcano.sh/node-vgpu-register", &register);
    totals.iter().fold(node, |node, (name, each)| {
        node.offers(&format!("volcano.sh/vgpu-{name}"), &(each * machine.cards).to_string())
    })
}

fn settings(needs: Needs) -> Value {
    let named = |name| json!({"name": name});
    let not_preempting = |name| json!({"name": name, "enablePreemptable": false});
    let mut first = vec![named("priority"), not_preempting("gang"), named("conformance")];
    let mut second =
        vec![not_preempting("drf"), named("predicates"), named("proportion"), named("binpack")];
    if needs.reclaim {
        // The first tier that has an opinion picks the victims, and `gang` would spare a job's only pod.
        first[1]["enableReclaimable"] = false.into();
        first[2]["enableReclaimable"] = false.into();
    }
    if needs.slices {
        let arguments = json!({"deviceshare.VGPUEnable": true, "deviceshare.SchedulePolicy": "binpack", "deviceshare.ScheduleWeight": 10});
        second.push(json!({"name": "deviceshare", "arguments": arguments}));
    }
    // `overcommit` keeps jobs out of a full cluster, and `nodeorder` prefers empty nodes.
    second.extend((!needs.reclaim && !needs.packing).then(|| named("overcommit")));
    second.extend((!needs.packing).then(|| named("nodeorder")));
    let actions = if needs.reclaim {
        "enqueue, allocate, reclaim, backfill"
    } else {
        "enqueue, allocate, backfill"
    };
    json!({"actions": actions, "tiers": [{"plugins": first}, {"plugins": second}]})
}

impl Contender for Volcano {
    fn name(&self) -> &'static str {
        "Volcano"
    }

    fn definitions(&self) -> Option<PathBuf> {
        Some(self.0.file("crds"))
    }

    fn add_nodes(&self, api: &Api, machines: &[Machine], needs: Needs) {
        api.create_all(machines.iter().map(if needs.slices {
            shared_node
        } else {
            Machine::counted_node
        }));
    }

    fn add_queues(&self, api: &Api, queues: &[Queue], _: Needs) {
        for queue in queues {
            api.create_with_status(json!({
                "apiVersion": API_VERSION, "kind": "Queue", "metadata": {"name": queue.name},
                "spec": {"weight": queue.guaranteed_cards, "reclaimable": true}, "status": {"state": "Open"},
            }));
        }
    }

    fn group(&self, job: &Job) -> Option<Value> {
        Some(json!({
            "apiVersion": API_VERSION, "kind": "PodGroup", "metadata": {"name": job.name, "namespace": "default"},
            "spec": {"minMember": job.members, "queue": job.queue},
        }))
    }

    fn pods(&self, job: &Job, needs: Needs) -> Vec<PodBuilder> {
        let shared = Ask::nothing()
            .and("volcano.sh/vgpu-number", job.cards)
            .and("volcano.sh/vgpu-memory", CARD_MIB / 100 * job.percent)
            .and("volcano.sh/vgpu-cores", job.percent);
        let pods = job.pods("volcano", if needs.slices { shared } else { Ask::cards(job.cards) });
        pods.map(|pod| pod.annotation("scheduling.k8s.io/group-name", &job.name)).collect()
    }

    fn start(&self, plane: &ControlPlane, needs: Needs) -> Replica {
        let (mut replica, mut command) =
            (Replica::default(), self.0.program("vc-scheduler", plane));
        command.env("DEBUG_SOCKET_DIR", plane.folder()).arg("--kubeconfig").arg(plane.kubeconfig());
        command.args(["--scheduler-conf", &Replica::settings_file(plane, &settings(needs))]);
        command.args([
            "--kube-api-qps=5000",
            "--kube-api-burst=5000",
            "--cache-dumper=false",
            "-v=0",
        ]);
        command.arg(if needs.packing {
            "--percentage-nodes-to-find=100"
        } else {
            "--schedule-period=100ms"
        });
        command.arg(format!("--leader-elect={}", needs.leader_election));
        replica.spawn(command.arg("--leader-elect-resource-namespace=kube-system"));
        replica
    }
}
