//! Random pods: residents, which are bound already, and probes.

use serde_json::{Value, json};
use stowage_lab::*;

use super::NAMESPACES;
use super::nodes::{self, HOSTNAME, WIDGET, ZONE};
use super::random::Random;
use super::storage::Storage;

const APPS: [&str; 3] = ["web", "db", "cache"];
const TOPOLOGY_KEYS: [&str; 4] = [HOSTNAME, ZONE, ZONE, "rack"];
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// Pods get their overhead from this class.
pub fn create_runtime_class(api: &Api) {
    api.create(json!({
        "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "sandboxed"},
        "handler": "sandboxed", "overhead": {"podFixed": {"cpu": "250m", "memory": "256Mi"}},
    }));
}

pub fn create_resident(
    api: &Api,
    random: &mut Random,
    name: &str,
    nodes: &[String],
    storage: &Storage,
) {
    let mut pod = base(random, name);
    let spec = json!({
        "nodeName": random.pick(nodes),
        "affinity": {
            "podAffinity": {REQUIRED: random.maybe(10, |random| random.list(affinity_term))},
            "podAntiAffinity": {REQUIRED: random.maybe(12, |random| random.list(affinity_term))},
        },
        "volumes": random.maybe(50, |random| storage.resident_volumes(random, pod.namespace())),
    });
    merge(&mut pod["spec"], spec);
    pod["status"] = status(random, &pod["spec"]);
    let stored = api.create_with_status(pod);
    if !stored.is_over() && random.percent(10) {
        api.try_delete(&format!("{}/{name}", collection_path(&stored)), 3600).unwrap();
    }
}

pub fn create_probe(
    api: &Api,
    random: &mut Random,
    name: &str,
    nodes: &[String],
    storage: &Storage,
) {
    let mut pod = base(random, name);
    let pin = json!({nodes::pin(&random.pick(nodes)): "1"});
    merge(&mut pod["spec"]["containers"][0]["resources"], json!({"requests": pin, "limits": pin}));

    let node_terms =
        |random: &mut Random| random.list(|random| nodes::selector_term(random, nodes));
    let pod_rules = |random: &mut Random| {
        let soft =
            |random: &mut Random| json!([{"weight": 50, "podAffinityTerm": affinity_term(random)}]);
        json!({
            REQUIRED: random.maybe(18, |random| random.list(affinity_term)),
            PREFERRED: random.maybe(5, soft),
        })
    };
    let spec = json!({
        "nodeSelector": random.maybe(5, nodes::label),
        "tolerations": random.maybe(70, |random| random.list(nodes::toleration)),
        "affinity": {
            "nodeAffinity":
                {REQUIRED: random.maybe(20, |random| json!({"nodeSelectorTerms": node_terms(random)}))},
            "podAffinity": pod_rules(random),
            "podAntiAffinity": pod_rules(random),
        },
        "topologySpreadConstraints": random.maybe(30, |random| {
            random.few(&TOPOLOGY_KEYS).into_iter().map(|key| spread(random, key)).collect::<Value>()
        }),
        "volumes": random.maybe(45, |random| storage.probe_volumes(random, pod.namespace())),
    });
    merge(&mut pod["spec"], spec);
    Storage::create_ephemeral_claims(api, random, &api.create(pod));
}

fn base(random: &mut Random, name: &str) -> Value {
    let mut labels = json!({});
    for (key, values) in [("app", &APPS[..]), ("revision", &["1", "2"])] {
        if random.percent(90) {
            labels[key] = random.pick(values).into();
        }
    }
    let mut ports = vec![8000, 8001];
    let mut containers = |random: &mut Random, stem: &str, count| -> Vec<Value> {
        (0..count).map(|index| container(random, &format!("{stem}-{index}"), &mut ports)).collect()
    };
    let (app_count, init_count) = (random.pick(&[1, 1, 2]), random.pick(&[0, 0, 0, 1, 2, 3]));
    let apps = containers(random, "main", app_count);
    let mut inits = containers(random, "init", init_count);
    for init in &mut inits {
        init["restartPolicy"] = random.maybe_one(40, &["Always"]);
    }
    // A pod's own figure may not be below what its containers ask for.
    let all = (app_count + init_count) * 3;
    let own_resources = random.maybe(if all <= 6 { 15 } else { 0 }, |random| {
        let steps = all + random.between(0, 6);
        match random.between(0, 2) {
            0 => json!({"requests": {"cpu": cpu(steps)}}),
            1 => json!({"limits": {"memory": memory(steps)}}),
            _ => json!({"requests": {"cpu": cpu(steps), "memory": memory(steps)}}),
        }
    });
    let namespace = if random.percent(60) { "default" } else { random.pick(&NAMESPACES) };
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "spec": {
            "automountServiceAccountToken": false,
            "containers": apps,
            "initContainers": inits,
            "resources": own_resources,
            "runtimeClassName": random.maybe_one(15, &["sandboxed"]),
        },
    })
}

/// Amounts come in the same steps as the nodes' sizes, so that exact fits are common.
fn cpu(steps: u64) -> String {
    format!("{}m", 250 * steps)
}

fn memory(steps: u64) -> String {
    format!("{}Mi", 256 * steps)
}

fn amounts(random: &mut Random, most_steps: u64) -> Value {
    let mut amounts = json!({});
    if random.percent(85) {
        amounts["cpu"] = cpu(random.between(0, most_steps)).into();
    }
    if random.percent(85) {
        amounts["memory"] = memory(random.between(0, most_steps)).into();
    }
    amounts
}

fn container(random: &mut Random, name: &str, free_ports: &mut Vec<u16>) -> Value {
    let mut resources =
        json!({random.pick(&["requests", "requests", "limits"]): amounts(random, 3)});
    if random.percent(3) {
        merge(&mut resources, json!({"limits": {WIDGET: "1"}}));
    }
    if random.percent(6) {
        let size = random.pick(&["1Gi", "1G", "2Gi"]);
        merge(&mut resources, json!({"requests": {"ephemeral-storage": size}}));
    }
    let ports = random.maybe(if free_ports.is_empty() { 0 } else { 15 }, |random| {
        let port = random.pick(free_ports);
        free_ports.retain(|&free| free != port);
        json!([{
            "containerPort": 80,
            "hostPort": port,
            "protocol": random.maybe_one(30, &["TCP", "UDP", "SCTP"]),
            "hostIP": random.maybe_one(50, &["0.0.0.0", "127.0.0.1", "127.0.0.2"]),
        }])
    });
    json!({"name": name, "image": "localhost/none", "resources": resources, "ports": ports})
}

/// Now and then a resize is under way, so that the status and the spec differ.
fn status(random: &mut Random, spec: &Value) -> Value {
    let phase = if random.percent(88) {
        "Running"
    } else {
        random.pick(&["Pending", "Succeeded", "Failed"])
    };
    if phase != "Running" || random.percent(70) {
        return json!({"phase": phase});
    }
    let mut statuses = |pointer| -> Value {
        let status = |container: &Value| {
            json!({
                "name": container["name"], "image": container["image"], "imageID": "",
                "ready": true, "restartCount": 0,
                "resources": random.maybe(85, |random| json!({"requests": amounts(random, 6)})),
                "allocatedResources": random.maybe(70, |random| amounts(random, 6)),
            })
        };
        spec.items(pointer).iter().map(status).collect()
    };
    json!({
        "phase": phase,
        "containerStatuses": statuses("/containers"),
        "initContainerStatuses": statuses("/initContainers"),
        "conditions": random.maybe(60, |random| {
            let reason = random.pick(&["Infeasible", "Deferred"]);
            json!([{"type": "PodResizePending", "status": "True", "reason": reason}])
        }),
    })
}

fn pod_selector(random: &mut Random) -> Value {
    let expression = |operator, values: Vec<&str>| json!({"matchExpressions": [{"key": "app", "operator": operator, "values": values}]});
    match random.between(0, 19) {
        0 => Value::Null,
        1 => json!({}),
        2 | 3 => expression("Exists", Vec::new()),
        4 => expression("DoesNotExist", Vec::new()),
        5..=7 => expression("NotIn", random.few(&APPS)),
        8..=12 => expression("In", random.few(&APPS)),
        _ => json!({"matchLabels": {"app": random.pick(&APPS)}}),
    }
}

fn affinity_term(random: &mut Random) -> Value {
    let namespace_selectors = [
        json!({}),
        json!({"matchLabels": {"team": "blue"}}),
        json!({"matchLabels": {"kubernetes.io/metadata.name": "default"}}),
        json!({"matchExpressions": [{"key": "tier", "operator": "DoesNotExist"}]}),
    ];
    let mut term = json!({
        "topologyKey": random.pick(&TOPOLOGY_KEYS),
        "labelSelector": pod_selector(random),
        "namespaces": random.maybe(25, |random| random.few(&NAMESPACES)),
        "namespaceSelector": random.maybe(30, |random| random.pick(&namespace_selectors)),
    });
    if !term["labelSelector"].is_null() && random.percent(25) {
        term[random.pick(&["matchLabelKeys", "mismatchLabelKeys"])] = json!(["revision"]);
    }
    term
}

fn spread(random: &mut Random, key: &str) -> Value {
    let (is_hard, selector) = (random.percent(85), pod_selector(random));
    json!({
        "topologyKey": key,
        "maxSkew": random.pick(&[1, 1, 1, 2]),
        "whenUnsatisfiable": if is_hard { "DoNotSchedule" } else { "ScheduleAnyway" },
        "minDomains": random.maybe(if is_hard { 30 } else { 0 }, |random| random.between(1, 5)),
        "nodeAffinityPolicy": random.maybe_one(50, &["Honor", "Ignore"]),
        "nodeTaintsPolicy": random.maybe_one(50, &["Honor", "Ignore"]),
        "matchLabelKeys": random.maybe(if selector.is_null() { 0 } else { 20 }, |_| ["revision"]),
        "labelSelector": selector,
    })
}
