//! Which devices a claim gets, and what a pod says that gets none.

use stowage_sim::State::*;

use super::*;

const ROOT: &str = "resource.kubernetes.io/pcieRoot";

#[test]
fn a_device_goes_to_one_claim_until_its_pod_ends() {
    let pods = vec![
        template("one", [request("gpu", 1)]),
        pod_of_template("p", "one").lasts("1m").times(3),
    ];
    let run = run_all([node_with("n", (0..2).map(gpu)), pods]);
    assert_eq!(["p-0", "p-1", "p-2"].map(|pod| run.bound_at(pod)), [0, 0, 60].map(Some));
    let expected = json!({
        "devices": {"results": [{"request": "gpu", "driver": DRIVER, "pool": "n", "device": "gpu-1"}]},
        "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}]},
    });
    assert_eq!((&*run.pod("p-1").claims[0].name, run.allocation("p-1")), ("p-1-gpu", &expected));
}

#[test]
fn a_waiting_pod_is_told_the_request_and_what_it_fails_on() {
    let with = |path: &str, value: Value| Manifest(request("r", 1)).with(path, value).0;
    let constrained = |count, key: &str| {
        claim("c", [request("r", count)]).with("spec/devices/constraints", json!([{key: ROOT}]))
    };
    let rows = [
        (
            claim("c", [request("r", 5)]),
            "claim gpu, request r: needs 5 devices; at most 4 of the 4 that match are free (1 node)",
        ),
        (
            claim("c", [where_("A.index > 7", request("r", 1))]),
            "no device passes the selector `device.attributes['gpu.nvidia.com'].index > 7`",
        ),
        (claim("c", [where_("A.nothing == 1", request("r", 1))]), "fails: no such key: nothing"),
        (claim("c", [where_("A.index ==", request("r", 1))]), "request r: selector 1 is not valid"),
        (claim("c", [share("41Gi")]), "no device can give 41Gi memory"),
        (
            claim("c", [request("r", 3), request("s", 2)]),
            "request s: the pod's other requests need the same devices",
        ),
        (
            constrained(3, "matchAttribute"),
            "too few free devices have the same resource.kubernetes.io/pcieRoot",
        ),
        (
            constrained(3, "distinctAttribute"),
            "too few free devices differ in resource.kubernetes.io/pcieRoot",
        ),
        (
            claim("c", [with("exactly/deviceClassName", "tpu".into())]),
            "names the DeviceClass tpu, which does not exist",
        ),
        (
            claim("c", [with("exactly/allocationMode", "Most".into())]),
            "does not support the allocationMode Most",
        ),
        (
            claim("c", [with("exactly/derivedAttributes", json!([{}]))]),
            "does not support derivedAttributes",
        ),
        (claim("other", []), "its ResourceClaim c does not exist"),
    ];
    for (claim, message) in rows {
        let bystander = vec![
            template("one", [request("gpu", 1)]),
            pod_of_template("later", "one").after("1s").lasts("1s"),
        ];
        let run = run_all([
            node_with("n", (0..4).map(gpu)),
            vec![claim, pod_of_claim("p", "c")],
            bystander,
        ]);
        run.assert_says("p", message);
        assert_eq!(run.names(Finished), "later");
    }
}

#[test]
fn a_constraint_holds_across_drivers_and_an_earlier_choice_is_taken_back_for_it() {
    let nic = json!({"name": "nic", "attributes": {ROOT: {"string": "root-1"}}});
    let requests =
        [request("gpu", 1), Manifest(request("nic", 1)).with("exactly/deviceClassName", "nic").0];
    let paired =
        claim("c", requests).with("spec/devices/constraints", json!([{"matchAttribute": ROOT}]));
    let others = vec![
        slice_of("dra.net", "n", [nic]),
        class("nic", "device.driver == 'dra.net'"),
        paired,
        pod_of_claim("p", "c"),
    ];
    assert_eq!(run_all([node_with("n", (0..4).map(gpu)), others]).devices("p"), "gpu-2 nic");
}

#[test]
fn the_earliest_alternative_wins_and_brings_only_its_own_config() {
    let alternative =
        |name: &str, count: u32| json!({"name": name, "deviceClassName": "gpu", "count": count});
    let config = |name: &str| json!({"requests": [format!("r/{name}")], "opaque": {"driver": DRIVER, "parameters": {"for": name}}});
    let requests =
        [json!({"name": "r", "firstAvailable": [alternative("two", 2), alternative("one", 1)]})];
    let template = template("t", requests)
        .with("spec/spec/devices/config", json!([config("two"), config("one")]));
    let class = gpu_class().with(
        "spec/config",
        json!([{"opaque": {"driver": DRIVER, "parameters": {"for": "class"}}}]),
    );
    let nodes = [node_with("small", [gpu(0)]), node_with("large", (0..2).map(gpu))];
    let run = run(nodes.concat().into_iter().chain([
        class,
        template,
        pod_of_template("p", "t").times(2),
    ]));
    assert_eq!(
        [run.results("p-0", "request"), run.results("p-1", "request")],
        ["r/two r/two", "r/one"]
    );
    let of_class = json!({"source": "FromClass", "requests": ["r/one"], "opaque": {"driver": DRIVER, "parameters": {"for": "class"}}});
    let of_claim = Manifest(config("one")).with("source", "FromClaim").0;
    assert_eq!(run.allocation("p-1")["devices"]["config"], json!([of_class, of_claim]));
}

#[test]
fn all_needs_every_device_free_unless_it_has_admin_access() {
    let all = || {
        Manifest(
            json!({"name": "r", "exactly": {"deviceClassName": "gpu", "allocationMode": "All"}}),
        )
    };
    let admin = || asking("admin", [all().with("exactly/adminAccess", true).0]);
    let parts = [
        asking("first", [request("r", 1)]),
        asking("all", [all().0]),
        admin(),
        asking("last", [request("r", 1)]),
    ];
    let run = run_all([node_with("n", (0..2).map(gpu)), parts.concat()]);
    assert_eq!((run.names(Waiting), run.devices("admin")), ("all".into(), "gpu-0 gpu-1".into()));
    let unlabelled =
        run_all([node_with("n", [gpu(0)]), admin(), vec![object("v1", "Namespace", "default")]]);
    unlabelled.assert_says("admin", "resource.kubernetes.io/admin-access=true");
}

#[test]
fn shares_are_rounded_up_by_the_policy_and_never_pass_the_capacity() {
    let policy =
        json!({"default": "8Gi", "validRange": {"min": "4Gi", "step": "4Gi", "max": "32Gi"}});
    let device = Manifest(shareable(0)).with("capacity/memory/requestPolicy", policy).0;
    let asks = [
        ("huge", share("33Gi")),
        ("odd", share("21Gi")),
        ("silent", request("gpu", 1)),
        ("late", share("9Gi")),
    ];
    let run = run_all(
        asks.map(|(name, ask)| asking(name, [ask])).into_iter().chain([node_with("n", [device])]),
    );
    let consumed =
        |pod| run.allocation(pod)["devices"]["results"][0]["consumedCapacity"]["memory"].clone();
    assert_eq!([consumed("odd"), consumed("silent")], ["24Gi", "8Gi"]);
    assert_ne!(run.results("odd", "shareID"), run.results("silent", "shareID"));
    run.assert_says("huge", "no device can give 33Gi memory");
    run.assert_says("late", "needs 12Gi memory; the most free on one device is 8Gi");
}

#[test]
fn partitions_never_overlap_and_leave_the_largest_gap_in_both_layouts() {
    let (devices, set) = partitions(0);
    let with_counters = |devices: Vec<Value>| {
        slice_of(DRIVER, "n", devices).with("spec/sharedCounters", json!([set]))
    };
    let apart = [
        slice_of(DRIVER, "n", devices.clone()),
        with_counters(Vec::new()).with("metadata/name", "counters"),
    ];
    let apart = apart.map(|slice| slice.with("spec/pool/resourceSliceCount", 2));
    for slices in [vec![with_counters(devices)], apart.to_vec()] {
        let ask = |name: &str, profile: &str| {
            asking(name, [where_(&format!("A.profile == '{profile}'"), request("r", 1))])
        };
        let asks =
            [ask("a", "1g.5gb"), ask("b", "3g.20gb"), ask("c", "2g.10gb"), ask("d", "2g.10gb")];
        let run = run_all([slices, vec![bare_node("n")], asks.concat()]);
        assert_eq!(
            ["a", "b", "c"].map(|pod| run.devices(pod)),
            ["gpu-0-mig-1g5gb-6", "gpu-0-mig-3g20gb-0", "gpu-0-mig-2g10gb-4"]
        );
        run.assert_says("d", "overlap others in use");
    }
}

#[test]
fn a_taint_of_the_driver_or_of_a_rule_needs_a_toleration() {
    let taint = json!({"key": "xid", "effect": "NoSchedule"});
    let rule = object(VERSION, "DeviceTaintRule", "r")
        .with("spec", json!({"deviceSelector": {"device": "gpu-1"}, "taint": taint}));
    let tolerations = json!([{"key": "xid", "operator": "Exists"}]);
    let tolerant = Manifest(request("r", 2)).with("exactly/tolerations", tolerations.clone()).0;
    let node = node_with("n", [Manifest(gpu(0)).with("taints", json!([taint])).0, gpu(1)]);
    let run = run_all([node.clone(), vec![rule.clone()], asking("plain", [request("r", 1)])]);
    run.assert_says("plain", "an untolerated taint (xid)");
    let run = run_all([node, vec![rule], asking("tolerant", [tolerant])]);
    assert_eq!(run.allocation("tolerant")["devices"]["results"][1]["tolerations"], tolerations);
}

#[test]
fn only_a_pool_s_newest_generation_counts_and_a_broken_pool_stops_only_its_own_claims() {
    let newer = slice_of(DRIVER, "n", [gpu(7)])
        .with("metadata/name", "newer")
        .with("spec/pool/generation", 2);
    let run = run_all([node_with("n", [gpu(0)]), vec![newer], asking("p", [request("r", 1)])]);
    assert_eq!(run.devices("p"), "gpu-7");
    let unsupported = Manifest(gpu(0)).with("nodeAllocatableResources", json!({"cpu": {}})).0;
    for (devices, message) in [
        (vec![gpu(0), gpu(0)], "two of its devices have one name"),
        (vec![unsupported], "have nodeAllocatableResources"),
    ] {
        let pods = vec![template("t", [request("r", 1)]), pod_of_template("p", "t").times(2)];
        let run = run_all([node_with("broken", devices), node_with("sound", [gpu(0)]), pods]);
        assert_eq!(run.node("p-0"), "sound");
        run.assert_says("p-1", message);
    }
}

#[test]
fn a_device_that_spans_nodes_is_given_out_once_and_only_on_those_nodes() {
    let nodes = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["1"]}]}]});
    let slice = slice_of(DRIVER, "rack", [gpu(0)])
        .with("spec/nodeName", Value::Null)
        .with("spec/nodeSelector", nodes.clone());
    let cluster = vec![
        bare_node("far"),
        bare_node("a").label("rack", "1"),
        bare_node("b").label("rack", "1"),
        slice,
    ];
    let run = run_all([
        cluster,
        vec![template("t", [request("r", 1)]), pod_of_template("p", "t").lasts("1m").times(2)],
    ]);
    assert_eq!((run.node("p-0"), run.bound_at("p-1")), ("a", Some(60)));
    assert_eq!(run.allocation("p-0")["nodeSelector"], nodes);
}

#[test]
fn what_another_scheduler_has_allocated_is_taken_even_without_a_pod() {
    let result = json!({"request": "r", "driver": DRIVER, "pool": "n", "device": "gpu-0"});
    let theirs = claim("theirs", [request("r", 1)])
        .with("status/allocation/devices/results", json!([result]));
    let run = run_all([
        node_with("n", (0..2).map(gpu)),
        vec![theirs],
        asking("a", [request("r", 1)]),
        asking("b", [request("r", 1)]),
    ]);
    assert_eq!((run.devices("a"), run.names(Waiting)), ("gpu-1".into(), "b".into()));
}

#[test]
fn a_search_that_explodes_is_given_up() {
    let device =
        |index: usize| Manifest(gpu(index)).with("attributes/model", json!({"int": index})).0;
    let requests = (0..32).map(|number| {
        where_(&format!("A.index < 31 && A.index != {number}"), request(&format!("r{number}"), 1))
    });
    let nodes = (0..50).flat_map(|number| node_with(&format!("n{number}"), (0..40).map(device)));
    let run =
        run_all([nodes.collect(), asking("greedy", requests), asking("plain", [request("r", 1)])]);
    run.assert_says("greedy", "was given up");
    assert_eq!(run.names(Running), "plain");
}

#[test]
fn an_extended_resource_becomes_a_claim_where_no_plugin_offers_it() {
    let class = gpu_class().with("spec/extendedResourceName", "nvidia.com/gpu");
    let counted = bare_node("plugin").with("status/allocatable", json!({"nvidia.com/gpu": 1}));
    let container = |name: &str, count: u32| json!({"name": name, "resources": {"limits": {"nvidia.com/gpu": count}}});
    let two = pod("two")
        .with("spec/containers", json!([container("a", 1), container("b", 1)]))
        .with("spec/initContainers", json!([container("i", 1)]));
    let implicit = pod("implicit").limit("deviceclass.resource.kubernetes.io/gpu", 1);
    let pods = [two, implicit, whole("one", 1), whole("more", 1)];
    let run =
        run(node_with("dra", (0..3).map(gpu)).into_iter().chain([class, counted]).chain(pods));
    assert_eq!(run.results("two", "request"), "container-1-request-0 container-2-request-0");
    assert_eq!(
        (run.devices("implicit"), run.node("one"), run.pod("one").claims.len()),
        ("gpu-2".into(), "plugin", 0)
    );
    assert_eq!(run.names(Waiting), "more");
}

#[test]
fn a_card_that_a_plugin_and_a_driver_both_offer_is_given_once() {
    let (claims, slices) = (|| pod_of_template("claim", "t"), || slice("slice", 30_000));
    let counted = bare_node("n").with("status/allocatable", json!({"nvidia.com/gpu": 2}));
    let both = |node: &Manifest, pods: Vec<Manifest>| {
        run_all([
            vec![
                node.clone(),
                slice_of(DRIVER, "n", (0..2).map(gpu)),
                template("t", [request("r", 1)]),
            ],
            pods,
        ])
    };
    let listed = node("n", &[40_000; 2]);
    let run = both(&listed, vec![claims(), slices().times(2)]);
    assert_eq!(
        (run.devices("claim"), &run.record("slice-0")[..2], run.names(Waiting)),
        ("gpu-0".into(), "g1", "slice-1".into())
    );
    let run = both(&listed, vec![slices(), claims().times(2)]);
    assert_ne!(run.record("slice")[1..2], run.devices("claim-0")[4..]);
    assert_eq!(run.names(Waiting), "claim-1");
    both(&counted, vec![claims(), whole("whole", 1)])
        .assert_says("whole", "in use through ResourceClaims");
    both(&counted, vec![whole("whole", 1), claims()])
        .assert_says("claim", "in use through a device plugin");
}

#[test]
fn a_plugin_s_card_is_not_given_out_while_a_claim_holds_it_through_a_pool_of_several_nodes() {
    let in_pool = |node: &str, card| {
        slice_of(DRIVER, node, [gpu(card)])
            .with("spec/pool/name", "rack")
            .with("spec/pool/resourceSliceCount", 2)
    };
    let run = run_all([
        vec![node("n", &[40_000]), in_pool("n", 0), in_pool("far", 1)],
        asking("claim", [request("r", 1)]),
        vec![whole("plugin", 1).after("1s")],
    ]);
    assert_eq!(run.names(Waiting), "plugin");
}

#[test]
fn many_equal_requests_find_the_one_card_that_holds_them_all() {
    let (devices, sets): (Vec<_>, Vec<_>) = (0..4).map(partitions).unzip();
    let slice = slice_of(DRIVER, "n", devices.concat()).with("spec/sharedCounters", sets);
    let small = |name: String, rest: &str| {
        where_(&format!("A.profile == '1g.5gb' {rest}"), request(&name, 1))
    };
    let earlier = (0..3).flat_map(|card| {
        asking(&format!("on-{card}"), [small("r".into(), &format!("&& A.parentUUID == 'g{card}'"))])
    });
    let seven = claim("c", (0..7).map(|number| small(format!("r{number}"), "")))
        .with("spec/devices/constraints", json!([{"matchAttribute": "gpu.nvidia.com/parentUUID"}]));
    let run = run_all([
        earlier.collect(),
        vec![bare_node("n"), slice, seven, pod_of_claim("p", "c").after("1s")],
    ]);
    assert!(run.devices("p").split(' ').all(|own| own.starts_with("gpu-3-")));
}

#[test]
fn a_request_for_any_devices_leaves_those_that_a_later_one_needs() {
    let both = claim("c", [request("any", 8), where_("A.index < 4", request("first", 4))])
        .with("spec/devices/constraints", json!([{"distinctAttribute": "gpu.nvidia.com/uuid"}]));
    let run = run_all([node_with("n", (0..16).map(gpu)), vec![both, pod_of_claim("p", "c")]]);
    assert!(run.devices("p").ends_with("gpu-0 gpu-1 gpu-2 gpu-3"));
}

#[test]
fn a_pod_with_too_many_requests_is_told_the_limit() {
    let entries = Vec::from_iter(
        (0..5)
            .map(|number| json!({"name": format!("c{number}"), "resourceClaimTemplateName": "t"})),
    );
    let many = template("t", (0..32).map(|number| request(&format!("r{number}"), 1)));
    let run = run_all([
        node_with("n", [gpu(0)]),
        vec![many, pod("p").with("spec/resourceClaims", entries)],
    ]);
    run.assert_says("p", "past the limit of 128 requests");
}
