//! Every query of our dashboards and of Koordinator's, after a workload that has a bit of everything.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use stowage_lab::*;
use stowage_nvml_stand_in::Machine;

use super::{DASHBOARDS, MIB, await_values, scrape, tools};
use crate::batch::{Crd, SIGS};
use crate::cluster::*;
use crate::gangs::annotated_member;
use crate::quota::quota;

/// Names that `promtool` objects to, and that dashboards made for other schedulers need.
const FORCED_NAMES: [&str; 2] = ["hami_gpu_shared_count", "scheduler_scheduling_timeout"];
/// Stowage has no hooks for custom quota code.
const QUOTA_HOOKS: &str = "scheduler_elastic_quota_hook_plugin_latency";

const VARIABLES: [(&str, &str); 6] = [
    ("$__rate_interval", "10m"),
    ("$job", "scheduler"),
    ("$agent_job", "agent"),
    ("$quota_name", "(lender|borrower)"),
    ("$device_type", ".+"),
    ("$node", "n4"),
];

/// The queries of a dashboard's panels and variables, as Grafana would send them.
fn queries(file: &Path) -> Vec<String> {
    let dashboard: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    let rows = dashboard.items("/panels").iter();
    let panels = rows.flat_map(|row| row.items("/panels").iter().chain([row]));
    let of_panels =
        panels.flat_map(|panel| panel.items("/targets")).map(|it| it.text("/expr").into());
    let of_variables = dashboard.items("/templating/list").iter().filter_map(|variable| {
        let arguments = variable.text("/query").strip_prefix("label_values(")?.strip_suffix(')')?;
        let (series, label) = arguments.rsplit_once(", ").unwrap();
        Some(format!(r#"{series} and on ({label}) count by ({label}) ({{{label}!=""}})"#))
    });
    let fill_in = |query: String| {
        VARIABLES.iter().fold(query, |query, (name, value)| query.replace(name, value))
    };
    of_panels.chain(of_variables).map(fill_in).collect()
}

fn of_quota(name: &str, pod: PodBuilder) -> PodBuilder {
    pod.label("quota.scheduling.koordinator.sh/name", name)
}

fn add_quotas(cluster: &Cluster, crd: &Crd) {
    crd.install(cluster);
    for (name, bounds) in [("lender", [1, 1]), ("borrower", [0, 9])] {
        cluster.api.create_namespace(name, json!({}));
        let mut quota = quota(SIGS, name, Vendor::NVIDIA.count, bounds);
        quota["metadata"]["annotations"] = json!({"stowage.dev/open-to": "*"});
        cluster.api.create(quota);
    }
    cluster.api.create(json!({
        "apiVersion": "v1", "kind": "ResourceQuota",
        "metadata": {"name": "cap", "namespace": "default"},
        "spec": {"hard": {"limits.nvidia.com/gpumem": "900000"}},
    }));
}

/// Adds `n4`, whose two cards a real agent publishes. A taint keeps the workload off it.
fn add_agent(cluster: &Cluster, folder: &Path) -> Agent {
    let taints = json!({"spec": {"taints": [{"key": "agent", "effect": "NoSchedule"}]}});
    cluster.api.create(node("n4").offers(Vendor::NVIDIA.count, "20").with(taints));
    let machine = Machine::new(folder, 2, 16_000);
    machine.set_load(0, 1500 << 20, 70);
    Agent::on_made_up_node("n4", &stowage(), &cluster.plane.kubeconfig(), |agent| {
        machine.show_to(agent).arg("--sysroot").arg(folder)
    })
}

/// Leaves `n1` with the gang, `n2` with the two winners, and `n3` and `n4` with a slice each.
fn run_workload(cluster: &Cluster, proxy: &Proxy) {
    cluster.submit_waiting(only_on("n1", annotated_member("train-0", 2)));
    cluster.run(only_on("n1", annotated_member("train-1", 2)));

    let on_n2 = |name| only_on("n2", pod(name, Ask::cards(1)));
    let is_gone = |name| cluster.api.find(&pod_path(name)).is_none();
    cluster.run(on_n2("ordinary"));
    cluster.run(high_priority(of_quota("borrower", on_n2("on-loan"))));
    let protected = on_n2("urgent").label("scheduling.koordinator.sh/disable-preemptible", "true");
    cluster.run(high_priority(protected));
    assert!(is_gone("ordinary"));
    cluster.run(high_priority(of_quota("lender", on_n2("owed"))));
    assert!(is_gone("on-loan"));

    proxy.add(Rule::new(Fault::Refuse(403), |call| call.binds("refused-once")).times(1));
    cluster.run(pod("refused-once", Ask::slice(6000).and(Vendor::NVIDIA.cores, 30)));

    cluster.submit_waiting(of_quota("lender", pod("over-quota", Ask::slice(1000))));
    cluster.submit_waiting(pod("too-large", Ask::slice(10_001)));
    for name in ["late-0", "late-1"] {
        let member = annotated_member(name, 2);
        cluster.submit_waiting(member.annotation("gang.scheduling.koordinator.sh/name", "late"));
    }
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": "missing"}});
    cluster.submit_waiting(pod("no-claim", Ask::nothing()).spec(json!({"volumes": [volume]})));
    let gates = json!({"schedulingGates": [{"name": "example.com/hold"}]});
    cluster.api.create(pod("gated", Ask::nothing()).spec(gates));

    // The stand-in kubelet knows only plugins that use the node's lock.
    cluster.kubelet.pause();
    let measured = pod("measured", Ask::slice(2000)).annotation("nvidia.com/use-gpuuuid", "GPU-0");
    cluster
        .api
        .create(only_on("n4", measured).spec(json!({"tolerations": [{"operator": "Exists"}]})));
}

const WHAT_HAPPENED: &[(&str, f64)] = &[
    ("sum(stowage_leader)", 1.0),
    (r#"sum(scheduler_schedule_attempts_total{result="scheduled"})"#, 8.0),
    (r#"sum(scheduler_schedule_attempts_total{result="error"})"#, 1.0),
    ("sum(scheduler_pod_scheduling_duration_seconds_count)", 8.0),
    (r#"sum(scheduler_queue_incoming_pods_total{event="PodAdd"})"#, 14.0),
    (
        r#"sum(scheduler_queue_incoming_pods_total{queue="active"})
            - sum(scheduler_schedule_attempts_total)"#,
        0.0,
    ),
    (r#"sum(rest_client_requests_total{method="POST", code="403"})"#, 1.0),
    (r#"sum(rest_client_requests_total{method="DELETE"})"#, 2.0),
    (r#"sum(scheduler_permit_wait_duration_seconds_count{result="Success"})"#, 1.0),
    (r#"sum(stowage_evictions_total{cause="priority", beneficiary="pod"})"#, 1.0),
    (r#"sum(stowage_evictions_total{cause="reclaim", beneficiary="pod"})"#, 1.0),
    ("sum(scheduler_preemption_attempts_total) >= bool 2", 1.0),
    (r#"sum(scheduler_volume_scheduling_stage_error_total{operation="predicate"})"#, 1.0),
    (r#"sum(scheduler_goroutines{operation="binding"})"#, 0.0),
    (r#"scheduler_pending_pods{queue="unschedulable"} and on (instance) stowage_leader == 1"#, 5.0),
    (r#"sum(scheduler_unschedulable_pods{plugin="Coscheduling"})"#, 2.0),
    (r#"sum(stowage_waiting_pods{reason="quota"})"#, 1.0),
    (r#"sum(stowage_waiting_pods{reason="devices"})"#, 1.0),
    (r#"sum(stowage_waiting_pods{reason="gang_no_room"})"#, 2.0),
    (r#"sum(stowage_waiting_pods{reason="volumes"})"#, 1.0),
    (r#"sum(stowage_waiting_pods{reason="gated"})"#, 1.0),
    (r#"stowage_gangs{state="running"}"#, 1.0),
    (r#"stowage_gangs{state="no_room"}"#, 1.0),
    (r#"stowage_gang_waiting_pods{gang="late"}"#, 2.0),
    (r#"scheduler_elastic_quota_spec{name="borrower", field="max"}"#, 9.0),
    (r#"scheduler_elastic_quota_status{name="borrower", field="used"}"#, 0.0),
    (r#"scheduler_elastic_quota_status{name="lender", field="used"}"#, 1.0),
    (r#"hami_resource_quota_used{namespace="default", quota_name="nvidia.com/gpumem"}"#, 72_000.0),
    (r#"sum(stowage_devices{state="full"})"#, 4.0),
    (r#"stowage_device_unavailable{node="n3", device_uuid="GPU-1", reason="unhealthy"}"#, 1.0),
    (r#"sum(stowage_device_memory_bytes{state="fragmented"})"#, 24_000.0 * MIB),
    (r#"stowage_fragmentation_ratio{device_type="NVIDIA-Tesla T4"}"#, 14_000.0 / 30_000.0),
    (
        "hami_host_gpu_memory_used_bytes / on (node, device_uuid, device_index, device_type, zone)
            (hami_gpu_memory_allocated_bytes > 0)",
        0.75,
    ),
    (
        "count(hami_host_gpu_memory_used_bytes / ignoring (job, instance) hami_gpu_memory_limit_bytes)",
        2.0,
    ),
    (r#"count(ALERTS{alertname="StowageCardsUnavailable", node="n3"})"#, 1.0),
];

#[test]
fn every_query_of_every_dashboard_has_data() {
    let Some(tools) = tools() else { return };
    let crd = Crd::ours(SIGS, "elasticquotas");
    let theirs = stowage_skip::optional_reference_data("koordinator/dashboards/scheduling.json");

    let mut one_broken = Card::row(2, 16_000);
    one_broken[1].healthy = false;
    let n3 = node("n3").registers(Vendor::NVIDIA, &one_broken, RegisterForm::Json);
    let cluster =
        Cluster::with_nodes([node("n1").cards(2, 16_000), node("n2").cards(2, 16_000), n3]);
    cluster.add_high_priority();
    add_quotas(&cluster, &crd);
    let proxy = cluster.proxy();
    let leader = replica(proxy.kubeconfig()).ready();
    cluster.await_leader(None);
    let standby = cluster.replica();
    let host = tempfile::tempdir().unwrap();
    let agent = add_agent(&cluster, host.path());
    let schedulers = [leader.address(), standby.address()];
    let prometheus = scrape(&tools, &[("scheduler", &schedulers), ("agent", &[agent.address()])]);

    run_workload(&cluster, &proxy);
    await_values(&prometheus, WHAT_HAPPENED);

    let ours = ["scheduling.json", "devices.json"].map(|name| Path::new(DASHBOARDS).join(name));
    for file in ours.iter().chain(&theirs) {
        let mut queries = queries(file);
        queries.retain(|query| !query.contains(QUOTA_HOOKS));
        assert!(queries.len() > 15, "{} was misread", file.display());
        queries.retain(|query| prometheus.query(query).iter().all(|it| !it.value.is_finite()));
        assert_eq!(queries, [""; 0], "queries of {} without data", file.display());
    }

    let check = |page: Result<String, _>| tools.promtool(&["check", "metrics"], &page.unwrap());
    let complaints = check(leader.fetch("/metrics")).unwrap_err();
    let names = complaints.lines().filter_map(|line| line.split(' ').next());
    assert_eq!(names.collect::<Vec<_>>(), FORCED_NAMES, "{complaints}");
    let complaints = check(agent.fetch("/metrics")).unwrap_err();
    assert!(complaints.lines().all(|line| line.starts_with("koordlet_collect_")), "{complaints}");
    cluster.assert_sound();
}
