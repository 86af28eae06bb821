//! Volcano's and KAI's queues are quotas, and their requests for part of a GPU are slices.

use serde_json::{Value, json};
use stowage_api::keys::OPEN_TO;
use stowage_api::wording::quota_problem;
use stowage_sim::State::*;

use crate::cluster::*;

fn cards(count: usize) -> Manifest {
    node("n", &vec![16_000; count])
}

fn gpus(count: u32) -> Value {
    json!({"nvidia.com/gpu": count})
}

fn volcano_queue(name: &str, spec: Value) -> Manifest {
    object("scheduling.volcano.sh/v1beta1", "Queue", name).with("spec", spec)
}

fn kai_queue(name: &str, quota: f64, limit: f64) -> Manifest {
    let free = json!({"quota": 0, "limit": -1, "overQuotaWeight": 1});
    let gpu = json!({"quota": quota, "limit": limit, "overQuotaWeight": 1});
    let resources = json!({"gpu": gpu, "cpu": free, "memory": free});
    object("scheduling.run.ai/v2", "Queue", name).with("spec/resources", resources)
}

/// A pod of the team whose letter its name starts with, in Volcano's queue of that name.
fn of_team(name: &str) -> Manifest {
    whole(name, 1).namespace(&name[..1]).annotate("scheduling.volcano.sh/queue-name", &name[..1])
}

fn for_kai(pod: Manifest, team: &str) -> Manifest {
    pod.namespace(team)
        .label("kai.scheduler/queue", team)
        .with("spec/schedulerName", "kai-scheduler")
}

fn in_queue(queue: &str) -> [Manifest; 2] {
    let group = object("scheduling.volcano.sh/v1beta1", "PodGroup", "g").namespace("a");
    let member = whole("w", 1).namespace("a").annotate("scheduling.k8s.io/group-name", "g");
    [group.with("spec", json!({"minMember": 1, "queue": queue})), member.times(3)]
}

#[test]
fn a_volcano_queue_caps_lends_and_takes_back() {
    let capped = run([cards(4), volcano_queue("a", json!({"capability": gpus(1)}))]
        .into_iter()
        .chain(in_queue("a")));
    capped.assert_says(
        "w-1",
        "quota volcano:a has used 1 of nvidia.com/gpu and the pod asks for 1, but its cap is 1",
    );

    let with = |lender: Value, borrower: Value| {
        let queues = [volcano_queue("a", borrower), volcano_queue("b", lender)];
        let run = run([cards(3), of_team("a").times(3), of_team("b").after("1m").times(2)]
            .into_iter()
            .chain(queues));
        (run.count("a", Evicted), run.count("b", Running))
    };
    assert_eq!(with(json!({"deserved": gpus(2)}), json!({})), (2, 2));
    assert_eq!(
        with(json!({"deserved": gpus(2), "guarantee": {"resource": gpus(1)}}), json!({})),
        (1, 2)
    );
    assert_eq!(with(json!({"deserved": gpus(2)}), json!({"reclaimable": false})), (0, 0));
}

#[test]
fn volcano_s_weights_divide_what_is_contended() {
    let queues =
        [volcano_queue("a", json!({"weight": 1})), volcano_queue("b", json!({"weight": 3}))];
    let run =
        run([cards(8), of_team("a").times(8), of_team("b").times(8)].into_iter().chain(queues));
    assert_eq!((run.count("a", Running), run.count("b", Running)), (2, 6));
}

#[test]
fn a_queue_is_open_only_to_its_namesake_and_to_those_that_it_lists() {
    let with = |queues: Vec<Manifest>, name| {
        run([cards(1)].into_iter().chain(queues).chain(in_queue(name)))
    };
    let queue = |name| volcano_queue(name, json!({}));
    with(vec![queue("b")], "b").assert_says(
        "w-0",
        r#"`kubectl annotate queues.scheduling.volcano.sh b --overwrite stowage.dev/open-to='["a"]'`"#,
    );
    with(vec![], "b").assert_says("w-0", r#"there is no queue "b""#);
    for open in [
        vec![queue("b").annotate(OPEN_TO, r#"["a"]"#)],
        vec![queue("b"), queue("root").annotate(OPEN_TO, "*")],
    ] {
        assert_eq!(with(open, "b").names(Running), "w-0");
    }
    assert_eq!(with(vec![], "default").names(Running), "w-0");
}

#[test]
fn the_default_queue_is_no_way_round_a_namespace_s_quota() {
    let default = |cap| volcano_queue("default", json!({"capability": gpus(cap)}));
    let count = |quotas: Vec<Manifest>| {
        run([cards(3)].into_iter().chain(quotas).chain(in_queue("default"))).count("w", Running)
    };
    assert_eq!(count(vec![default(2)]), 2);
    assert_eq!(count(vec![default(3), quota("a", 0, 1)]), 1);
}

#[test]
fn a_running_pod_stays_in_its_queue_when_its_group_is_edited() {
    let queues = ["a", "b"]
        .map(|name| volcano_queue(name, json!({"capability": gpus(3)})).annotate(OPEN_TO, "*"));
    let [edited, _] = in_queue("b");
    let run = run([cards(2), edited.after("1m")].into_iter().chain(queues).chain(in_queue("a")));
    let gpus =
        |queue| run.quota(queue).resources.iter().find(|own| own.resource.contains("gpu")).unwrap();
    assert_eq!(
        (gpus("volcano:a").used, gpus("volcano:b").used, gpus("volcano:b").request),
        (2000, 0, 1000)
    );
}

#[test]
fn what_a_queue_says_and_is_not_followed_is_named() {
    let with = |queue: Manifest| {
        run([cards(2), queue, volcano_queue("b", json!({})), of_team("a"), of_team("b")])
    };
    let ordered = with(volcano_queue("a", json!({"priority": 5})));
    let problem = ordered.quota("volcano:a").problem.as_ref().map(quota_problem);
    assert_eq!(
        (&*ordered.names(Running), problem.as_deref()),
        ("a b", Some("its priority is not supported, and has no effect"))
    );
    for (queue, text) in [
        (
            volcano_queue("a", json!({"affinity": {"nodeGroupAffinity": {}}})),
            "an affinity to node groups",
        ),
        (volcano_queue("a", json!({})).with("status/state", "Closed"), "its state is Closed"),
        (volcano_queue("a", json!({"parent": "lost"})), "its parent volcano:lost does not exist"),
        (volcano_queue("a", json!({"capability": {"cpu": "lots"}})), "cannot be read"),
    ] {
        let run = with(queue);
        run.assert_says("a", text);
        assert_eq!(run.names(Running), "b");
    }
}

#[test]
fn a_kai_queue_counts_fractions_of_cards() {
    let half = || for_kai(pod("a").annotate("gpu-fraction", "0.5"), "a");
    let capped = run([cards(4), kai_queue("a", 0.0, 1.5), half().times(4)]);
    assert_eq!(capped.count("a", Running), 3);
    assert!(capped.record("a-0").ends_with(",8000,0:;"), "{}", capped.record("a-0"));

    for guarantee in [1.0, -1.0] {
        let owner = for_kai(whole("b", 1).limit("cpu", 1), "b").after("1m");
        let run = run([
            cards(1),
            kai_queue("a", 0.0, -1.0),
            kai_queue("b", guarantee, -1.0),
            half().times(2),
            owner,
        ]);
        assert_eq!((&*run.names(Running), run.quota("kai:b").problem.clone()), ("b", None));
    }
}

#[test]
fn a_kai_workload_names_the_queue_and_gets_the_priority_of_its_kind() {
    let class = |name, value: i32| {
        object("scheduling.k8s.io/v1", "PriorityClass", name).with("value", value)
    };
    let plain = |name| whole(name, 1).namespace("a").with("spec/schedulerName", "kai-scheduler");
    let service = plain("service").after("1m").times(3).label("kai.scheduler/queue", "a");
    let objects =
        [cards(3), class("train", 50), class("inference", 125), kai_queue("a", 2.0, -1.0)];
    let jobs = ["j0", "j1", "j2"].map(|name| for_kai(plain(name), "a"));
    let run = run(objects.into_iter().chain(jobs).chain([service]));
    // A service preempts training, but cannot be preempted, and so must fit in the quota.
    assert_eq!(run.count("service", Running), 2);
    run.assert_says("service-2", "pods that cannot be preempted must fit in its min of 200");
}

#[test]
fn volcano_s_and_kai_s_requests_become_ordinary_slices() {
    let volcano =
        |name| pod(name).limit("volcano.sh/vgpu-memory", 3000).limit("volcano.sh/vgpu-cores", 20);
    let kai = |name| for_kai(pod(name), "default-queue");
    let two = json!([{"name": "main"}, {"name": "gpu"}]);
    let run = run([
        cards(2),
        volcano("v").annotate("volcano.sh/vgpu-use-gpuuuid", "g1"),
        volcano("old")
            .with("spec/nodeName", "n")
            .annotate("volcano.sh/vgpu-ids-new", "g0,NVIDIA,3000,20:;"),
        kai("k")
            .with("spec/containers", two)
            .annotate("gpu-memory", "2000")
            .annotate("gpu-fraction-num-devices", "2")
            .annotate("gpu-fraction-container-name", "gpu"),
        kai("much").annotate("gpu-fraction", "1.5"),
        kai("both").annotate("gpu-fraction", "0.5").limit("nvidia.com/gpu", 2),
        whole("other", 0).with("spec/schedulerName", "stowage").annotate("gpu-memory", "a note"),
    ]);
    assert_eq!(run.record("v"), "g1,NVIDIA,3000,20:;");
    assert!(run.record("k").starts_with(';') && run.record("k").matches(",2000,0:").count() == 2);
    assert_eq!((&*run.names(Running), &*run.names(Refused)), ("v old k other", "much both"));
}

#[test]
fn a_queue_counts_the_cards_of_nodes_that_list_none() {
    let counted = object("v1", "Node", "n").with("status/allocatable", gpus(4));
    let pods = ["0s", "1m"].map(|time| for_kai(whole(&format!("p{time}"), 1), "a").after(time));
    let run = run([counted, kai_queue("a", 1.0, 1.0)].into_iter().chain(pods));
    assert_eq!(run.names(Running), "p0s");
    run.assert_says("p1m", "has used 100 of nvidia.com/gpumem-percentage");
}

#[test]
fn a_parent_queue_takes_no_pods_and_passes_on_only_what_was_stated() {
    let under = |parent: Manifest, name: &str, pod: Manifest| {
        let child = volcano_queue("b", json!({"parent": name}));
        run([cards(1), parent, child, pod])
    };
    let parent = || volcano_queue("a", json!({}));
    under(parent(), "a", of_team("a")).assert_says("a", "it is a parent");
    under(parent().with("status/state", "Closed"), "a", of_team("b")).assert_says("b", "is Closed");
    let stranger = of_team("b").namespace("c");
    under(volcano_queue("default", json!({})), "default", stranger).assert_says("b", "is not open");
}
