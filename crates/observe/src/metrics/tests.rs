//! The metrics of a real core.

use std::sync::Arc;

use stowage_core::device::{Ask, Card, Catalog, Demand, Inventory, Kind, KindId, Memory};
use stowage_core::model::{Amount, Moment, Node, ObjectKey, Pod, Resources, Shape};
use stowage_core::quota::{ElasticQuota, Measure, QuotaAmount, QuotaResource};
use stowage_core::{Event, Scheduler, Settings};

use super::{Metrics, gauges};

const GIB: Amount = 1 << 30;

/// Asserts that each series is in the text once, with its value.
#[track_caller]
pub(super) fn assert_shows(text: &str, lines: &[&str]) {
    for line in lines {
        let series = line.rsplit_once(' ').unwrap().0;
        assert_eq!(Vec::from_iter(text.lines().filter(|it| it.starts_with(series))), [*line]);
    }
}

fn catalog() -> Catalog {
    Catalog([Kind::new("example.com/gpu")].into())
}

/// Nodes of 8 CPUs and one card of 1,000 MiB.
fn cluster(nodes: usize) -> Scheduler {
    let mut scheduler = Scheduler::new(catalog(), Settings::default());
    for number in 0..nodes {
        let (id, model) = ("card".into(), "X".into());
        let card = Card {
            id,
            model,
            slots: 9,
            memory: 1000,
            cores: 100,
            healthy: true,
            ..Card::default()
        };
        scheduler.handle(Event::Node(Node {
            name: format!("n{number}").into(),
            allocatable: Resources::from_iter([("cpu", 8000), ("memory", 64 * GIB), ("pods", 9)]),
            inventories: vec![Inventory { cards: vec![card], ..Inventory::default() }],
            ..Node::default()
        }));
    }
    scheduler
}

fn submit(scheduler: &mut Scheduler, name: &str, mib: u32, cores: u32, cpu: Amount) {
    let ask = Ask { count: 1, memory: Memory::Mib(mib), cores, ..Ask::default() };
    let devices = vec![Demand { asks: vec![ask], count: 1, ..Demand::default() }];
    let shape =
        Shape { requests: Resources::from_iter([("cpu", cpu)]), devices, ..Shape::default() };
    let pod = Pod { uid: name.into(), key: ObjectKey::new("ml", name), shape, ..Pod::default() };
    scheduler.handle(Event::Pod(Box::new(pod)));
    scheduler.step(Moment::ZERO, 64);
}

fn state(scheduler: &mut Scheduler) -> String {
    gauges(Arc::new(scheduler.snapshot()), catalog(), true).collect()
}

#[test]
fn a_stranger_s_scrape_names_no_pod_and_no_gang() {
    let mut scheduler = cluster(1);
    submit(&mut scheduler, "secret-pod", 600, 0, 0);
    let mut member = Pod { uid: "member".into(), ..Pod::default() };
    member.attributes.gang = Some(ObjectKey::new("ml", "secret-gang"));
    scheduler.handle(Event::Pod(Box::new(member)));
    let whole = state(&mut scheduler);
    assert!(whole.contains("secret-pod") && whole.contains("secret-gang"));
    let public: String = gauges(Arc::new(scheduler.snapshot()), catalog(), false).collect();
    assert!(public.contains("stowage_gangs") && !public.contains("secret"));
}

#[test]
fn only_nodes_that_changed_count_as_evaluated() {
    let (metrics, mut scheduler) = (Metrics::new(&["s".into()]).unwrap(), cluster(3));
    scheduler.set_observer(Box::new(metrics.attempt_timer().unwrap()));
    for name in ["a", "b", "c", "one-too-many"] {
        submit(&mut scheduler, name, 600, 0, 0);
    }
    let point = "scheduler_framework_extension_point_duration_seconds_count{extension_point";
    let lines = [
        "scheduler_scheduling_algorithm_duration_seconds_count 4",
        &format!("scheduler_pod_scheduling_evaluated_nodes_sum {}", 3 + 1 + 1),
        &format!("scheduler_pod_scheduling_feasible_nodes_sum {}", 3 + 2 + 1),
        &format!(r#"{point}="Reserve",profile="s",status="Success"}} 3"#),
        &format!(r#"{point}="Reserve",profile="s",status="Unschedulable"}} 0"#),
        &format!(r#"{point}="PostFilter",profile="s",status="Unschedulable"}} 1"#),
        "scheduler_preemption_attempts_total 0",
    ];
    assert_shows(&metrics.counts().unwrap(), &lines);
}

#[test]
fn free_memory_is_stranded_without_compute_or_cpu_beside_it() {
    let mut scheduler = cluster(4);
    submit(&mut scheduler, "all-the-compute", 900, 100, 0);
    submit(&mut scheduler, "all-the-cpu", 800, 0, 7500);
    submit(&mut scheduler, "modest", 300, 10, 1000);
    let memory = |state, mib: u64| {
        format!(r#"stowage_device_memory_bytes{{device_type="X",state="{state}"}} {}"#, mib << 20)
    };
    let lines = [
        &memory("allocated", 2000),
        &memory("stranded", 300),
        &memory("fragmented", 700),
        &memory("idle", 1000),
        r#"stowage_fragmentation_ratio{device_type="X"} 0.5"#,
        r#"stowage_devices{device_type="X",state="shared"} 2"#,
    ];
    assert_shows(&state(&mut scheduler), &lines);
}

#[test]
fn metric_that_spans_many_pieces_is_declared_once_and_stays_together() {
    let text = state(&mut cluster(200));
    let name = "hami_gpu_shared_count";
    let lines = text.lines().skip_while(|line| !line.contains(name));
    assert_eq!(lines.take_while(|line| line.contains(name)).count(), 2 + 200);
    assert_eq!(text.matches(name).count(), 2 + 200);
}

#[test]
fn quotas_of_one_name_make_one_series_and_koordinators_memory_is_in_bytes() {
    let mut scheduler = cluster(1);
    let resource = QuotaResource::Device { kind: KindId(0), measure: Measure::Memory, model: None };
    let max = vec![QuotaAmount {
        name: "koordinator.sh/gpu-memory".into(),
        resource,
        amount: 2,
        resembles: None,
    }];
    for id in ["a/team", "b/team"] {
        let quota =
            ElasticQuota { name: "team".into(), max: max.clone(), ..ElasticQuota::default() };
        scheduler.handle(Event::Quota(id.into(), Some(Box::new(quota))));
    }
    let labels = r#"name="team",resource="koordinator.sh/gpu-memory",tree="",is_parent="false""#;
    let cap = format!(r#"scheduler_elastic_quota_spec{{{labels},parent="",field="max"}} 2097152"#);
    assert_shows(&state(&mut scheduler), &[&cap, r#"stowage_quota_valid{name="team"} 0"#]);
}
