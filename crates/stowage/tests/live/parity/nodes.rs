//! Random nodes, and random ways of choosing among them.

use serde_json::{Value, json};
use stowage_lab::*;

use super::random::Random;

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const OLD_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
pub const ZONES: [&str; 3] = ["a", "b", "c"];
pub const WIDGET: &str = "example.com/widget";

const LABELS: [(&str, &[&str]); 4] = [
    (ZONE, &ZONES),
    ("rack", &["r1", "r2", ""]),
    ("disk", &["ssd", "hdd"]),
    ("generation", &["1", "5", "10", "new"]),
];
const TAINT_KEYS: [&str; 2] = ["dedicated", "fragile"];
const TAINT_VALUES: [&str; 2] = ["", "batch"];
const EFFECTS: [&str; 3] = ["NoSchedule", "NoExecute", "PreferNoSchedule"];

/// The resource that only this node offers.
pub fn pin(node: &str) -> String {
    format!("example.com/only-on-{node}")
}

pub fn random_node(random: &mut Random, name: &str) -> NodeBuilder {
    // On a roomy node the rules that come after resources get to decide.
    let most_steps = random.pick(&[28, 200, 200]);
    let mut node = node(name)
        .offers(&pin(name), "1")
        .offers("cpu", &format!("{}m", 250 * random.between(8, most_steps)))
        .offers("memory", &format!("{}Mi", 256 * random.between(8, most_steps)))
        .offers("ephemeral-storage", random.pick(&["2Gi", "3G", "20Gi"]))
        .offers(
            "pods",
            random.pick(&[
                "3", "6", "110", "110", "110", "110", "110", "110", "110", "110", "110", "110",
            ]),
        );
    if random.percent(90) {
        node = node.offers(WIDGET, &random.between(0, 3).to_string());
    }
    for (key, values) in LABELS {
        if random.percent(85) {
            node = node.label(key, random.pick(values));
        }
    }
    if random.percent(10) {
        node = node.label(OLD_ZONE, random.pick(&ZONES));
    }
    let taint = |random: &mut Random, key| json!({"key": key, "value": random.pick(&TAINT_VALUES), "effect": random.pick(&EFFECTS)});
    let taints = random.maybe(20, |random| {
        random.few(&TAINT_KEYS).into_iter().map(|key| taint(random, key)).collect::<Value>()
    });
    node.with(json!({"spec": {"taints": taints, "unschedulable": random.percent(4)}}))
}

pub fn toleration(random: &mut Random) -> Value {
    let (key, effect) = (random.pick(&TAINT_KEYS), random.maybe_one(40, &EFFECTS));
    match random.between(0, 5) {
        0 | 1 => json!({"operator": "Exists", "effect": effect}),
        2 => json!({"key": key, "operator": "Exists", "effect": effect}),
        3 => json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}),
        _ => json!({"key": key, "value": random.pick(&TAINT_VALUES), "effect": effect}),
    }
}

/// One label with one value.
pub fn label(random: &mut Random) -> Value {
    let (key, values) = random.pick(&LABELS);
    json!({key: random.pick(values)})
}

pub fn selector_term(random: &mut Random, nodes: &[String]) -> Value {
    if random.percent(4) {
        return json!({});
    }
    let by_name = random.maybe(15, |random| {
        let operator = random.pick(&["In", "NotIn"]);
        json!([{"key": "metadata.name", "operator": operator, "values": [random.pick(nodes)]}])
    });
    let chance = if by_name.is_null() { 100 } else { 40 };
    let by_label = random.maybe(chance, |random| random.list(label_requirement));
    json!({"matchExpressions": by_label, "matchFields": by_name})
}

fn label_requirement(random: &mut Random) -> Value {
    let (key, values) = random.pick(&LABELS);
    let operator =
        random.pick(&["In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]);
    match operator {
        "In" | "NotIn" => json!({"key": key, "operator": operator, "values": random.few(values)}),
        "Gt" | "Lt" => {
            json!({"key": "generation", "operator": operator, "values": [random.pick(&["1", "5", "9"])]})
        }
        _ => json!({"key": key, "operator": operator}),
    }
}
