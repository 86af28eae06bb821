//! The lab's instruments must see the faults that they are there to catch. Here the test plays
//! the scheduler, once well and then badly.

use http::Method;
use serde_json::{Value, json};
use stowage_lab::*;

/// Locks the node for a pod of one 6,000 MiB slice, and binds it with the given record.
fn bind(api: &Api, node: &str, name: &str, card: &str, mib: u64) {
    api.create(pod(name, Ask::slice(6000)));
    api.annotate(
        &node_path(node),
        NODE_LOCK,
        Some(&format!("2026-01-01T00:00:00Z,default,{name}")),
    );
    let record = format!("{card},NVIDIA,{mib},0:;");
    let binding = json!({
        "metadata": {"name": name, "annotations": {
            Vendor::NVIDIA.allocated: record,
            Vendor::NVIDIA.to_allocate: record,
            BIND_PHASE: "allocating",
        }},
        "target": {"name": node},
    });
    api.call(Method::POST, &format!("{}/binding", pod_path(name)), &binding).expect("a bind");
}

fn wait_until_admitted(api: &Api, name: &str) {
    eventually("the pod is admitted", || api.pod(name).phase() != "Pending");
}

fn mentions(findings: &[String], text: &str) -> bool {
    findings.iter().any(|finding| finding.contains(text))
}

#[test]
fn kubelet_and_auditor_pass_good_binds_and_catch_bad_ones() {
    let mut plane = ControlPlane::start();
    let api = plane.api().clone();
    api.create_all(["a", "b"].map(|name| node(name).cards(2, 10_000)));
    let kubelet = Kubelet::start(&api, KubeletOptions::default());
    let auditor = Auditor::start(&api);

    bind(&api, "a", "good", "GPU-0", 6000);
    wait_until_admitted(&api, "good");
    let shares = vec![Share { card: "GPU-0".into(), mib: 6000, cores: 0 }];
    assert_eq!(
        kubelet.grants(),
        [Grant { pod: "good".into(), container: "main-0".into(), shares }]
    );
    assert_eq!(api.pod("good").annotation(BIND_PHASE), Some("success"));
    assert_eq!(api.get(&node_path("a")).annotation(NODE_LOCK), None);
    assert_eq!((kubelet.faults(), auditor.violations()), (vec![], vec![]));

    plane.restart_api_server();

    bind(&api, "a", "too-many", "GPU-0", 6000);
    wait_until_admitted(&api, "too-many");
    assert!(mentions(&auditor.violations(), "12000 of 10000"));
    api.try_delete(&pod_path("too-many"), 30).unwrap();
    eventually("the deletion is finished", || api.find(&pod_path("too-many")).is_none());

    bind(&api, "a", "understated", "GPU-1", 1);
    assert!(mentions(&auditor.violations(), "understated was bound to a: main-0 asks for"));

    kubelet.pause();
    bind(&api, "b", "first", "GPU-0", 6000);
    bind(&api, "b", "second", "GPU-1", 6000);
    eventually("the overlap is seen", || mentions(&kubelet.faults(), "both in flight on b"));
    kubelet.resume();
    wait_until_admitted(&api, "first");
    eventually("the first pod is harmed", || {
        let faults = kubelet.faults();
        mentions(&faults, "first failed admission") || mentions(&faults, "differs from its record")
    });
}

#[test]
fn proxy_spoils_requests_as_its_rules_say() {
    let plane = ControlPlane::start();
    let proxy = Proxy::start(plane.api(), 0);
    let client = proxy.client();
    let create = |name: &str, fault| {
        proxy.add(Rule::new(fault, Call::is_write).times(1));
        client.try_create(&Value::from(node(name))).unwrap_err().code
    };
    let exists = |name| plane.api().find(&node_path(name)).is_some();

    assert_eq!((create("refused", Fault::Refuse(429)), exists("refused")), (Some(429), false));
    assert_eq!((create("lost", Fault::DropRequest), exists("lost")), (None, false));
    assert_eq!((create("unheard", Fault::DropReply), exists("unheard")), (None, true));
    let gate = Gate::default();
    assert_eq!((create("late", Fault::DropAndHold(gate.clone())), exists("late")), (None, false));
    gate.open();
    eventually("the held request lands", || exists("late"));
    assert_eq!(proxy.calls(Call::is_write).len(), 4);

    let _watch = Watch::start(&client, "/api/v1/nodes", |_| {});
    proxy.add(Rule::new(Fault::Expire, Call::is_watch).times(1));
    eventually("an expired watch leads to a second list", || {
        proxy.cut_watches(|call| call.follows("nodes"));
        proxy.calls(|call| call.lists("nodes")).len() == 2
    });
    eventually("a watch is open", || proxy.cut_watches(Call::is_watch) == 1);
    eventually("a cut watch is opened again", || proxy.cut_watches(Call::is_watch) == 1);
}
