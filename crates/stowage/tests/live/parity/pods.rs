//! Random pods: residents, which are bound already, and probes.

use serde_json::{Value, json};
use stowage_lab::*;

use super::NAMESPACES;
use super::dice::Dice;
use super::nodes::{self, HOSTNAME, WIDGET, ZONE};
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
    dice: &mut Dice,
    name: &str,
    nodes: &[String],
    storage: &Storage,
) {
    let mut pod = base(dice, name);
    let spec = json!({
        "nodeName": dice.pick(nodes),
        "affinity": {
            "podAffinity": {REQUIRED: dice.maybe(10, |dice| dice.list(affinity_term))},
            "podAntiAffinity": {REQUIRED: dice.maybe(12, |dice| dice.list(affinity_term))},
        },
        "volumes": dice.maybe(50, |dice| storage.resident_volumes(dice, pod.namespace())),
    });
    merge(&mut pod["spec"], spec);
    pod["status"] = status(dice, &pod["spec"]);
    let stored = api.create_with_status(pod);
    if !stored.is_over() && dice.percent(10) {
        api.try_delete(&format!("{}/{name}", collection_path(&stored)), 3600).unwrap();
    }
}

pub fn create_probe(api: &Api, dice: &mut Dice, name: &str, nodes: &[String], storage: &Storage) {
    let mut pod = base(dice, name);
    let pin = json!({nodes::pin(&dice.pick(nodes)): "1"});
    merge(&mut pod["spec"]["containers"][0]["resources"], json!({"requests": pin, "limits": pin}));

    let node_terms = |dice: &mut Dice| dice.list(|dice| nodes::selector_term(dice, nodes));
    let pod_rules = |dice: &mut Dice| {
        let soft =
            |dice: &mut Dice| json!([{"weight": 50, "podAffinityTerm": affinity_term(dice)}]);
        json!({
            REQUIRED: dice.maybe(18, |dice| dice.list(affinity_term)),
            PREFERRED: dice.maybe(5, soft),
        })
    };
    let spec = json!({
        "nodeSelector": dice.maybe(5, nodes::label),
        "tolerations": dice.maybe(70, |dice| dice.list(nodes::toleration)),
        "affinity": {
            "nodeAffinity":
                {REQUIRED: dice.maybe(20, |dice| json!({"nodeSelectorTerms": node_terms(dice)}))},
            "podAffinity": pod_rules(dice),
            "podAntiAffinity": pod_rules(dice),
        },
        "topologySpreadConstraints": dice.maybe(30, |dice| {
            dice.few(&TOPOLOGY_KEYS).into_iter().map(|key| spread(dice, key)).collect::<Value>()
        }),
        "volumes": dice.maybe(45, |dice| storage.probe_volumes(dice, pod.namespace())),
    });
    merge(&mut pod["spec"], spec);
    Storage::create_ephemeral_claims(api, dice, &api.create(pod));
}

fn base(dice: &mut Dice, name: &str) -> Value {
    let mut labels = json!({});
    for (key, values) in [("app", &APPS[..]), ("revision", &["1", "2"])] {
        if dice.percent(90) {
            labels[key] = dice.pick(values).into();
        }
    }
    let mut ports = vec![8000, 8001];
    let mut containers = |dice: &mut Dice, stem: &str, count| -> Vec<Value> {
        (0..count).map(|index| container(dice, &format!("{stem}-{index}"), &mut ports)).collect()
    };
    let (app_count, init_count) = (dice.pick(&[1, 1, 2]), dice.pick(&[0, 0, 0, 1, 2, 3]));
    let apps = containers(dice, "main", app_count);
    let mut inits = containers(dice, "init", init_count);
    for init in &mut inits {
        init["restartPolicy"] = dice.maybe_one(40, &["Always"]);
    }
    // A pod's own figure may not be below what its containers ask for.
    let all = (app_count + init_count) * 3;
    let own_resources = dice.maybe(if all <= 6 { 15 } else { 0 }, |dice| {
        let steps = all + dice.between(0, 6);
        match dice.between(0, 2) {
            0 => json!({"requests": {"cpu": cpu(steps)}}),
            1 => json!({"limits": {"memory": memory(steps)}}),
            _ => json!({"requests": {"cpu": cpu(steps), "memory": memory(steps)}}),
        }
    });
    let namespace = if dice.percent(60) { "default" } else { dice.pick(&NAMESPACES) };
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "spec": {
            "automountServiceAccountToken": false,
            "containers": apps,
            "initContainers": inits,
            "resources": own_resources,
            "runtimeClassName": dice.maybe_one(15, &["sandboxed"]),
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

fn amounts(dice: &mut Dice, most_steps: u64) -> Value {
    let mut amounts = json!({});
    if dice.percent(85) {
        amounts["cpu"] = cpu(dice.between(0, most_steps)).into();
    }
    if dice.percent(85) {
        amounts["memory"] = memory(dice.between(0, most_steps)).into();
    }
    amounts
}

fn container(dice: &mut Dice, name: &str, free_ports: &mut Vec<u16>) -> Value {
    let mut resources = json!({dice.pick(&["requests", "requests", "limits"]): amounts(dice, 3)});
    if dice.percent(3) {
        merge(&mut resources, json!({"limits": {WIDGET: "1"}}));
    }
    if dice.percent(6) {
        let size = dice.pick(&["1Gi", "1G", "2Gi"]);
        merge(&mut resources, json!({"requests": {"ephemeral-storage": size}}));
    }
    let ports = dice.maybe(if free_ports.is_empty() { 0 } else { 15 }, |dice| {
        let port = dice.pick(free_ports);
        free_ports.retain(|&free| free != port);
        json!([{
            "containerPort": 80,
            "hostPort": port,
            "protocol": dice.maybe_one(30, &["TCP", "UDP", "SCTP"]),
            "hostIP": dice.maybe_one(50, &["0.0.0.0", "127.0.0.1", "127.0.0.2"]),
        }])
    });
    json!({"name": name, "image": "localhost/none", "resources": resources, "ports": ports})
}

/// Now and then a resize is under way, so that the status and the spec differ.
fn status(dice: &mut Dice, spec: &Value) -> Value {
    let phase =
        if dice.percent(88) { "Running" } else { dice.pick(&["Pending", "Succeeded", "Failed"]) };
    if phase != "Running" || dice.percent(70) {
        return json!({"phase": phase});
    }
    let mut statuses = |pointer| -> Value {
        let status = |container: &Value| {
            json!({
                "name": container["name"], "image": container["image"], "imageID": "",
                "ready": true, "restartCount": 0,
                "resources": dice.maybe(85, |dice| json!({"requests": amounts(dice, 6)})),
                "allocatedResources": dice.maybe(70, |dice| amounts(dice, 6)),
            })
        };
        spec.items(pointer).iter().map(status).collect()
    };
    json!({
        "phase": phase,
        "containerStatuses": statuses("/containers"),
        "initContainerStatuses": statuses("/initContainers"),
        "conditions": dice.maybe(60, |dice| {
            let reason = dice.pick(&["Infeasible", "Deferred"]);
            json!([{"type": "PodResizePending", "status": "True", "reason": reason}])
        }),
    })
}

fn pod_selector(dice: &mut Dice) -> Value {
    let expression = |operator, values: Vec<&str>| json!({"matchExpressions": [{"key": "app", "operator": operator, "values": values}]});
    match dice.between(0, 19) {
        0 => Value::Null,
        1 => json!({}),
        2 | 3 => expression("Exists", Vec::new()),
        4 => expression("DoesNotExist", Vec::new()),
        5..=7 => expression("NotIn", dice.few(&APPS)),
        8..=12 => expression("In", dice.few(&APPS)),
        _ => json!({"matchLabels": {"app": dice.pick(&APPS)}}),
    }
}

fn affinity_term(dice: &mut Dice) -> Value {
    let namespace_selectors = [
        json!({}),
        json!({"matchLabels": {"team": "blue"}}),
        json!({"matchLabels": {"kubernetes.io/metadata.name": "default"}}),
        json!({"matchExpressions": [{"key": "tier", "operator": "DoesNotExist"}]}),
    ];
    let mut term = json!({
        "topologyKey": dice.pick(&TOPOLOGY_KEYS),
        "labelSelector": pod_selector(dice),
        "namespaces": dice.maybe(25, |dice| dice.few(&NAMESPACES)),
        "namespaceSelector": dice.maybe(30, |dice| dice.pick(&namespace_selectors)),
    });
    if !term["labelSelector"].is_null() && dice.percent(25) {
        term[dice.pick(&["matchLabelKeys", "mismatchLabelKeys"])] = json!(["revision"]);
    }
    term
}

fn spread(dice: &mut Dice, key: &str) -> Value {
    let (is_hard, selector) = (dice.percent(85), pod_selector(dice));
    json!({
        "topologyKey": key,
        "maxSkew": dice.pick(&[1, 1, 1, 2]),
        "whenUnsatisfiable": if is_hard { "DoNotSchedule" } else { "ScheduleAnyway" },
        "minDomains": dice.maybe(if is_hard { 30 } else { 0 }, |dice| dice.between(1, 5)),
        "nodeAffinityPolicy": dice.maybe_one(50, &["Honor", "Ignore"]),
        "nodeTaintsPolicy": dice.maybe_one(50, &["Honor", "Ignore"]),
        "matchLabelKeys": dice.maybe(if selector.is_null() { 0 } else { 20 }, |_| ["revision"]),
        "labelSelector": selector,
    })
}
