use stowage_core::model::ObjectKey;
use stowage_core::reason::{GangWait, Rejection};

use super::*;
use crate::metrics::Metrics;
use crate::metrics::tests::assert_shows;

/// The metrics after one pod has passed these milestones, each at its second.
fn after(milestones: &[(u64, Milestone)], end: u64) -> String {
    let metrics = Metrics::new(&["stowage".into()]).unwrap();
    let mut pod_latency_tracker = metrics.pod_latency_tracker().unwrap();
    for (second, milestone) in milestones {
        let at = Moment::from_secs(*second);
        pod_latency_tracker.update_gauges(PendingWork::default(), at);
        pod_latency_tracker.record(&"uid".into(), milestone.clone(), at, at);
    }
    pod_latency_tracker.update_gauges(PendingWork::default(), Moment::from_secs(end));
    metrics.counts().unwrap()
}

fn seen(gated: bool, placing: bool) -> Milestone {
    Milestone::Seen { scheduler: "stowage".into(), gated, placing }
}

fn told(cause: Cause) -> Milestone {
    Milestone::Unschedulable(Arc::new(cause.into()))
}

fn too_little_cpu(free: i128) -> Milestone {
    let short = Rejection::Resource { name: "cpu".into(), wanted: 9000, free };
    told(Cause::NoNode(vec![(short, 1), (Rejection::Cordoned, 2)]))
}

#[test]
fn new_figures_do_not_restart_a_wait() {
    let story = [(0, seen(false, true)), (1, too_little_cpu(1000)), (40, too_little_cpu(2000))];
    let lines = [
        r#"stowage_waiting_pods{reason="resources"} 1"#,
        r#"stowage_waiting_pods{reason="constraints"} 0"#,
        r#"stowage_longest_wait_seconds{reason="resources"} 60"#,
        r#"scheduler_unschedulable_pods{plugin="NodeResourcesFit",profile="stowage"} 1"#,
        r#"scheduler_unschedulable_pods{plugin="NodeUnschedulable",profile="stowage"} 1"#,
    ];
    assert_shows(&after(&story, 61), &lines);
}

#[test]
fn every_attempt_is_matched_by_one_entry_into_the_active_queue() {
    let incomplete = GangWait::Incomplete {
        present: 1,
        minimum: 2,
        counted: stowage_core::reason::Counted::Members,
        delayed_by: None,
    };
    let story = [
        (0, seen(true, true)),
        (0, told(Cause::Blocked(Blocker::Gates(Vec::new())))),
        (10, seen(false, true)),
        (10, told(Cause::Gang(ObjectKey::default(), incomplete))),
        (11, seen(false, true)),
        (30, Milestone::Placed),
        (31, Milestone::Sent),
        (32, Milestone::Refused),
        (32, told(Cause::BindRefused { node: "n".into(), message: "no".into() })),
        (35, Milestone::Placed),
        (70, Milestone::Sent),
        (71, Milestone::Sent),
        (72, Milestone::Bound),
        (72, Milestone::Gone),
    ];
    let lines = [
        r#"scheduler_queue_incoming_pods_total{event="PodAdd",queue="gated"} 1"#,
        r#"scheduler_queue_incoming_pods_total{event="PodAdd",queue="active"} 0"#,
        r#"scheduler_queue_incoming_pods_total{event="PodSchedulingGatesRemoved",queue="active"} 1"#,
        r#"scheduler_queue_incoming_pods_total{event="ClusterChange",queue="active"} 1"#,
        r#"scheduler_queue_incoming_pods_total{event="BackoffComplete",queue="active"} 1"#,
        r#"scheduler_schedule_attempts_total{profile="stowage",result="unschedulable"} 1"#,
        r#"scheduler_schedule_attempts_total{profile="stowage",result="error"} 1"#,
        r#"scheduler_schedule_attempts_total{profile="stowage",result="scheduled"} 1"#,
        r#"scheduler_scheduling_attempt_duration_seconds_sum{profile="stowage",result="scheduled"} 37"#,
        r#"scheduler_pod_scheduling_duration_seconds_sum{attempts="3"} 72"#,
        r#"scheduler_permit_wait_duration_seconds_sum{result="Success"} 20"#,
        r#"scheduler_scheduling_timeout{profile="stowage"} 1"#,
        r#"scheduler_unschedulable_pods{plugin="DefaultBinder",profile="stowage"} 0"#,
        r#"stowage_wait_duration_seconds_sum{reason="gated"} 10"#,
        r#"stowage_wait_duration_seconds_sum{reason="gang_incomplete"} 20"#,
        r#"stowage_wait_duration_seconds_sum{reason="bind_refused"} 3"#,
    ];
    assert_shows(&after(&story, 100), &lines);
}

#[test]
fn standby_counts_an_arrival_only_if_it_comes_to_try_the_pod() {
    let arrivals = r#"scheduler_queue_incoming_pods_total{event="PodAdd",queue="active"}"#;
    for (next, count) in [(Milestone::Gone, 0), (Milestone::Placed, 1)] {
        let text = after(&[(0, seen(false, false)), (5, next)], 6);
        assert_shows(&text, &[&format!("{arrivals} {count}")]);
    }
}
