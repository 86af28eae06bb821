//! The dashboard of the fleet, its cards, who holds them, and the agents.

use serde_json::Value;

use super::grafana::{self, BYTES, COUNT, PER_SECOND, PERCENT, Panel, RATIO, variable};

const MODELS: &str = r#"JOB, device_type=~"$device_type""#;

pub fn dashboard() -> Value {
    let variables = vec![
        grafana::job_variable(),
        variable("agent_job", "Agent job", ("stowage_agent_card_healthy", "job"), true),
        variable("device_type", "Model", ("stowage_devices{JOB}", "device_type"), true),
        variable("node", "Node", ("hami_gpu_shared_count{JOB}", "node"), false),
    ];
    let sections = vec![
        ("Fleet", fleet()),
        ("Who holds what", holders()),
        ("Agents", agents()),
        ("Cards of $node", cards()),
    ];
    grafana::dashboard(("stowage-devices", "Stowage / Devices"), variables, sections)
}

fn fleet() -> Vec<Panel> {
    let cards = |states| format!(r#"sum(stowage_devices{{{MODELS}, state=~"{states}"}})"#);
    let memory = |by, states| {
        format!(r#"sum{by}(stowage_device_memory_bytes{{{MODELS}, state=~"{states}"}})"#)
    };
    let allocated = |by| format!("{} / {}", memory(by, "allocated"), memory(by, ".+"));
    let scraps = memory("", "fragmented|stranded");
    let free = memory("", "fragmented|stranded|idle");
    vec![
        Panel::figure("Cards", "All that the nodes list or count.", COUNT, &cards(".+")),
        Panel::figure("Idle cards", "No pod holds any part of them.", COUNT, &cards("idle")),
        Panel::figure("Unavailable cards", "They take no new pods.", COUNT, &cards("unavailable"))
            .colours("green", &[(1.0, "red")]),
        Panel::figure("Memory allocated", "Of all card memory.", RATIO, &allocated("")),
        Panel::figure(
            "Fragmentation",
            "The part of the free memory that a pod for a whole card cannot have.",
            RATIO,
            &format!("{scraps} / clamp_min({free}, 1)"),
        ),
        Panel::figure(
            "Pods waiting for cards",
            "Single pods whose nearest miss is a card, and members of gangs that do not fit.",
            COUNT,
            r#"sum(stowage_waiting_pods{JOB, reason=~"devices.*|gang_no_room"})"#,
        )
        .colours("green", &[(1.0, "orange")]),
        Panel::graph("Cards by state", "A shared card has pods and can take more.", COUNT)
            .sum(&format!("stowage_devices{{{MODELS}}}"), "state")
            .paint(&[("full", "dark-blue"), ("shared", "light-blue"), ("idle", "green"), ("unavailable", "red")])
            .stacked()
            .wide(12),
        Panel::graph(
            "Card memory",
            "Fragmented memory is free on shared cards. Stranded memory is free, but its card has no slot or compute left, or its node no CPU or memory.",
            BYTES,
        )
        .sum(&format!("stowage_device_memory_bytes{{{MODELS}}}"), "state")
        .paint(&[
            ("allocated", "dark-blue"),
            ("idle", "green"),
            ("fragmented", "yellow"),
            ("stranded", "orange"),
            ("unavailable", "red"),
        ])
        .stacked()
        .wide(12),
        Panel::graph("Memory allocated by model", "Of each model's memory.", RATIO)
            .query(&allocated(" by (device_type) "), "{{device_type}}"),
        Panel::graph("Fragmentation by model", "It matters while pods wait for whole cards.", RATIO)
            .query(&format!("max by (device_type) (stowage_fragmentation_ratio{{{MODELS}}})"), "{{device_type}}"),
        Panel::table(
            "Unavailable cards",
            "Closed: the plugin or agent is silent. Unaccounted: a pod uses cards there and has no record.",
            COUNT,
            "cards",
            &format!("count by (node, reason) (stowage_device_unavailable{{{MODELS}}})"),
        ),
    ]
}

fn holders() -> Vec<Panel> {
    let quota = |field| {
        let cards = format!(r#"JOB, resource=~".+/.+", field="{field}""#);
        format!("max by (name, resource) (scheduler_elastic_quota_status{{{cards}}})")
    };
    let cap = |side| format!("max by (namespace, quota_name) (hami_resource_quota_{side}{{JOB}})");
    vec![
        Panel::graph("Card memory by namespace", "The ten that hold most.", BYTES)
            .query(
                "topk(10, sum by (namespace) (hami_vgpu_memory_allocated_bytes{JOB}))",
                "{{namespace}}",
            )
            .stacked(),
        Panel::table(
            "Elastic quotas",
            "Use of the guarantee, for resources of cards. Above 100% a quota borrows.",
            RATIO,
            "used",
            &format!("{} / ({} > 0)", quota("used"), quota("min")),
        ),
        Panel::table(
            "Caps on namespaces",
            "Use of each ResourceQuota's limit on card memory or compute.",
            RATIO,
            "used",
            &format!("{} / ({} > 0)", cap("used"), cap("limit")),
        ),
    ]
}

fn agents() -> Vec<Panel> {
    let used = r#"hami_host_gpu_memory_used_bytes{AGENT, device_type=~"$device_type"}"#;
    let busy = r#"hami_host_gpu_utilization_ratio{AGENT, device_type=~"$device_type"}"#;
    let allocated =
        format!("hami_gpu_memory_allocated_bytes{{JOB}} and on (node, device_uuid) {used}");
    let turned_away = r#"stowage_agent_allocations_total{AGENT, result!="granted"}"#;
    let alarming = |panel: Panel| panel.colours("green", &[(1.0, "red")]).wide(6);
    vec![
        Panel::figure("Agents up", "They answer a scrape.", COUNT, "sum(up{AGENT})").wide(6),
        alarming(Panel::figure("Agents down", "They do not.", COUNT, "sum(1 - up{AGENT})")),
        alarming(Panel::figure(
            "Cards out of service",
            "The node's annotation stowage.dev/card-faults says why.",
            COUNT,
            "sum(1 - stowage_agent_card_healthy{AGENT})",
        )),
        alarming(Panel::figure(
            "Containers turned away, last hour",
            "Their pod would have overcommitted a card, or could not be told from another.",
            COUNT,
            &format!("round(sum(increase({turned_away}[1h])))"),
        )),
        Panel::graph(
            "Memory allocated and in use",
            "The gap is asked for and not used. Only cards that an agent measures.",
            BYTES,
        )
        .query(&format!("sum({allocated})"), "allocated")
        .query(&format!("sum({used})"), "in use")
        .wide(6),
        Panel::graph(
            "Cards busy",
            "The time for which a kernel ran, as a mean over each model.",
            PERCENT,
        )
        .query(&format!("avg by (device_type) ({busy})"), "{{device_type}}")
        .wide(6),
        Panel::graph("Containers served", "The kubelet's calls for devices.", PER_SECOND)
            .rate("stowage_agent_allocations_total{AGENT}", "result")
            .paint(&[("granted", "green"), ("refused", "red"), ("unidentified", "orange")])
            .wide(6),
        Panel::graph(
            "CPU topology and cpusets",
            "Readings of the nodes' CPUs, and cpusets that could not be applied.",
            PER_SECOND,
        )
        .rate("koordlet_collect_node_cpu_info_status{AGENT}", "status")
        .query("sum(rate(stowage_agent_cpuset_errors_total{AGENT}[]))", "cpuset errors")
        .wide(6),
    ]
}

fn cards() -> Vec<Panel> {
    let here = |gauge| format!(r#"{gauge}{{JOB, node="$node"}}"#);
    let by_card = |gauge| format!("max by (device_index) ({})", here(gauge));
    let measured = |gauge| format!(r#"max by (device_index) ({gauge}{{AGENT, node="$node"}})"#);
    let in_use = measured("hami_host_gpu_memory_used_bytes");
    let legend = "card {{device_index}}";
    vec![
        Panel::graph("Memory allocated", "Of each card.", RATIO)
            .query(&by_card("hami_node_gpu_memory_allocated_ratio"), legend)
            .wide(6),
        Panel::graph("Memory in use", "As the agent measures it.", RATIO)
            .query(&format!("{in_use} / {}", by_card("hami_gpu_memory_limit_bytes")), legend)
            .wide(6),
        Panel::graph("Compute allocated", "Of each card.", PERCENT)
            .query(&by_card("hami_gpu_core_allocated_ratio"), legend)
            .wide(6),
        Panel::graph("Compute in use", "The time for which a kernel ran.", PERCENT)
            .query(&measured("hami_host_gpu_utilization_ratio"), legend)
            .wide(6),
        Panel::table(
            "Pods",
            "What each pod holds of each card.",
            BYTES,
            "memory",
            &format!(
                "max by (device_uuid, namespace, pod) ({})",
                here("hami_vgpu_memory_allocated_bytes")
            ),
        )
        .wide(24),
    ]
}
