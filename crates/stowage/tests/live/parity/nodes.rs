//! Random nodes, and random ways of choosing among them.

use serde_json::{Value, json};
use stowage_lab::*;

use super::dice::Dice;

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

pub fn random_node(dice: &mut Dice, name: &str) -> NodeBuilder {
    // On a roomy node the rules that come after resources get to decide.
    let most_steps = dice.pick(&[28, 200, 200]);
    let mut node = node(name)
        .offers(&pin(name), "1")
        .offers("cpu", &format!("{}m", 250 * dice.between(8, most_steps)))
        .offers("memory", &format!("{}Mi", 256 * dice.between(8, most_steps)))
        .offers("ephemeral-storage", dice.pick(&["2Gi", "3G", "20Gi"]))
        .offers(
            "pods",
            dice.pick(&[
                "3", "6", "110", "110", "110", "110", "110", "110", "110", "110", "110", "110",
            ]),
        );
    if dice.percent(90) {
        node = node.offers(WIDGET, &dice.between(0, 3).to_string());
    }
    for (key, values) in LABELS {
        if dice.percent(85) {
            node = node.label(key, dice.pick(values));
        }
    }
    if dice.percent(10) {
        node = node.label(OLD_ZONE, dice.pick(&ZONES));
    }
    let taint = |dice: &mut Dice, key| json!({"key": key, "value": dice.pick(&TAINT_VALUES), "effect": dice.pick(&EFFECTS)});
    let taints = dice.maybe(20, |dice| {
        dice.few(&TAINT_KEYS).into_iter().map(|key| taint(dice, key)).collect::<Value>()
    });
    node.with(json!({"spec": {"taints": taints, "unschedulable": dice.percent(4)}}))
}

pub fn toleration(dice: &mut Dice) -> Value {
    let (key, effect) = (dice.pick(&TAINT_KEYS), dice.maybe_one(40, &EFFECTS));
    match dice.between(0, 5) {
        0 | 1 => json!({"operator": "Exists", "effect": effect}),
        2 => json!({"key": key, "operator": "Exists", "effect": effect}),
        3 => json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}),
        _ => json!({"key": key, "value": dice.pick(&TAINT_VALUES), "effect": effect}),
    }
}

/// One label with one value.
pub fn label(dice: &mut Dice) -> Value {
    let (key, values) = dice.pick(&LABELS);
    json!({key: dice.pick(values)})
}

pub fn selector_term(dice: &mut Dice, nodes: &[String]) -> Value {
    if dice.percent(4) {
        return json!({});
    }
    let by_name = dice.maybe(15, |dice| {
        let operator = dice.pick(&["In", "NotIn"]);
        json!([{"key": "metadata.name", "operator": operator, "values": [dice.pick(nodes)]}])
    });
    let chance = if by_name.is_null() { 100 } else { 40 };
    let by_label = dice.maybe(chance, |dice| dice.list(label_requirement));
    json!({"matchExpressions": by_label, "matchFields": by_name})
}

fn label_requirement(dice: &mut Dice) -> Value {
    let (key, values) = dice.pick(&LABELS);
    let operator = dice.pick(&["In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]);
    match operator {
        "In" | "NotIn" => json!({"key": key, "operator": operator, "values": dice.few(values)}),
        "Gt" | "Lt" => {
            json!({"key": "generation", "operator": operator, "values": [dice.pick(&["1", "5", "9"])]})
        }
        _ => json!({"key": key, "operator": operator}),
    }
}
