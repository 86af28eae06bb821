//! Exclusive CPUs, NUMA memory and cards as one decision.

use serde_json::{Value, json};
use stowage_api::protocol::cpus::*;
use stowage_sim::State;

use crate::cluster::*;

/// CPUs `n` and `n + 1` share a core if there are two `threads`. Each NUMA node has 32 GiB.
fn topology(name: &str, zones: u32, per_zone: u32, threads: u32) -> Manifest {
    let cpu = |id| json!({"id": id, "core": id / threads, "socket": id / per_zone, "node": id / per_zone});
    let zone = |id| {
        let resources = json!([{"name": "cpu", "allocatable": per_zone}, {"name": "memory", "allocatable": "32Gi"}]);
        json!({"name": format!("node-{id}"), "type": "Node", "resources": resources})
    };
    let detail: Value = (0..zones * per_zone).map(cpu).collect();
    object("topology.node.k8s.io/v1alpha1", "NodeResourceTopology", name)
        .annotate(CPU_TOPOLOGY, &json!({"detail": detail}).to_string())
        .with("zones", (0..zones).map(zone).collect::<Value>())
}

/// The node `n`, with a card `g0`, `g1`, ... of 16,000 MiB on each of these NUMA nodes.
fn cards_on(zones: &[i32]) -> Manifest {
    let card = |(index, zone)| format!("g{index},30,16000,100,NVIDIA A10,{zone},true:");
    let cards: String = zones.iter().enumerate().map(card).collect();
    bare_node("n").annotate("hami.io/node-nvidia-register", &cards)
}

/// The node `n` with two NUMA nodes, each of eight cores, sixteen CPUs and one card; and `rest`.
fn on_two_sockets<const N: usize>(rest: [Manifest; N]) -> Run {
    run([cards_on(&[0, 1]), topology("n", 2, 16, 2)].into_iter().chain(rest))
}

fn pinned(name: &str, cpus: impl Into<Value>) -> Manifest {
    pod(name).limit("cpu", cpus).label(QOS_CLASS, "LSR")
}

impl Manifest {
    fn gpu(self, mib: u32) -> Self {
        self.limit("nvidia.com/gpu", 1).limit("nvidia.com/gpumem", mib)
    }

    fn aligned(self, policy: &str) -> Self {
        self.annotate(NUMA_SPEC, &json!({"numaTopologyPolicy": policy}).to_string())
    }

    fn single(self) -> Self {
        self.aligned("SingleNUMANode")
    }

    fn wants(self, key: &str, policy: &str) -> Self {
        self.annotate(RESOURCE_SPEC, &json!({key: policy}).to_string())
    }

    /// Already on `n`, with these CPUs.
    fn holds(self, cpuset: &str) -> Self {
        self.running("n", "").annotate(STATUS, &json!({"cpuset": cpuset}).to_string())
    }
}

impl Run {
    fn status(&self, name: &str) -> Value {
        let text = self.pod(name).annotations.get(STATUS);
        text.map_or(Value::Null, |text| serde_json::from_str(text).unwrap())
    }

    fn cpuset(&self, name: &str) -> String {
        self.status(name)["cpuset"].as_str().unwrap_or("none").to_owned()
    }

    fn zones(&self, name: &str) -> Vec<u64> {
        let shares = self.status(name)["numaNodeResources"].as_array().cloned().unwrap_or_default();
        shares.iter().map(|share| share["node"].as_u64().unwrap()).collect()
    }
}

#[test]
fn cpus_and_card_come_from_one_numa_node_or_the_pod_waits() {
    let run = on_two_sockets([
        pinned("left", 14).holds("0-13"),
        pinned("right", 4).gpu(8000).holds("16-19").running("n", "g1,NVIDIA,8000,0:;"),
        pinned("first", 8).limit("memory", "8Gi").gpu(6000).single(),
        pinned("second", 4).gpu(6000).single(),
    ]);
    let share = json!({"node": 1, "resources": {"cpu": "8", "memory": "8Gi"}});
    assert_eq!(run.status("first"), json!({"cpuset": "20-27", "numaNodeResources": [share]}));
    assert_eq!(run.record("first"), "g1,NVIDIA,6000,0:;");
    assert_eq!(
        run.message("second"),
        "NUMA alignment needs 4 exclusive CPUs and its cards on one NUMA node; \
         beside cards that would do, the most free is 2 cpu (1 node)"
    );
}

#[test]
fn the_card_gives_way_to_the_numa_node_that_has_the_cpus() {
    for (taken, card, cpuset) in [("0-13", "g1", "16-19"), ("16-29", "g0", "0-3")] {
        let run = on_two_sockets([pinned("old", 14).holds(taken), pinned("new", 4).gpu(1000)]);
        assert_eq!((&run.record("new")[..2], &*run.cpuset("new")), (card, cpuset));
    }
}

#[test]
fn cpus_that_are_reserved_or_pinned_by_the_kubelet_are_never_given_out() {
    let topology = topology("n", 1, 16, 1)
        .annotate(KUBELET_POLICY, r#"{"policy":"static","reservedCPUs":"0-1"}"#)
        .annotate(KUBELET_PINS, r#"[{"uid":"old","cpuset":"2-5","managedByKubelet":true}]"#);
    let pods = [pinned("first", 8), pinned("second", 4)];
    let run = run([bare_node("n"), topology.clone()].into_iter().chain(pods));
    assert_eq!(run.cpuset("first"), "6-13");
    assert_eq!(run.message("second"), "needs 4 exclusive CPUs; the most free is 2 (1 node)");

    let topology = topology
        .annotate(RESERVATION, r#"{"reservedCPUs":"6-7"}"#)
        .annotate(SYSTEM_CPUS, r#"{"cpuset":"8"}"#);
    assert_eq!(self::run([bare_node("n"), topology, pinned("p", 2)]).cpuset("p"), "9-10");
}

#[test]
fn a_card_of_unknown_locality_is_near_every_numa_node() {
    let pods = ["a", "b"].map(|name| pinned(name, 16).gpu(1000).single());
    let run = run([cards_on(&[-1]), topology("n", 2, 16, 2)].into_iter().chain(pods));
    assert_eq!([run.cpuset("a"), run.cpuset("b")], ["0-15", "16-31"]);
}

#[test]
fn whole_cores_are_taken_from_the_fullest_l3_group_that_holds_them() {
    let topology = topology("n", 1, 16, 2).annotate(L3_GROUPS, r#"["0-7","8-15"]"#);
    let old = pinned("old", 3).holds("8-10");
    let run =
        run([bare_node("n"), topology, old, pinned("four", 4), pinned("one", 1), pinned("six", 6)]);
    assert_eq!(["four", "one", "six"].map(|name| run.cpuset(name)), ["12-15", "11", "0-5"]);
}

#[test]
fn a_required_bind_policy_waits_where_a_preferred_one_makes_do() {
    let after = |taken: &str, pod: Manifest| {
        run([bare_node("n"), topology("n", 1, 8, 2), pinned("old", 4).holds(taken), pod])
    };
    let preferred = |cpus, policy| pinned("p", cpus).wants("preferredCPUBindPolicy", policy);
    let required = |cpus, policy| pinned("p", cpus).wants("requiredCPUBindPolicy", policy);
    assert_eq!(after("0,2,4", preferred(4, "FullPCPUs")).cpuset("p"), "1,3,6-7");
    after("0,2,4", required(4, "FullPCPUs"))
        .assert_says("p", "needs 4 exclusive CPUs as whole cores; the most free is 2");
    after("0", required(3, "FullPCPUs")).assert_says("p", "must take whole cores of 2 CPUs each");
    assert_eq!(after("0-1", required(3, "SpreadByPCPUs")).cpuset("p"), "2,4,6");
    assert_eq!(after("0-3", preferred(3, "spreadbypcpus")).cpuset("p"), "4-6");
    after("0-3", required(3, "SpreadByPCPUs"))
        .assert_says("p", "needs 3 exclusive CPUs on separate cores; the most free is 2");
}

#[test]
fn pods_with_an_exclusive_policy_keep_apart_while_they_can() {
    let apart = |name, level| pinned(name, 1).wants("preferredCPUExclusivePolicy", level);
    let cores = ["a", "b", "c"].map(|name| apart(name, "PCPULevel"));
    let run = run([bare_node("n"), topology("n", 1, 4, 2)].into_iter().chain(cores));
    assert_eq!(["a", "b", "c"].map(|name| run.cpuset(name)), ["0", "2", "1"]);

    let packing =
        bare_node("n").label("node.koordinator.sh/numa-allocate-strategy", "MostAllocated");
    let zones = [apart("a", "NUMANodeLevel"), pinned("plain", 1), apart("b", "NUMANodeLevel")];
    let run = self::run([packing, topology("n", 2, 4, 2)].into_iter().chain(zones));
    assert_eq!(["a", "plain", "b"].map(|name| run.zones(name)), [[0], [0], [1]]);
}

#[test]
fn shared_pods_count_against_their_numa_node() {
    let shared = |name| pod(name).limit("cpu", "12500m").single();
    let run =
        on_two_sockets([shared("a"), shared("b"), pinned("four", 4).single(), pinned("three", 3)]);
    assert_eq!(
        run.status("a"),
        json!({"numaNodeResources": [{"node": 0, "resources": {"cpu": "12500m"}}]})
    );
    assert_eq!(run.zones("b"), [1]);
    run.assert_says("four", "needs 4 exclusive CPUs; the most free is 3");
    assert_eq!(run.cpuset("three"), "0-2");
}

#[test]
fn memory_counts_in_the_choice_of_numa_node() {
    let hungry = |name| pinned(name, 2).limit("memory", "20Gi");
    let run =
        on_two_sockets([hungry("a"), hungry("b"), hungry("strict").single(), hungry("lenient")]);
    run.assert_says("strict", "where the rest fits, the most free is 4Gi memory");
    assert_eq!(
        [run.zones("a"), run.zones("b"), run.zones("lenient")],
        [vec![0], vec![1], vec![0, 1]]
    );
}

#[test]
fn restricted_spans_only_as_many_numa_nodes_as_it_would_on_an_empty_node() {
    let beside_old = |pod| on_two_sockets([pinned("old", 12).holds("0-5,16-21"), pod]);
    beside_old(pinned("p", 12).aligned("Restricted")).assert_says("p", "on one NUMA node");
    assert_eq!(beside_old(pinned("p", 12).aligned("BestEffort")).cpuset("p"), "6-15,22-23");
    assert_eq!(beside_old(pinned("p", 18).aligned("Restricted")).zones("p"), [0, 1]);
    let both_cards = pinned("p", 8).limit("nvidia.com/gpu", 2);
    assert_eq!(beside_old(both_cards.clone().aligned("Restricted")).cpuset("p"), "6-9,22-25");
    beside_old(both_cards.single()).assert_says("p", "the cards that would do are further apart");
}

#[test]
fn a_pod_that_may_span_numa_nodes_is_not_hidden_by_smaller_ones_that_may_not() {
    let node =
        cards_on(&[0, 0, 1, 1]).label("node.koordinator.sh/numa-topology-policy", "Restricted");
    let on = |card: &str| whole(card, 1).annotate("nvidia.com/use-gpuuuid", card);
    let running = [on("g0"), on("g1").lasts("20s"), on("g2"), on("g3").lasts("20s")];
    let waiting = [("first", 2), ("second", 3), ("wide", 18)]
        .map(|(name, cpus)| whole(name, 2).limit("cpu", cpus).after("1s"));
    let run = run([node, topology("n", 2, 16, 2)].into_iter().chain(running).chain(waiting));
    assert_eq!(run.bound_at("wide"), Some(20));
}

#[test]
fn a_confined_pod_shares_no_numa_node_with_one_that_spans_unless_it_says_so() {
    let lenient =
        r#"{"numaTopologyPolicy":"SingleNUMANode","singleNUMANodeExclusive":"Preferred"}"#;
    let run = on_two_sockets([
        pinned("wide", 20),
        pinned("strict", 2).single(),
        pinned("lenient", 2).annotate(NUMA_SPEC, lenient),
    ]);
    run.assert_says("strict", "those where it fits hold pods that span several");
    assert_eq!(run.zones("lenient"), [1]);
}

#[test]
fn node_labels_bind_and_align_every_pod_once_the_topology_is_known() {
    let node = bare_node("n")
        .label("node.koordinator.sh/cpu-bind-policy", "FullPCPUsOnly")
        .label("node.koordinator.sh/numa-topology-policy", "SingleNUMANode");
    let pods = [
        pod("plain").limit("cpu", 2),
        pod("idle"),
        pod("fraction").limit("cpu", "500m"),
        pod("large").limit("cpu", 6),
        pinned("spread", 2).wants("requiredCPUBindPolicy", "SpreadByPCPUs"),
        pinned("other", 2).aligned("Restricted"),
    ];
    let run = run([node.clone(), topology("n", 2, 4, 2)].into_iter().chain(pods.clone()));
    assert_eq!(
        (run.names(State::Running), run.cpuset("plain")),
        ("plain idle".into(), "0-1".into())
    );
    run.assert_says("fraction", "requests 500m cpu, but must take whole cores");
    run.assert_says(
        "large",
        "NUMA alignment needs 6 exclusive CPUs as whole cores on one NUMA node",
    );
    run.assert_says("spread", "has the CPU bind policy FullPCPUsOnly");
    run.assert_says("other", "has the NUMA policy SingleNUMANode");

    let run = self::run([node].into_iter().chain(pods));
    assert_eq!(run.names(State::Running), "plain idle fraction large");
    run.assert_says("other", "1 node has no usable CPU topology");
}

#[test]
fn the_kubelets_own_policies_are_honoured() {
    let topology = topology("n", 2, 4, 2)
        .with("topologyPolicies", json!(["SingleNUMANodePodLevel"]))
        .annotate(KUBELET_POLICY, r#"{"policy":"static","options":{"full-pcpus-only":"true"}}"#);
    let pods = [pod("small").limit("cpu", "100m"), pod("large").limit("cpu", 5), pinned("odd", 1)];
    let run = run([topology, bare_node("n")].into_iter().chain(pods));
    assert_eq!((run.names(State::Running), run.zones("small")), ("small".into(), vec![0]));
    run.assert_says("odd", "whole cores");
}

#[test]
fn a_node_on_which_the_pod_is_aligned_beats_a_fuller_one() {
    let others = [bare_node("spare"), topology("spare", 2, 16, 2)];
    let cluster = [bare_node("n"), topology("n", 2, 16, 2), pinned("old", 24).holds("0-11,16-27")];
    let run = run(cluster.into_iter().chain(others).chain([pinned("six", 6), pinned("four", 4)]));
    assert_eq!([run.node("six"), run.node("four")], ["spare", "n"]);
}

#[test]
fn preemption_frees_one_numa_node_and_no_more() {
    let low = |name, cpuset| pinned(name, 8).holds(cpuset);
    let run = on_two_sockets([
        low("a", "0-7").priority(5),
        low("b", "16-23"),
        pinned("urgent", 12).gpu(1000).single().priority(10),
    ]);
    assert_eq!((run.names(State::Evicted), run.cpuset("urgent")), ("b".into(), "16-27".into()));
}

#[test]
fn a_gang_gets_all_its_cpus_or_none() {
    let members = |count| pinned("w", 10).single().gang("g", count).times(count);
    assert_eq!(on_two_sockets([members(2)]).names(State::Running), "w-0 w-1");
    let run = on_two_sockets([members(3), pinned("after", 32)]);
    assert_eq!((run.names(State::Running), run.cpuset("after")), ("after".into(), "0-31".into()));
}

#[test]
fn cpus_are_given_out_again_when_their_pod_ends() {
    let run = on_two_sockets([pinned("a", 32).lasts("10s"), pinned("b", 2)]);
    assert_eq!((run.bound_at("b"), run.cpuset("b")), (Some(10), "0-1".into()));
}

#[test]
fn a_record_that_a_pod_brings_along_is_wiped() {
    let squatter = pod("squatter").limit("cpu", 2).annotate(STATUS, r#"{"cpuset":"0-1"}"#);
    let run = on_two_sockets([squatter, pinned("p", 2)]);
    assert_eq!((run.status("squatter"), run.cpuset("p")), (json!({}), "0-1".into()));
}

#[test]
fn a_request_that_cannot_be_read_names_its_fault() {
    let run = on_two_sockets([
        pinned("fraction", "1500m"),
        pinned("policy", 1).aligned("Single"),
        pinned("key", 1).wants("requiredCpuBindPolicy", "FullPCPUs"),
        pinned("json", 1).annotate(NUMA_SPEC, "SingleNUMANode"),
    ]);
    run.assert_says("fraction", "LSR needs a whole number of CPUs, and the pod requests 1500m");
    run.assert_says(
        "policy",
        "\"Single\" is not one of None, BestEffort, Restricted, SingleNUMANode",
    );
    run.assert_says("key", "did you mean `requiredCPUBindPolicy`?");
    run.assert_says("json", "numa-topology-spec cannot be read");
}

#[test]
fn a_topology_that_cannot_be_read_gives_out_no_cpu_and_stops_no_other_pod() {
    let twice = r#"{"detail":[{"id":1},{"id":1}]}"#;
    for (key, text) in
        [(KUBELET_PINS, r#"[{"cpuset":"5-2"}]"#), (CPU_TOPOLOGY, twice), (L3_GROUPS, "{")]
    {
        let topology = topology("n", 1, 8, 2).annotate(key, text);
        let run = run([bare_node("n"), topology, pinned("p", 2), pod("plain")]);
        assert_eq!(run.names(State::Running), "plain");
        assert!(run.0.warnings.concat().contains(key), "{:?}", run.0.warnings);
    }
}

#[test]
fn a_sidecar_s_fraction_is_rounded_up_beside_whole_cpus() {
    let proxy = json!([{"name": "proxy", "restartPolicy": "Always", "resources": {"limits": {"cpu": "100m"}}}]);
    let run = on_two_sockets([pinned("serve", 2).with("spec/initContainers", proxy)]);
    assert_eq!(
        run.status("serve")["cpuset"],
        on_two_sockets([pinned("serve", 3)]).status("serve")["cpuset"]
    );
}
