//! The dashboard of the scheduler's own work.

use serde_json::Value;

use super::grafana::{self, BYTES, COUNT, PER_SECOND, Panel, RATIO, SECONDS, percentile};

/// A standby tries nothing, so its queues say nothing.
const PENDING: &str = "scheduler_pending_pods{JOB} and on (job, instance) stowage_leader == 1";
const ATTEMPTS: &str = "scheduler_schedule_attempts_total{JOB}";
const ARRIVALS: &str = r#"scheduler_queue_incoming_pods_total{JOB, queue="active"}"#;
const TIME_TO_BIND: &str = "scheduler_pod_scheduling_duration_seconds_bucket{JOB}";
const TRANSLATIONS: &str = r#"{JOB, extension_point=~"Before.*"}"#;

pub fn dashboard() -> Value {
    let quota = ("scheduler_elastic_quota_spec{JOB}", "name");
    let variables =
        vec![grafana::job_variable(), grafana::variable("quota_name", "Quota", quota, true)];
    let sections = vec![
        ("Basic Summary", basics()),
        ("Scheduler Summary", queues()),
        ("Gangs", gangs()),
        ("Preemption", preemption()),
        ("Algorithm Summary", algorithm()),
        ("ElasticQuota Summary", quotas()),
        ("Transformer & Extension Summary", translation()),
        ("Client-Go Summary", requests()),
    ];
    grafana::dashboard(("stowage-scheduling", "Stowage / Scheduling"), variables, sections)
}

fn basics() -> Vec<Panel> {
    vec![
        Panel::figure("Leaders", "Replicas that may bind pods. One is right.", COUNT, "sum(stowage_leader{JOB})")
            .colours("red", &[(1.0, "green"), (2.0, "red")]),
        Panel::figure("Waiting pods", "Pods that have been told why they wait.", COUNT, "sum(stowage_waiting_pods{JOB})"),
        Panel::figure(
            "Longest wait",
            "The longest that a pod has now waited for one reason, scheduling gates aside.",
            SECONDS,
            r#"max(stowage_longest_wait_seconds{JOB, reason!="gated"})"#,
        )
        .colours("green", &[(900.0, "yellow"), (3600.0, "orange")]),
        Panel::figure(
            "Binds",
            "Pods bound each second.",
            PER_SECOND,
            r#"sum(rate(scheduler_schedule_attempts_total{JOB, result="scheduled"}[]))"#,
        ),
        Panel::figure(
            "Median time to bind",
            "From first seeing a pod to seeing it bound.",
            SECONDS,
            &percentile(50, TIME_TO_BIND, "le"),
        ),
        Panel::figure(
            "Slow binds, last hour",
            "Pods that had a place for 30 s and were not bound: volumes, a node's lock or the API server.",
            COUNT,
            "round(sum(increase(scheduler_scheduling_timeout{JOB}[1h])))",
        )
        .colours("green", &[(1.0, "orange")]),
        Panel::graph("Queue in and out", "The active queue grows while more comes in than goes out.", PER_SECOND)
            .query(&format!("sum(rate({ARRIVALS}[]))"), "in")
            .query(&format!("sum(rate({ATTEMPTS}[]))"), "out"),
        Panel::graph("CPU", "Cores that each replica uses.", COUNT)
            .rate("process_cpu_seconds_total{JOB}", "instance"),
        Panel::graph("Memory", "Resident memory of each replica.", BYTES)
            .sum("process_resident_memory_bytes{JOB}", "instance"),
    ]
}

fn queues() -> Vec<Panel> {
    vec![
        Panel::graph(
            "Waiting pods by reason",
            "Each pod is under its nearest miss. `stowage explain` gives the figures.",
            COUNT,
        )
        .query("sum by (reason) (stowage_waiting_pods{JOB}) > 0", "{{reason}}")
        .stacked(),
        Panel::graph(
            "Longest wait by reason",
            "How long the first pod under each reason has waited for it.",
            SECONDS,
        )
        .query("max by (reason) (stowage_longest_wait_seconds{JOB}) > 0", "{{reason}}"),
        Panel::graph(
            "Rejections by check",
            "A pod is under every check that some node fails.",
            COUNT,
        )
        .sum("scheduler_unschedulable_pods{JOB}", "plugin"),
        Panel::graph("Queues", "Pods without a place, as the leader has them.", COUNT)
            .sum(PENDING, "queue")
            .stacked(),
        Panel::graph(
            "Entries into the queues",
            "A retry that changes nothing is not counted.",
            PER_SECOND,
        )
        .rate("scheduler_queue_incoming_pods_total{JOB}", "queue, event"),
        Panel::graph(
            "Attempts by result",
            "An error is a pod that had a place and gave it up.",
            PER_SECOND,
        )
        .rate(ATTEMPTS, "result")
        .paint(&[("scheduled", "green"), ("unschedulable", "yellow"), ("error", "red")])
        .stacked(),
        Panel::graph(
            "Time to bind",
            "From first seeing a pod to seeing it bound, all waits included.",
            SECONDS,
        )
        .percentiles(TIME_TO_BIND)
        .wide(6),
        Panel::graph(
            "Time from place to bind",
            "Volumes, the node's lock and the Binding.",
            SECONDS,
        )
        .percentiles(
            r#"scheduler_scheduling_attempt_duration_seconds_bucket{JOB, result="scheduled"}"#,
        )
        .wide(6),
        Panel::graph(
            "Tasks in flight",
            "Pods being bound, pods being evicted, and requests.",
            COUNT,
        )
        .sum("scheduler_goroutines{JOB}", "operation")
        .wide(6),
        Panel::graph(
            "Volume errors",
            "Claims that cannot be used at all (predicate), or were not bound (bind).",
            PER_SECOND,
        )
        .rate("scheduler_volume_scheduling_stage_error_total{JOB}", "operation")
        .wide(6),
    ]
}

fn gangs() -> Vec<Panel> {
    vec![
        Panel::graph(
            "Gangs by state",
            "A degraded gang runs below its minimum. An incomplete one lacks members.",
            COUNT,
        )
        .sum("stowage_gangs{JOB}", "state")
        .paint(&[
            ("running", "green"),
            ("degraded", "red"),
            ("no_room", "orange"),
            ("incomplete", "blue"),
        ])
        .stacked(),
        Panel::graph(
            "Wait for the gang",
            "How long members waited before their gang started.",
            SECONDS,
        )
        .percentiles(r#"scheduler_permit_wait_duration_seconds_bucket{JOB, result="Success"}"#),
        Panel::table(
            "Gangs that do not fit",
            "The 50 that have waited longest.",
            SECONDS,
            "waited",
            "topk(50, max by (namespace, gang) (stowage_gang_wait_seconds{JOB}))",
        ),
    ]
}

fn preemption() -> Vec<Panel> {
    vec![
        Panel::graph(
            "Evictions",
            "By a higher priority or to reclaim a quota's guarantee; for a pod or for a gang.",
            PER_SECOND,
        )
        .rate("stowage_evictions_total{JOB}", "cause, beneficiary")
        .stacked(),
        Panel::graph(
            "Searches for victims",
            "Many searches and few evictions mean pods that eviction cannot help.",
            PER_SECOND,
        )
        .query("sum(rate(scheduler_preemption_attempts_total{JOB}[]))", "searches")
        .query("sum(rate(stowage_evictions_total{JOB}[]))", "evictions"),
        Panel::graph(
            "Wait for victims to end",
            "How long capacity was reserved for a pod while others shut down.",
            SECONDS,
        )
        .percentiles(r#"stowage_wait_duration_seconds_bucket{JOB, reason="evictions"}"#),
    ]
}

fn algorithm() -> Vec<Panel> {
    let decisions = "scheduler_scheduling_algorithm_duration_seconds";
    let points = "scheduler_framework_extension_point_duration_seconds_bucket";
    let in_the_core = r#"{JOB, extension_point!~"Before.*|PreBind|Bind"}"#;
    vec![
        Panel::graph("Time to decide", "One attempt at a pod or a whole gang.", SECONDS)
            .percentiles(&format!("{decisions}_bucket{{JOB}}")),
        Panel::graph("Share of time spent deciding", "Of the one thread that decides.", RATIO)
            .rate(&format!("{decisions}_sum{{JOB}}"), "instance"),
        Panel::graph(
            "Nodes per placement, median",
            "Every node is considered, and only those that changed are evaluated again.",
            COUNT,
        )
        .query(
            &percentile(50, "scheduler_pod_scheduling_evaluated_nodes_bucket{JOB}", "le"),
            "evaluated",
        )
        .query(
            &percentile(50, "scheduler_pod_scheduling_feasible_nodes_bucket{JOB}", "le"),
            "feasible",
        ),
        Panel::graph(
            "Stages of a decision, p99",
            "A busy scheduler times only a sample of its attempts by stage.",
            SECONDS,
        )
        .p99(
            &format!("scheduler_plugin_execution_duration_seconds_bucket{in_the_core}"),
            "extension_point, plugin",
        )
        .wide(12),
        Panel::graph(
            "Stages of a bind, p99",
            "PreBind is the wait for volumes and the node's lock.",
            SECONDS,
        )
        .p99(&format!(r#"{points}{{JOB, extension_point=~"PreBind|Bind"}}"#), "extension_point")
        .wide(12),
    ]
}

fn quotas() -> Vec<Panel> {
    let field = |field| {
        let status = format!(
            r#"scheduler_elastic_quota_status{{JOB, name=~"$quota_name", field="{field}"}}"#
        );
        format!("max by (name, resource) ({status})")
    };
    let [min, max, used, request] = ["min", "max", "used", "request"].map(field);
    let legend = "{{name}} {{resource}}";
    vec![
        Panel::graph(
            "Use of the guarantee",
            "Above 100% a quota borrows, and its pods can be evicted. The 20 highest.",
            RATIO,
        )
        .query(&format!("topk(20, {used} / ({min} > 0))"), legend),
        Panel::graph("Use of the cap", "At 100% a quota's pods wait. The 20 highest.", RATIO)
            .query(&format!("topk(20, {used} / ({max} > 0))"), legend),
        Panel::table(
            "Demand not met",
            "What a quota's pods want beyond what they hold. CPU is in millicores.",
            COUNT,
            "wanted",
            &format!("topk(50, {request} - {used} > 0)"),
        ),
        Panel::graph(
            "Bookkeeping, p99",
            "Taking in a changed quota, and sharing out the cluster.",
            SECONDS,
        )
        .p99("scheduler_elastic_quota_process_latency_bucket{JOB}", "operation")
        .wide(12),
        Panel::graph("Status writes", "Time that one write to a quota takes.", SECONDS)
            .percentiles("scheduler_update_elastic_quota_status_duration_seconds_bucket{JOB}")
            .wide(12),
    ]
}

fn translation() -> Vec<Panel> {
    let series = |part| format!("scheduler_plugin_execution_duration_seconds_{part}{TRANSLATIONS}");
    vec![
        Panel::graph(
            "Objects translated",
            "Each change to a pod or node is turned into the scheduler's view of it.",
            PER_SECOND,
        )
        .rate(&series("count"), "plugin")
        .wide(12),
        Panel::graph("Time to translate, p99", "For one pod or node.", SECONDS)
            .p99(&series("bucket"), "plugin")
            .wide(12),
    ]
}

fn requests() -> Vec<Panel> {
    vec![
        Panel::graph(
            "Requests to the API server",
            "409 is a lost race, and is tried again. 404 includes looking for CRDs.",
            PER_SECOND,
        )
        .rate("rest_client_requests_total{JOB}", "method, code"),
        Panel::graph("Latency, p99", "Until the API server begins to answer.", SECONDS)
            .p99("rest_client_request_duration_seconds_bucket{JOB}", "verb"),
        Panel::graph(
            "Wait for a turn, p99",
            "Requests in flight are limited, and binds go first.",
            SECONDS,
        )
        .p99("rest_client_rate_limiter_duration_seconds_bucket{JOB}", "verb"),
    ]
}
