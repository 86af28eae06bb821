//! Claims beside packing, gangs, quotas and preemption.

use stowage_sim::State::*;

use super::*;

const DEVICES: &str = "gpu.deviceclass.resource.k8s.io/devices";
const MEMORY: &str = "gpu.deviceclass.resource.k8s.io/memory";

fn in_namespace(namespace: &str, manifests: Vec<Manifest>) -> Vec<Manifest> {
    manifests.into_iter().map(|own| own.namespace(namespace)).collect()
}

fn one() -> Manifest {
    template("one", [request("r", 1)])
}

#[test]
fn shares_are_packed_so_that_whole_devices_and_nodes_stay_free() {
    let small =
        vec![template("small", [share("10Gi")]), pod_of_template("small", "small").batch_of(5)];
    let nodes = ["a", "b"].map(|name| node_with(name, (0..2).map(shareable))).concat();
    let run =
        run_all([nodes, small, asking("pair", [request("r", 2)]), asking("rest", [share("30Gi")])]);
    assert_eq!(run.names(Waiting), "");
}

#[test]
fn a_gang_with_claims_starts_whole_inside_one_nvlink_domain() {
    const CLIQUE: &str = "nvidia.com/gpu.clique";
    let node = |name: &str| {
        [bare_node(name).label(CLIQUE, &name[..1]), slice_of(DRIVER, name, (0..2).map(gpu))]
    };
    let gang = |name: &str, members| {
        pod_of_template(name, "two")
            .gang(name, members)
            .annotate("stowage.dev/gather-required", CLIQUE)
            .times(members)
    };
    let nodes = ["a1", "b1", "b2", "c1"].map(node).concat();
    let run = run_all([
        nodes,
        vec![template("two", [request("r", 2)]), gang("first", 2), gang("second", 2)],
    ]);
    assert_eq!(
        (run.node("first-0"), run.node("first-1"), run.names(Waiting)),
        ("b1", "b2", "second-0 second-1".into())
    );
    run.assert_says("second-0", "can place only 1 of 2 members");
}

#[test]
fn a_shared_claim_keeps_its_pods_on_its_node_and_its_device_until_the_last_ends() {
    let pods = [
        pod_of_claim("short", "c").lasts("1m"),
        pod_of_claim("long", "c").lasts("2m"),
        pod_of_claim("large", "c").limit("cpu", 65),
    ];
    let others =
        vec![claim("c", [request("r", 1)]), one(), pod_of_template("next", "one").after("1s")];
    let run = run_all([node_with("n", [gpu(0)]), vec![bare_node("other")], pods.to_vec(), others]);
    assert_eq!((run.node("long"), run.allocation("long")), ("n", run.allocation("short")));
    assert_eq!(run.bound_at("next"), Some(120));
}

#[test]
fn a_claim_has_at_most_256_pods() {
    let node = bare_node("n").with("status/allocatable/pods", 300);
    let run = run_all([vec![
        node,
        slice_of(DRIVER, "n", [gpu(0)]),
        claim("c", [request("r", 1)]),
        pod_of_claim("p", "c").times(257),
    ]]);
    run.assert_says("p-256", "has 256 pods");
    assert_eq!(run.count("p", Running), 256);
}

#[test]
fn a_quota_caps_devices_and_capacities_whichever_way_it_names_them() {
    let rows = [
        (DEVICES, json!(2), 2),
        (MEMORY, json!("35Gi"), 3),
        ("nvidia.com/gpu", json!("750m"), 3),
        ("nvidia.com/gpumem", json!(20_480), 2),
    ];
    for (resource, cap, running) in rows {
        let pods = in_namespace(
            "a",
            vec![template("t", [share("10Gi")]), pod_of_template("p", "t").times(5)],
        );
        let run = run_all([
            node_with("n", (0..2).map(shareable)),
            vec![quota_of("a", json!({}), json!({resource: cap}))],
            pods,
        ]);
        assert_eq!(run.count("p", Running), running, "{resource}");
        run.assert_says("p-4", &format!("of {resource} and the pod asks for"));
    }
}

#[test]
fn another_class_or_a_request_for_all_is_no_way_round_a_cap_on_cards() {
    let all = json!({"name": "r", "exactly": {"deviceClassName": "any", "allocationMode": "All"}});
    let run = run_all([
        node_with("n", (0..4).map(gpu)),
        vec![class("any", "true"), quota("a", 0, 3)],
        in_namespace("a", asking("p", [all])),
    ]);
    run.assert_says("p", "the pod asks for 4, but its cap is 3");
}

#[test]
fn a_shared_claim_is_charged_once_also_when_its_first_pod_ends() {
    let pods = vec![
        claim("c", [request("r", 1)]),
        pod_of_claim("first", "c").lasts("1m"),
        pod_of_claim("p", "c").times(3),
        one(),
        pod_of_template("own", "one").after("2m"),
    ];
    let run = run_all([
        node_with("n", (0..2).map(gpu)),
        vec![quota_of("a", json!({}), json!({DEVICES: 1}))],
        in_namespace("a", pods),
    ]);
    assert_eq!((run.count("p", Running), run.used("a"), run.names(Waiting)), (3, 1, "own".into()));
}

#[test]
fn preemption_takes_the_fewest_pods_that_really_free_a_device() {
    let sharers = vec![claim("c", [request("r", 1)]), pod_of_claim("shared", "c").times(2), one()];
    let urgent = |name: &str| pod_of_template(name, "one").priority(9).after("1m");
    let cluster = |pods| run_all([node_with("n", (0..2).map(gpu)), sharers.clone(), pods]);
    let run = cluster(vec![pod_of_template("alone", "one"), urgent("u")]);
    assert_eq!((run.names(Evicted), run.devices("u")), ("alone".into(), "gpu-1".into()));
    let run = cluster(vec![pod_of_template("alone", "one").priority(10), urgent("u")]);
    assert_eq!(
        (run.names(Evicted), run.devices("u")),
        ("shared-0 shared-1".into(), "gpu-1".into())
    );
    let run = cluster(vec![
        pod_of_template("alone", "one").priority(10),
        pod_of_claim("keeper", "c").priority(10),
        urgent("u"),
    ]);
    assert_eq!((run.names(Evicted), run.names(Waiting)), (String::new(), "u".into()));
}

#[test]
fn a_guarantee_takes_back_a_claim_that_its_borrowers_share() {
    for resource in [DEVICES, "nvidia.com/gpu"] {
        let quotas =
            ["a", "b"].map(|name| quota_of(name, json!({resource: 1}), json!({resource: 2})));
        let borrowers = ["c", "d"]
            .map(|name| [claim(name, [request("r", 1)]), pod_of_claim(name, name).times(2)]);
        let owners =
            in_namespace("a", vec![one(), pod_of_template("owner", "one").after("1m").times(2)]);
        let run = run_all([
            node_with("n", (0..2).map(gpu)),
            quotas.to_vec(),
            in_namespace("b", borrowers.concat()),
            owners,
        ]);
        assert_eq!(
            (run.names(Evicted), run.count("owner", Running)),
            ("d-0 d-1".into(), 1),
            "{resource}"
        );
        let card = if resource == "nvidia.com/gpu" { 1000 } else { 1 };
        assert_eq!((run.used("a"), run.used("b")), (card, card));
    }
}

#[test]
fn an_extended_resource_or_an_annotation_is_no_way_round_a_cap_on_cards() {
    let standing_in = |name: &str, resource: &str| {
        class(name, "true").with("spec/extendedResourceName", resource)
    };
    let marked = one().with(
        "spec/metadata",
        json!({"annotations": {"resource.kubernetes.io/extended-resource-claim": "true"}}),
    );
    for cap in [json!({"nvidia.com/gpu": 2}), json!({"nvidia.com/gpumem": "80Gi"})] {
        let by_name =
            ["deviceclass.resource.kubernetes.io/gpu", "example.com/gpu", "nvidia.com/gpu"];
        for pod in by_name
            .map(|name| pod("p").limit(name, 1))
            .into_iter()
            .chain([pod_of_template("p", "one")])
        {
            let run = run_all([
                node_with("n", (0..4).map(gpu)),
                vec![
                    standing_in("other", "example.com/gpu"),
                    standing_in("same", "nvidia.com/gpu"),
                    quota_of("a", json!({}), cap.clone()),
                ],
                in_namespace("a", vec![marked.clone(), pod.clone().times(4)]),
            ]);
            assert_eq!(run.count("p", Running), 2, "{cap} {}: {}", pod.0, run.message("p-3"));
        }
    }
}

#[test]
fn a_victim_s_replacement_cannot_keep_its_claim_from_the_preemptor() {
    let low = pod_of_claim("low", "c").annotate("stowage.dev/stops-in", "30s");
    let run = run_all([
        node_with("n", [gpu(0)]),
        vec![
            claim("c", [request("r", 1)]),
            one(),
            low,
            pod_of_template("urgent", "one").priority(9).after("5s"),
            pod_of_claim("again", "c").after("6s"),
        ],
    ]);
    assert_eq!(
        (run.names(Evicted), run.bound_at("urgent"), run.names(Waiting)),
        ("low".into(), Some(35), "again".into())
    );
}

#[test]
fn pods_of_one_claim_evict_for_it_once() {
    let low = pod_of_template("low", "one").annotate("stowage.dev/stops-in", "30s").times(2);
    let urgent = pod_of_claim("urgent", "c").priority(9).after("5s").times(2);
    let run = run_all([
        node_with("n", (0..2).map(gpu)),
        vec![claim("c", [request("r", 1)]), one(), low, urgent],
    ]);
    assert_eq!((run.count("low", Evicted), run.count("urgent", Running)), (1, 2));
}

#[test]
fn a_guarantee_of_cards_holds_for_a_class_that_selects_by_the_driver_s_attributes() {
    let by_model = Manifest(request("r", 1)).with("exactly/deviceClassName", "a100").0;
    let run = run_all([
        node_with("n", [gpu(0)]),
        vec![class("a100", "A.productName == 'NVIDIA A100'"), quota("a", 1, 1), quota("b", 0, 1)],
        in_namespace("b", asking("borrower", [request("r", 1)])),
        in_namespace("a", vec![claim("c", [by_model]), pod_of_claim("owner", "c").after("1m")]),
    ]);
    assert_eq!(run.names(Running), "owner");
}
