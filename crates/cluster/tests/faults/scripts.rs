//! Behaviour that takes minutes or an odd object, which neither chance nor a real server gives us.

use std::time::Duration;

use serde_json::json;
use stowage_api::objects::{GroupApi, Object, ObjectKind, QuotaApi, Unreadable};
use stowage_cluster::Handover;
use stowage_cluster::protocol::{Call, Failure, ObjectRef, Outcome, Response, WatchEvent};
use stowage_core::model::ObjectKey;

use crate::bench::{Bench, LOCK, node, pod, slice};
use crate::hardware::ANONYMOUS;

const START: &str = "2026-01-01T00:00:00Z";

fn remove(bench: &mut Bench, name: &str) {
    bench.server.remove(ObjectKind::Pod, &ObjectKey::new("ml", name));
}

fn fences(bench: &Bench) -> usize {
    let is_fence = |call: &Call| matches!(call, Call::AnnotatePod { key: "stowage.dev/fence", .. });
    bench.calls.iter().filter(|(_, call)| is_fence(call)).count()
}

#[test]
fn pods_of_the_first_list_are_served_by_age_and_not_by_name() {
    let mut bench = Bench::new(START);
    bench.add(ObjectKind::Node, node());
    for name in ["z", "a"] {
        bench.add(ObjectKind::Pod, slice(name, 8000));
    }
    bench.start(Handover::Clean);
    assert!(bench.is_bound("z") && !bench.is_bound("a"));
}

#[test]
fn youngest_pod_of_the_first_list_is_the_first_victim() {
    let mut bench = Bench::new(START);
    bench.add(ObjectKind::Node, node());
    for name in ["z", "a", "m"] {
        let mut running = pod(name, json!({"cpu": 30}));
        running["spec"]["nodeName"] = json!("n1");
        bench.add(ObjectKind::Pod, running);
    }
    let mut urgent = pod("urgent", json!({"cpu": 30}));
    urgent["spec"]["priority"] = json!(10);
    bench.add(ObjectKind::Pod, urgent);
    bench.start(Handover::Clean);
    let is_evicted = |name| bench.pod(name).metadata.deletion_timestamp.is_some();
    assert_eq!(["z", "a", "m"].map(is_evicted), [false, false, true]);
}

/// A leader with capacity for all of the pods `p0`, `p1` and so on, which it has yet to see.
fn with_backlog(pods: usize) -> Bench {
    let mut bench = Bench::leading();
    bench.server.edit_node("n1", |node| node.status.allocatable.insert("pods", "2000"));
    for number in 0..pods {
        bench.add(ObjectKind::Pod, pod(&format!("p{number}"), json!({})));
    }
    bench
}

#[test]
fn urgent_pod_passes_a_backlog_that_is_being_bound() {
    let mut bench = with_backlog(1500);
    assert!((0..20).all(|_| bench.turn()));
    let mut urgent = pod("urgent", json!({}));
    urgent["spec"]["priority"] = json!(10);
    bench.add(ObjectKind::Pod, urgent);
    assert!((0..7).all(|_| bench.turn()));
    assert!(bench.is_bound("urgent") && !bench.is_bound("p1000"));

    bench.run(0);
    assert_eq!(bench.events(), ["Scheduled"; 1501]);
}

#[test]
fn binds_that_hang_do_not_stop_the_deciding() {
    let mut bench = with_backlog(300);
    bench.add(ObjectKind::Pod, pod("large", json!({"cpu": 200})));
    bench.hangs = |call| matches!(call, Call::Bind { .. });
    bench.run(0);
    assert_eq!(bench.condition("large"), ("", ""));
    bench.run(3);
    assert_eq!(bench.condition("large").0, "Unschedulable");
}

#[test]
fn a_waiting_pod_always_has_an_event_that_has_not_expired() {
    let mut bench = Bench::leading();
    bench.add(ObjectKind::Pod, pod("large", json!({"cpu": 200})));
    bench.run(3700);
    assert_eq!(bench.events(), ["FailedScheduling"; 3]);
}

#[test]
fn only_a_pod_that_a_new_node_would_help_is_unschedulable() {
    let mut bench = Bench::leading();
    let mut member = pod("member", json!({"cpu": 1}));
    member["metadata"]["labels"] = json!({"scheduling.x-k8s.io/pod-group": "missing"});
    let quota = json!({"metadata": {"name": "q", "namespace": "ml"}, "spec": {"hard": {"limits.nvidia.com/gpumem": "1"}}});
    bench.add(ObjectKind::ResourceQuota, quota);
    for pod in [member, slice("capped", 1000), pod("large", json!({"cpu": 200}))] {
        bench.add(ObjectKind::Pod, pod);
    }
    bench.run(1);
    let reasons = ["member", "capped", "large"].map(|name| bench.condition(name).0);
    assert_eq!(reasons, ["WaitingForGang", "WaitingForQuota", "Unschedulable"]);
}

#[test]
fn pod_that_is_bound_between_two_starts_of_a_list_holds_its_place() {
    let mut bench = Bench::new(START);
    bench.add(ObjectKind::Node, node());
    for name in ["early", "other"] {
        bench.add(ObjectKind::Pod, pod(name, json!({"cpu": 60})));
    }
    let other = Box::new(bench.pod("other").clone());
    bench.observe(ObjectKind::Pod, WatchEvent::ListBegins);
    bench.observe(ObjectKind::Pod, WatchEvent::Present(Object::Pod(other.clone())));
    bench.server.edit_pod(&ObjectRef::of(&other.metadata), |pod| pod.spec.node_name = "n1".into());
    bench.start(Handover::Clean);
    assert_eq!(bench.condition("early").0, "Unschedulable");
}

#[test]
fn only_an_unsettled_hand_over_costs_a_fence_for_each_pod() {
    for (handover, expected) in [(Handover::Clean, 1), (Handover::Unsettled, 3)] {
        let mut bench = Bench::new(START);
        for name in ["a", "b", "c"] {
            bench.add(ObjectKind::Pod, slice(name, 1000));
        }
        bench.start(handover);
        assert_eq!(fences(&bench), expected);
    }
}

#[test]
fn pod_that_cannot_be_fenced_holds_up_a_take_over_only_while_a_binding_could_land() {
    let intercepts: [fn(&Call) -> Option<Outcome>; 2] = [
        |call| is_frozen(call).then(|| Outcome::Failed(Failure::Refused, "denied".into())),
        |call| is_frozen(call).then(|| Outcome::Unknown("the webhook is down".into())),
    ];
    fn is_frozen(call: &Call) -> bool {
        call.target().is_some_and(|target| *target.key.name == *"frozen")
    }
    for intercept in intercepts {
        let mut bench = Bench::new(START);
        bench.add(ObjectKind::Node, node());
        for name in ["frozen", "other"] {
            bench.add(ObjectKind::Pod, pod(name, json!({})));
        }
        bench.intercept = intercept;
        bench.start(Handover::Unsettled);
        bench.run(89);
        assert!(!bench.is_bound("other"));
        assert!(fences(&bench) < 40, "{} tries are no backing off", fences(&bench));
        bench.run(10);
        assert!(bench.is_bound("other"));
    }
}

#[test]
fn queued_pod_gives_way_only_to_a_foreign_pod_that_takes_its_capacity() {
    for (limits, still_fits) in [
        (json!({"cpu": 1}), true),
        (json!({"cpu": 100}), false),
        (json!({"nvidia.com/gpu": 1}), false),
    ] {
        let mut bench = Bench::leading();
        bench.add(ObjectKind::Pod, slice("first", 1000));
        let ask = json!({"cpu": 1, "nvidia.com/gpu": 1, "nvidia.com/gpumem": 1000});
        bench.add(ObjectKind::Pod, pod("queued", ask));
        bench.run(1);
        let mut stranger = pod("stranger", limits);
        stranger["spec"]["nodeName"] = json!("n1");
        bench.add(ObjectKind::Pod, stranger);
        bench.run(1);
        assert_eq!(bench.events().contains(&"FailedScheduling"), !still_fits);
        remove(&mut bench, "first");
        bench.run(1);
        assert_eq!(bench.is_bound("queued"), still_fits);
    }
}

#[test]
fn pod_behind_a_stuck_plugin_says_so_and_then_gives_up_the_node() {
    let mut bench = Bench::leading();
    for name in ["stuck", "behind"] {
        bench.add(ObjectKind::Pod, slice(name, 1000));
    }
    bench.run(4);
    assert_eq!(bench.condition("behind"), ("", ""));
    bench.run(2);
    assert_eq!(bench.condition("behind").0, "WaitingForNodeLock");
    assert_eq!(bench.events(), ["Scheduled"]);

    bench.run(1000);
    let (reason, message) = bench.condition("behind");
    assert!(
        reason == "Unschedulable" && message.contains("a pod of namespace ml"),
        "{reason}: {message}"
    );
    assert!(bench.node_annotation(LOCK).unwrap().ends_with(",ml,stuck"));

    remove(&mut bench, "stuck");
    bench.run(0);
    assert!(bench.is_bound("behind"));
}

#[test]
fn lock_that_names_no_pod_is_kept_until_its_pod_is_admitted() {
    let mut bench = Bench::new(START);
    let mut node = node();
    node["metadata"]["annotations"] =
        json!({"example.com/register": "card0,10,8000,100,A,0,true:"});
    node["status"]["allocatable"][ANONYMOUS.count] = json!(10);
    bench.add(ObjectKind::Node, node);
    for name in ["a", "b"] {
        bench.add(ObjectKind::Pod, pod(name, json!({ANONYMOUS.count: 1, ANONYMOUS.memory: 100})));
    }
    bench.start(Handover::Clean);
    let first = ObjectRef::of(&bench.pod("a").metadata);
    bench
        .server
        .edit_pod(&first, |pod| pod.metadata.annotations.insert(ANONYMOUS.to_allocate, ";"));
    bench.run(50);
    assert!(bench.node_annotation(ANONYMOUS.lock).is_some() && !bench.is_bound("b"));

    bench.server.edit_pod(&first, |pod| pod.status.phase = "Running".into());
    bench.run(1);
    assert!(bench.is_bound("b"));
}

/// Has a dead leader's lock appear on the node, and then makes the driver its successor. The
/// node's write is the cluster's latest, and so no pod event takes the watch to the present.
fn inherit_lock(bench: &mut Bench, value: &str) {
    bench.server.edit_node("n1", |node| node.metadata.annotations.insert(ANONYMOUS.lock, value));
    bench.driver.lead(Handover::Unsettled);
}

#[test]
fn dead_leaders_lock_that_names_no_pod_is_removed_in_an_idle_cluster() {
    for (value, is_kept_a_while) in [(START, true), ("not a time", false)] {
        let mut bench = Bench::new(START);
        bench.add(ObjectKind::Node, node());
        let mut running = pod("running", json!({}));
        running["spec"]["nodeName"] = json!("n1");
        running["status"]["phase"] = json!("Running");
        bench.add(ObjectKind::Pod, running);
        bench.list();
        inherit_lock(&mut bench, value);
        bench.run(2);
        assert_eq!(bench.node_annotation(ANONYMOUS.lock).is_some(), is_kept_a_while, "{value}");
        bench.run(600);
        assert_eq!(bench.node_annotation(ANONYMOUS.lock), None, "{value}");
    }
}

#[test]
fn dead_leaders_lock_is_kept_for_a_pod_that_the_watch_has_yet_to_show() {
    let mut bench = Bench::new(START);
    bench.add(ObjectKind::Node, node());
    bench.list();
    let mut unseen = pod("unseen", json!({ANONYMOUS.count: 1}));
    unseen["spec"]["nodeName"] = json!("n1");
    bench.add(ObjectKind::Pod, unseen);
    bench.skip_events();
    inherit_lock(&mut bench, START);
    bench.run(600);
    assert_eq!(bench.node_annotation(ANONYMOUS.lock), Some(START));
    assert!(bench.calls.len() < 5, "{} calls while waiting", bench.calls.len());

    remove(&mut bench, "unseen");
    bench.run(10);
    assert_eq!(bench.node_annotation(ANONYMOUS.lock), None);
}

/// The seconds at which a pod condition of this type was written.
fn times_of_condition(bench: &Bench, kind: &str) -> Vec<u64> {
    let is_condition = |call: &Call| matches!(call, Call::SetPodStatus { condition: Some(own), .. } if own.kind == kind);
    bench
        .calls
        .iter()
        .filter(|(_, call)| is_condition(call))
        .map(|(time, _)| time.as_secs())
        .collect()
}

#[test]
fn a_hundred_pods_are_told_their_place_in_ten_seconds_and_each_only_once() {
    let mut bench = Bench::leading();
    (0..250).for_each(|at| bench.add(ObjectKind::Pod, pod(&format!("p{at}"), json!({"cpu": 200}))));
    bench.run(120);
    let times = times_of_condition(&bench, "stowage.dev/Queued");
    assert_eq!(
        Vec::from_iter(times.chunk_by(|a, b| a / 10 == b / 10).map(<[_]>::len)),
        [100, 100, 50]
    );
}

#[test]
fn figures_alone_are_written_ever_more_seldom_and_make_no_event() {
    let mut bench = Bench::leading();
    bench.add(ObjectKind::Pod, pod("large", json!({"cpu": 200})));
    for second in 0..300 {
        bench.add(ObjectKind::Pod, pod(&format!("p{second}"), json!({"cpu": "10m"})));
        bench.server.edit_node("n1", |node| node.status.allocatable.insert("pods", "500"));
        bench.run(1);
    }
    assert_eq!(times_of_condition(&bench, "PodScheduled"), [0, 1, 3, 7, 15, 31, 63, 123, 183, 243]);
    assert_eq!(bench.events().iter().filter(|it| **it == "FailedScheduling").count(), 1);

    bench.server.edit_node("n1", |node| node.spec.unschedulable = true);
    bench.run(1);
    assert!(bench.condition("large").1.contains("cordoned"), "a new cause does not wait");
}

#[test]
fn write_that_a_webhook_undoes_is_not_repeated_in_a_loop() {
    let mut bench = Bench::leading();
    bench.intercept = |call| match call {
        Call::SetPodStatus { pod, .. } => Some(Outcome::Done(Response::Written(pod.version?))),
        _ => None,
    };
    bench.add(ObjectKind::Pod, slice("large", 9000));
    bench.run(600);
    assert!(bench.calls.len() < 25, "{} calls", bench.calls.len());
}

#[test]
fn bound_pod_that_cannot_be_read_closes_its_node_until_it_is_gone() {
    let mut bench = Bench::leading();
    let mut odd = pod("odd", json!({}));
    odd["spec"]["nodeName"] = json!("n1");
    bench.add(ObjectKind::Pod, odd);
    bench.run(0);
    let stub = Box::new(bench.pod("odd").clone());
    bench.observe(ObjectKind::Pod, WatchEvent::Unreadable(stub, Unreadable("spec: odd".into())));

    bench.add(ObjectKind::Pod, slice("a", 1000));
    bench.run(1);
    assert!(bench.condition("a").1.contains("unreadable-pod"), "{:?}", bench.condition("a"));
    remove(&mut bench, "odd");
    bench.run(0);
    assert!(bench.is_bound("a"));
}

#[test]
fn claim_that_is_never_provisioned_costs_its_pod_the_place() {
    let mut bench = Bench::leading();
    let class = json!({
        "metadata": {"name": "slow"}, "provisioner": "example.com/disks",
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    let claim = json!({
        "metadata": {"namespace": "ml", "name": "data"},
        "spec": {"storageClassName": "slow", "resources": {"requests": {"storage": "1Gi"}}},
    });
    let mut pod = slice("a", 1000);
    pod["spec"]["volumes"] = json!([{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]);
    bench.add(ObjectKind::StorageClass, class);
    bench.add(ObjectKind::Claim, claim);
    bench.add(ObjectKind::Pod, pod);

    bench.run(599);
    assert_eq!((bench.condition("a").0, bench.node_annotation(LOCK)), ("WaitingForVolumes", None));
    bench.run(1);
    assert!(bench.condition("a").1.contains("not bound in 10 minutes"));
}

#[test]
fn quota_shows_its_problem_until_it_is_mended() {
    for api in [QuotaApi::Sigs, QuotaApi::XK8s] {
        let (mut bench, kind) = (Bench::leading(), ObjectKind::ElasticQuota(api));
        let problem = |bench: &Bench| {
            let quota = bench.server.all(kind).next().unwrap();
            quota.meta().annotations.get("stowage.dev/problem").map(str::to_owned)
        };
        let spec = json!({"min": {"cpu": 8}, "max": {"cpu": 4}});
        bench.add(kind, json!({"metadata": {"namespace": "ml", "name": "ml"}, "spec": spec}));
        bench.run(10);
        assert!(problem(&bench).unwrap().contains("above its max"));

        let target = ObjectRef::of(bench.server.all(kind).next().unwrap().meta());
        bench.server.edit(kind, &target, |object| {
            if let Object::ElasticQuota(_, quota) = object {
                quota.spec.min.insert("cpu", "2");
            }
        });
        bench.run(10);
        assert_eq!((problem(&bench), bench.events()), (None, vec!["InvalidQuota"]));
        let settled = bench.calls.len();
        bench.run(600);
        assert_eq!(bench.calls.len(), settled);
    }
}

#[test]
fn group_status_is_written_once_a_second_and_only_for_our_pods() {
    let (mut bench, kind) = (Bench::leading(), ObjectKind::PodGroup(GroupApi::Sigs));
    for (group, scheduler) in [("ours", "stowage"), ("theirs", "another")] {
        let metadata = json!({"namespace": "ml", "name": group});
        bench.add(kind, json!({"metadata": metadata, "spec": {"minMember": 3}}));
        for index in 0..3 {
            let mut member = pod(&format!("{group}{index}"), json!({}));
            member["metadata"]["labels"] = json!({"pod-group.scheduling.sigs.k8s.io": group});
            member["spec"]["schedulerName"] = json!(scheduler);
            bench.add(ObjectKind::Pod, member);
            bench.run(0);
        }
    }
    bench.run(60);
    let phase = |(time, call): &(Duration, Call)| match call {
        Call::Patch { object, patch, .. } => {
            Some(format!("{} {time:?} {}", object.key, patch["status"]["phase"].as_str()?))
        }
        _ => None,
    };
    let phases: Vec<String> = bench.calls.iter().filter_map(phase).collect();
    assert_eq!(phases, ["ml/ours 0ns Pending", "ml/ours 1s Scheduled"]);
}
