//! Writes a scenario as the manifests that a user would give to `stowage simulate`.

mod claims;
mod peers;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::scenario::{
    Gang, Kind, Level, MatchPolicy, Node, Protection, Quota, ReservationUse, Resource,
    SLOTS_PER_CARD, Scenario, Term, VOLUME_SIZE, Volume, Workload,
};

const ARRIVES_AFTER: &str = "stowage.dev/arrives-after";
const RUNS_FOR: &str = "stowage.dev/runs-for";

/// A file for `stowage simulate`, with one object on each line.
pub fn to_yaml(scenario: &Scenario) -> String {
    objects(scenario).iter().map(|object| format!("--- {object}\n")).collect()
}

pub(crate) fn objects(scenario: &Scenario) -> Vec<Value> {
    let without_cards = |node: &Node| Node { cards: Vec::new(), ..node.clone() };
    let mut objects: Vec<Value> = match scenario.uses_claims {
        true => scenario
            .nodes
            .iter()
            .flat_map(|own| node_objects(&without_cards(own)))
            .chain(claims::objects(scenario))
            .collect(),
        false => scenario.nodes.iter().flat_map(node_objects).collect(),
    };
    if scenario.workloads.iter().any(|workload| workload.volume.is_some()) {
        objects.extend(storage(scenario));
    }
    for quota in &scenario.quotas {
        let mut object = elastic_quota(scenario, quota);
        annotate(
            &mut object,
            "stowage.dev/minimum-runtime",
            quota.minimum_runtime.map(|time| format!("{time}s")),
        );
        objects.push(object);
    }
    for cap in &scenario.namespace_caps {
        let spec = json!({"hard": {"limits.nvidia.com/gpumem": cap.memory}});
        objects.push(object(("v1", "ResourceQuota"), (&cap.namespace, "cap"), spec));
    }
    for budget in &scenario.budgets {
        let spec = json!({"minAvailable": budget.min_available, "selector": selector(budget.app)});
        objects.push(object(
            ("policy/v1", "PodDisruptionBudget"),
            (&budget.namespace, &format!("app{}", budget.app)),
            spec,
        ));
    }
    objects.extend(scenario.gangs.iter().flat_map(|gang| pod_groups(scenario, gang)));
    objects.extend(peers::shared_objects(scenario));
    objects.extend(scenario.workloads.iter().filter_map(reservation));
    objects.extend(scenario.workloads.iter().flat_map(|own| workload_objects(scenario, own)));
    objects
}

fn object((version, kind): (&str, &str), (namespace, name): (&str, &str), spec: Value) -> Value {
    let mut object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}});
    set(&mut object["metadata"], "namespace", (!namespace.is_empty()).then_some(namespace));
    set(&mut object, "spec", Some(spec).filter(|spec| !spec.is_null()));
    object
}

fn set(map: &mut Value, key: &str, value: Option<impl Into<Value>>) {
    if let Some(value) = value {
        map[key] = value.into();
    }
}

fn label(object: &mut Value, key: &str, value: Option<impl Into<Value>>) {
    if value.is_some() {
        set(&mut object["metadata"]["labels"], key, value);
    }
}

fn annotate(object: &mut Value, key: &str, value: Option<impl Into<Value>>) {
    if value.is_some() {
        set(&mut object["metadata"]["annotations"], key, value);
    }
}

/// `None` for no time at all, which is what a missing annotation means.
fn seconds(time: u64) -> Option<String> {
    (time > 0).then(|| format!("{time}s"))
}

fn topology_key(level: Level) -> &'static str {
    match level {
        Level::Zone => "zone",
        Level::Rack => "rack",
        Level::Node => "kubernetes.io/hostname",
    }
}

fn selector(app: u32) -> Value {
    json!({"matchLabels": {"app": format!("app{app}")}})
}

fn node_objects(node: &Node) -> Vec<Value> {
    let mut objects = vec![node_object(node, node.joins_at, true)];
    annotate(&mut objects[0], RUNS_FOR, node.leaves_after.and_then(seconds));
    objects
        .extend(node.card_fails_after.map(|time| node_object(node, node.joins_at + time, false)));
    objects.extend(node.has_numa.then(|| topology(node)));
    objects
}

fn node_object(node: &Node, arrives_at: u64, is_healthy: bool) -> Value {
    let taints = json!({"taints": [{"key": "special", "effect": "NoSchedule"}]});
    let spec = if node.tainted { taints } else { Value::Null };
    let mut object = object(("v1", "Node"), ("", &node.name), spec);
    object["status"]["allocatable"] = json!({"cpu": node.cpu, "memory": "64Gi"});
    label(&mut object, "zone", node.zone.map(|zone| format!("z{zone}")));
    label(&mut object, "rack", node.rack.map(|rack| format!("r{rack}")));
    annotate(&mut object, ARRIVES_AFTER, seconds(arrives_at));
    if node.only_counts {
        object["status"]["allocatable"]["nvidia.com/gpu"] = node.cards.len().into();
    } else if !node.cards.is_empty() {
        let cards = node.cards.iter().enumerate().map(|(position, card)| {
            let model = if card.is_large { "NVIDIA Large" } else { "NVIDIA Small" };
            let (memory, numa) = (card.memory(), u8::from(card.on_second_numa_node));
            let is_healthy = is_healthy || position > 0;
            format!("card{position},{SLOTS_PER_CARD},{memory},100,{model},{numa},{is_healthy}:")
        });
        annotate(&mut object, "hami.io/node-nvidia-register", Some(cards.collect::<String>()));
        let fault =
            (!is_healthy && node.card_needs_reset).then_some(r#"{"card0": "it needs a reset"}"#);
        annotate(&mut object, "stowage.dev/card-faults", fault);
    }
    object
}

/// Two threads on each core, and the lower half of the CPUs on the first NUMA node.
fn topology(node: &Node) -> Value {
    let kind = ("topology.node.k8s.io/v1alpha2", "NodeResourceTopology");
    let (mut object, half) = (object(kind, ("", &node.name), Value::Null), node.cpu / 2);
    let cpu = |id: u32| json!({"id": id, "core": id / 2, "socket": id / half, "node": id / half});
    let cpus = json!({"detail": (0..node.cpu).map(cpu).collect::<Value>()});
    annotate(&mut object, "node.koordinator.sh/cpu-topology", Some(cpus.to_string()));
    let amount = |name: &str, amount: String| json!({"name": name, "capacity": amount, "allocatable": amount, "available": amount});
    let resources = [amount("cpu", half.to_string()), amount("memory", "32Gi".into())];
    let zone = |name: &str| json!({"name": name, "type": "Node", "resources": resources});
    object["zones"] = json!([zone("node-0"), zone("node-1")]);
    object
}

/// A class of local disks whose capacity is reported for each node, and a shared one without limit.
fn storage(scenario: &Scenario) -> Vec<Value> {
    const VERSION: &str = "storage.k8s.io/v1";
    let spec = json!({"storageCapacity": true});
    let mut objects = vec![object((VERSION, "CSIDriver"), ("", "local.example.com"), spec)];
    for name in ["local", "shared"] {
        let mut class = object((VERSION, "StorageClass"), ("", name), Value::Null);
        class["provisioner"] = format!("{name}.example.com").into();
        class["volumeBindingMode"] = "WaitForFirstConsumer".into();
        objects.push(class);
    }
    for node in &scenario.nodes {
        let mut report =
            object((VERSION, "CSIStorageCapacity"), ("default", &node.name), Value::Null);
        report["storageClassName"] = "local".into();
        report["nodeTopology"] = json!({"matchLabels": {"kubernetes.io/hostname": node.name}});
        report["capacity"] = format!("{}Gi", node.storage).into();
        objects.push(report);
    }
    objects
}

fn elastic_quota(scenario: &Scenario, quota: &Quota) -> Value {
    let list = |amounts: &BTreeMap<Resource, u64>| -> Value {
        let name = |resource: &Resource| match resource {
            Resource::Cards => "nvidia.com/gpu",
            Resource::CardMemory => "nvidia.com/gpumem",
            Resource::Cpu => "cpu",
        };
        let unit = |resource: &Resource| if *resource == Resource::Cards { "m" } else { "" };
        amounts.iter().map(|(own, amount)| (name(own), format!("{amount}{}", unit(own)))).collect()
    };
    if scenario.quotas_are_queues {
        return peers::queue(quota, list(&quota.min), list(&quota.max));
    }
    let spec = json!({"min": list(&quota.min), "max": list(&quota.max)});
    let kind = ("scheduling.sigs.k8s.io/v1alpha1", "ElasticQuota");
    let mut object = object(kind, (&quota.name, &quota.name), spec);
    let is_parent = scenario.quotas.iter().any(|child| child.parent.as_ref() == Some(&quota.name));
    for (key, value) in [
        ("parent", quota.parent.as_deref()),
        ("is-parent", is_parent.then_some("true")),
        ("allow-lent-resource", quota.does_not_lend.then_some("false")),
    ] {
        label(&mut object, &format!("quota.scheduling.koordinator.sh/{key}"), value);
    }
    object
}

fn pod_groups(scenario: &Scenario, gang: &Gang) -> Vec<Value> {
    let policy = match gang.policy {
        MatchPolicy::OnceSatisfied => None,
        MatchPolicy::WaitingAndRunning => Some("waiting-and-running"),
        MatchPolicy::OnlyWaiting => Some("only-waiting"),
    };
    let pod_group = |minimum: usize, arrives_at: u64| {
        let kind = ("scheduling.x-k8s.io/v1alpha1", "PodGroup");
        let mut group = object(kind, (&gang.namespace, &gang.name), json!({"minMember": minimum}));
        let links =
            scenario.linked_to(gang).map(|other| json!([gang.name, other.name]).to_string());
        annotate(&mut group, "gang.scheduling.koordinator.sh/groups", links);
        annotate(&mut group, "gang.scheduling.koordinator.sh/match-policy", policy);
        annotate(&mut group, "stowage.dev/gather-required", gang.required.map(topology_key));
        annotate(&mut group, "stowage.dev/gather-preferred", gang.preferred.map(topology_key));
        annotate(&mut group, ARRIVES_AFTER, seconds(arrives_at));
        peers::convert_group(scenario, gang, &mut group);
        group
    };
    let raised = gang.raised_at.map(|time| pod_group(gang.minimum + 1, time));
    [pod_group(gang.minimum, 0)].into_iter().chain(raised).collect()
}

/// Bare pods get the names that a controller's pods would have.
pub(crate) fn workload_objects(scenario: &Scenario, workload: &Workload) -> Vec<Value> {
    let Workload { name, namespace, replicas, .. } = workload;
    let mut template = pod_template(workload);
    peers::convert_pod(scenario, workload, &mut template);
    if scenario.uses_claims {
        claims::convert_pod(workload, &mut template);
    }
    let mut objects = match workload.kind {
        Kind::Deployment => {
            let spec = json!({"replicas": replicas, "template": template});
            vec![object(("apps/v1", "Deployment"), (namespace, name), spec)]
        }
        Kind::Job => {
            let spec = json!({"parallelism": replicas, "template": template});
            vec![object(("batch/v1", "Job"), (namespace, name), spec)]
        }
        Kind::Pod => Vec::from_iter((0..*replicas).map(|number| {
            let mut pod = template.clone();
            (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
            pod["metadata"]["name"] = format!("{name}-{number}").into();
            pod["metadata"]["namespace"] = namespace.as_str().into();
            annotate(
                &mut pod,
                "volcano.sh/task-index",
                workload.gang.as_ref().map(|_| number.to_string()),
            );
            pod
        })),
    };
    if let Some(volume @ (Volume::OneNode | Volume::ManyNodes)) = workload.volume {
        objects.push(object(("v1", "PersistentVolumeClaim"), (namespace, name), claim(volume)));
    }
    objects
}

/// Its template has the workload's size and its rules about nodes.
fn reservation(workload: &Workload) -> Option<Value> {
    let usage = workload.reservation?;
    let mut template = pod_template(&workload.as_reserved());
    template["metadata"]["namespace"] = workload.namespace.as_str().into();
    template["metadata"]["labels"].as_object_mut()?.remove("app");
    let spec = json!({
        "template": template,
        "owners": [{"object": {"namespace": workload.namespace}, "labelSelector": selector(workload.app)}],
        "ttl": "0s",
        "allocateOnce": usage == ReservationUse::Once,
        "allocatePolicy": if usage == ReservationUse::Restricted { "Restricted" } else { "Aligned" },
    });
    Some(object(("scheduling.koordinator.sh/v1alpha1", "Reservation"), ("", &workload.name), spec))
}

fn claim(volume: Volume) -> Value {
    let (class, mode) = match volume {
        Volume::Own | Volume::OneNode => ("local", "ReadWriteOnce"),
        Volume::ManyNodes => ("shared", "ReadWriteMany"),
    };
    let requests = json!({"storage": format!("{VOLUME_SIZE}Gi")});
    json!({"storageClassName": class, "accessModes": [mode], "resources": {"requests": requests}})
}

fn pod_template(workload: &Workload) -> Value {
    let mut pod = json!({"spec": pod_spec(workload)});
    if workload.keeps_cards_apart {
        let selector = json!({"matchLabels": {"app": format!("app{}", workload.app)}});
        let terms = &mut pod["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let others = terms.as_array().into_iter().flatten().cloned();
        *terms = others
            .chain([json!({"topologyKey": "stowage.dev/card", "labelSelector": selector})])
            .collect();
    }
    let is = |protection: Protection| workload.protection == Some(protection);
    for (key, value) in [
        ("app", Some(&*format!("app{}", workload.app))),
        ("scheduling.x-k8s.io/pod-group", workload.gang.as_deref()),
        ("quota.scheduling.koordinator.sh/name", workload.names_quota.as_deref()),
        ("koordinator.sh/qosClass", workload.is_pinned.then_some("LSR")),
        ("scheduling.koordinator.sh/disable-preemptible", is(Protection::Always).then_some("true")),
        (
            "quota.scheduling.koordinator.sh/preemptible",
            is(Protection::WithinGuarantee).then_some("false"),
        ),
    ] {
        label(&mut pod, key, value);
    }
    let alignment = workload.is_pinned.then_some(r#"{"numaTopologyPolicy":"SingleNUMANode"}"#);
    annotate(&mut pod, "scheduling.koordinator.sh/numa-topology-spec", alignment);
    annotate(&mut pod, "nvidia.com/use-gputype", workload.needs_large_cards.then_some("Large"));
    annotate(&mut pod, ARRIVES_AFTER, seconds(workload.arrives_at));
    annotate(&mut pod, RUNS_FOR, workload.runs_for.and_then(seconds));
    annotate(&mut pod, "stowage.dev/stops-in", seconds(workload.stops_in));
    pod
}

fn pod_spec(workload: &Workload) -> Value {
    let mut limits = json!({"cpu": workload.cpu});
    let slice = workload.slice.as_ref();
    set(&mut limits, "nvidia.com/gpu", Some(workload.cards).filter(|cards| *cards > 0));
    set(&mut limits, "nvidia.com/gpumem", slice.map(|slice| slice.memory));
    set(&mut limits, "nvidia.com/gpucores", slice.map(|slice| slice.cores).filter(|own| *own > 0));
    let mut spec = json!({"containers": [{"name": "main", "resources": {"limits": limits}}]});

    let required = |term: &Term| {
        let term =
            json!({"labelSelector": selector(term.app), "topologyKey": topology_key(term.level)});
        json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]})
    };
    let mut affinity = Value::Null;
    set(&mut affinity, "podAffinity", workload.affinity.as_ref().map(required));
    set(&mut affinity, "podAntiAffinity", workload.anti_affinity.as_ref().map(required));
    set(&mut spec, "affinity", Some(affinity).filter(|affinity| !affinity.is_null()));
    let spread = |level: Level| {
        json!([{
            "maxSkew": 1,
            "topologyKey": topology_key(level),
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": selector(workload.app),
        }])
    };
    let volumes = |volume: Volume| match volume {
        Volume::Own => {
            json!([{"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": claim(volume)}}}])
        }
        _ => json!([{"name": "data", "persistentVolumeClaim": {"claimName": workload.name}}]),
    };
    let tolerations = || json!([{"key": "special", "operator": "Exists"}]);
    set(&mut spec, "topologySpreadConstraints", workload.spread.map(spread));
    set(&mut spec, "volumes", workload.volume.map(volumes));
    set(&mut spec, "nodeSelector", workload.zone.map(|zone| json!({"zone": format!("z{zone}")})));
    set(&mut spec, "tolerations", workload.tolerates.then(tolerations));
    set(&mut spec, "priority", Some(workload.priority).filter(|priority| *priority != 0));
    set(&mut spec, "preemptionPolicy", workload.never_preempts.then_some("Never"));
    set(&mut spec, "activeDeadlineSeconds", workload.runs_for.filter(|_| workload.has_deadline));
    spec
}
