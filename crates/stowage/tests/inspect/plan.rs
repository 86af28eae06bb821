//! What `stowage plan` says of files. The checker tries its answers on random clusters.

use serde_json::json;

use crate::*;

fn node(name: &str, zone: &str, cards: u32) -> Value {
    json!({"kind": "Node", "metadata": {"name": name, "labels": {"topology.kubernetes.io/zone": zone}}, "status": {"allocatable": {"cpu": 8, "nvidia.com/gpu": cards}}})
}

fn pod(name: &str, cards: u32, node: Option<&str>) -> Value {
    let containers = json!([{"resources": {"limits": {"nvidia.com/gpu": cards}}}]);
    json!({"kind": "Pod", "metadata": {"name": name, "labels": {"app": name.split('-').next()}}, "spec": {"nodeName": node, "containers": containers}})
}

fn in_gang(mut pod: Value, minimum: u32) -> Value {
    pod["metadata"]["annotations"] = json!({"gang.scheduling.koordinator.sh/name": pod["metadata"]["labels"]["app"], "gang.scheduling.koordinator.sh/min-available": minimum.to_string()});
    pod
}

fn file(objects: impl IntoIterator<Item = Value>) -> NamedTempFile {
    file_with(&Value::from_iter(objects).to_string())
}

#[test]
fn fit_counts_free_places_evictions_and_losses() {
    let cluster = file([
        node("a", "east", 4),
        node("b", "east", 2),
        node("c", "west", 2),
        pod("batch", 2, Some("c")),
    ]);
    let mut urgent = pod("urgent", 2, None);
    urgent["spec"]["priority"] = json!(10);
    let mut fit = json_of(&["plan", "fit", path(&file([urgent])), "-f", path(&cluster)]);
    assert!(fit["limit"].take().as_str().unwrap().contains("nvidia.com/gpu"));
    let expected = json!({
        "fits": 3, "wanted": 1, "limit": null, "nodes": [{"name": "a", "pods": 2}, {"name": "b", "pods": 1}],
        "losses": [{"level": "node", "name": "a", "fits": 1, "survives": true}, {"level": "zone", "name": "east", "fits": 0, "survives": false}],
        "moreByEviction": 1, "evictions": 1, "couldEvictMore": false,
    });
    assert_eq!(fit, expected);
}

#[test]
fn a_gang_is_counted_only_whole() {
    let gang = file(["train-0", "train-1", "train-2"].map(|name| in_gang(pod(name, 1, None), 3)));
    assert_eq!(
        json_of(&["plan", "fit", path(&gang), "-f", path(&file([node("a", "east", 8)]))])["fits"],
        6
    );
}

#[test]
fn a_file_that_is_not_one_workload_and_a_node_that_is_not_there_are_refused() {
    let cluster = file([node("a", "east", 8)]);
    for (objects, cause) in [
        (vec![pod("one", 1, None), pod("two", 1, None)], "has Pod one and Pod two"),
        (vec![node("b", "west", 1)], "holds no pod"),
    ] {
        let (status, _, said) =
            stowage(&["plan", "fit", path(&file(objects)), "-f", path(&cluster)]);
        assert!(status == 2 && said.contains(cause), "{said}");
    }
    let (status, _, said) = stowage(&["plan", "drain", "b", "-f", path(&cluster)]);
    assert!(status == 1 && said.contains("there is no node b"), "{said}");
}

#[test]
fn a_drain_names_what_moves_what_is_stuck_and_the_gangs_and_budgets_that_it_hits() {
    let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "train"}, "spec": {"minAvailable": 2, "selector": {"matchLabels": {"app": "train"}}}});
    let mut daemon = pod("exporter", 0, Some("a"));
    daemon["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "exporter", "controller": true}]);
    let members = [("train-0", "a"), ("train-1", "b")]
        .map(|(name, node)| in_gang(pod(name, 1, Some(node)), 2));
    let cluster = file(
        [node("a", "east", 4), node("b", "east", 2), budget, daemon, pod("large", 3, Some("a"))]
            .into_iter()
            .chain(members),
    );
    let mut plan = json_of(&["plan", "drain", "node/a", "-f", path(&cluster)]);
    assert!(plan["stuck"][0]["message"].take().as_str().unwrap().contains("needs 3"));
    let expected = json!({
        "moves": [{"namespace": "default", "name": "train-0", "from": "a", "to": "b", "cards": [], "hasController": false}],
        "stuck": [{"namespace": "default", "name": "large", "message": null}],
        "freedNodes": [],
        "gangs": [{"namespace": "default", "name": "train", "running": 2, "leaving": 1, "minimum": 2, "fallsBelowMinimum": true}],
        "budgets": [{"namespace": "default", "name": "train", "leaving": 1, "allowed": 0}],
    });
    assert_eq!(plan, expected);
    assert_eq!(json_of(&["plan", "repack", "-f", path(&cluster)])["moves"], json!([]));
}

#[test]
fn what_a_lost_node_would_have_had_goes_elsewhere_if_only_a_quota_is_the_limit() {
    let quota = json!({"apiVersion": "scheduling.sigs.k8s.io/v1alpha1", "kind": "ElasticQuota", "metadata": {"name": "default"}, "spec": {"max": {"nvidia.com/gpu": 4}}});
    let cluster = file([node("a", "east", 4), node("b", "west", 4), quota]);
    let fit = json_of(&["plan", "fit", path(&file([pod("one", 1, None)])), "-f", path(&cluster)]);
    assert_eq!([&fit["fits"], &fit["losses"][0]["fits"], &fit["losses"][1]["fits"]], [4; 3]);
}

#[test]
fn a_gang_that_could_not_start_again_is_stuck_whole() {
    let members = ["train-0", "train-1"].map(|name| in_gang(pod(name, 1, Some("a")), 2));
    let cluster = file([node("a", "east", 2), node("b", "east", 1)].into_iter().chain(members));
    let plan = json_of(&["plan", "drain", "a", "-f", path(&cluster)]);
    assert_eq!((&plan["moves"], plan["stuck"].as_array().unwrap().len()), (&json!([]), 2));
}
