//! The scheduler's side of an agent's node: no lock, and a Lease in place of the handshake.

use std::time::Instant;

use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::cluster::{A_WHILE, only_on};

const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(6);
const MARK: &str = "stowage.dev/agent";

#[test]
fn a_pod_that_never_starts_blocks_no_other() {
    let (plane, folder) = (ControlPlane::start(), tempfile::tempdir().unwrap());
    let (api, accounts) = (plane.api(), Accounts::create(&plane));
    api.create(made_up_node("n1"));
    let _agent = Agent::on_made_up_node("n1", &stowage(), &accounts.agent, |agent| {
        agent.arg("--inventory").arg(inventory(folder.path(), 8, 16_000))
    });
    let _scheduler = accounts.start_scheduler(&[]);

    for name in ["stuck", "deleted"] {
        await_bound(api, api.create(pod(name, Ask::slice(2000))).name());
    }
    api.try_delete(&pod_path("deleted"), 600).unwrap();
    api.create_all((0..40).map(|number| pod(&format!("p{number}"), Ask::slice(2000))));
    eventually("all are bound", || api.pods().iter().all(|pod| pod.node().is_some()));

    for pod in api.pods() {
        assert_eq!(Vendor::NVIDIA.record(&pod)[0][0].mib, 2000);
        assert_eq!(pod.annotation(Vendor::NVIDIA.to_allocate), None);
        assert_eq!(pod.annotation(BIND_PHASE), None);
    }
    let node = api.get(&node_path("n1"));
    assert_eq!(
        (node.annotation(NODE_LOCK), node.annotation(Vendor::NVIDIA.handshake)),
        (None, None)
    );
}

#[test]
fn liveness_depends_on_no_clock_but_the_schedulers_and_a_node_comes_back_unaided() {
    let (plane, folder) = (ControlPlane::start(), tempfile::tempdir().unwrap());
    let (api, accounts) = (plane.api(), Accounts::create(&plane));
    let ahead = made_up_node("ahead").cards(2, 16_000);
    let mark = json!({"version": 1, "resources": [Vendor::NVIDIA.count]}).to_string();
    api.create_all([made_up_node("west"), ahead.annotation(MARK, &mark)]);
    let start_agent = || {
        Agent::on_made_up_node("west", &stowage(), &accounts.agent, |agent| {
            agent.env("TZ", "MST7").args(["--lease-interval=500ms", "--inventory"]);
            agent.arg(inventory(folder.path(), 2, 16_000))
        })
    };
    // The other agent is played by hand, as its clock is ten minutes fast.
    let renew_in = |namespace: &str| {
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "ahead", "uid": "any"});
        let time = format!("{:.6}", Timestamp::now() + SignedDuration::from_mins(10));
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata":
                {"namespace": namespace, "name": "a", "labels": {MARK: ""}, "ownerReferences": [owner]},
            "spec": {"holderIdentity": "ahead", "renewTime": time},
        });
        let path = format!("{}/a", collection_path(&lease));
        api.try_patch(&path, &lease).or_else(|_| api.try_create(&lease)).unwrap();
    };
    let submit = |name: &str, node: &str| api.create(only_on(node, pod(name, Ask::slice(100))));
    let mut agent = start_agent();
    let mut scheduler = std::process::Command::new(stowage());
    scheduler.args(["scheduler", "--leader-elect=false", &format!("--agent-timeout={TIMEOUT:?}")]);
    scheduler.env("TZ", "CST-8").arg("--kubeconfig").arg(&accounts.scheduler);
    let _scheduler = Service::spawn(&mut scheduler).ready();

    // A pod that is too large is told whenever the state of its node changes.
    for node in ["west", "ahead"] {
        api.create(only_on(node, pod(node, Ask::slice(99_000))));
    }
    let says = |name, fact| api.pod(name).why_waiting().is_some_and(|it| it.contains(fact));
    eventually("a tenant's Lease is seen not to count", || {
        renew_in("default");
        says("ahead", "no agent's Lease in kube-system")
    });
    eventually("both nodes are open", || {
        renew_in("kube-system");
        says("west", "16,000") && says("ahead", "16,000")
    });
    let mut last_report = Instant::now();
    throughout(TIMEOUT + A_WHILE, "both nodes are open while they report", || {
        last_report = Instant::now();
        renew_in("kube-system");
        says("west", "16,000") && says("ahead", "16,000")
    });
    let kept = await_bound(api, submit("kept", "west").name());

    agent.kill();
    await_reason(api, "ahead", "has not reported for 6s");
    assert!(last_report.elapsed() >= TIMEOUT);
    await_reason(api, "west", "has not reported for 6s");
    for node in ["west", "ahead"] {
        await_reason(api, submit(&format!("late-{node}"), node).name(), "has not reported");
    }
    assert_eq!(Vendor::NVIDIA.record(&api.pod("kept")), Vendor::NVIDIA.record(&kept));

    renew_in("kube-system");
    await_bound(api, "late-ahead");
    let mut agent = start_agent();
    await_bound(api, "late-west");

    agent.terminate();
    assert!(agent.wait_for_exit().success());
    await_reason(api, "west", "agent has stopped");
}
