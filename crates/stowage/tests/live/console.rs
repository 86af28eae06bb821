//! The console of a live scheduler, in Chromium.

use serde_json::{Value, json};
use stowage_lab::*;

use crate::cluster::*;

const ANY_PORT: &str = "--console-listen=127.0.0.1:0";

fn console_of(scheduler: &Scheduler) -> String {
    scheduler.log().split("the console at ").nth(1).unwrap().lines().next().unwrap().to_owned()
}

/// Plays the agent of `n1`.
fn report_use(cluster: &Cluster, pod: &Value, mib: u32) {
    let mark = json!({"version": 1, "resources": [Vendor::NVIDIA.count]}).to_string();
    cluster.api.annotate(&node_path("n1"), "stowage.dev/agent", Some(&mark));
    let (uid, card) = (pod.text("/metadata/uid"), &cards_of(pod)[0]);
    let slice = json!({"pod": uid, "container": 0, "card": card, "memory": mib, "cores": 7});
    cluster.api.create(json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {
            "namespace": "kube-system", "name": "agent", "labels": {"stowage.dev/agent": ""},
            "annotations": {"stowage.dev/usage": json!({"version": 1, "slices": [slice]}).to_string()},
            "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "n1", "uid": "any"}],
        },
        "spec": {"holderIdentity": "n1"},
    }));
}

#[test]
fn an_open_page_follows_the_cluster() {
    let Some(browser) = Browser::start() else {
        return stowage_skip::skip("chromium or chromedriver");
    };
    let cluster = Cluster::with_cards(1, 16_000);
    let flags = ["--leader-elect=false", ANY_PORT];
    let mut scheduler = Scheduler::spawn(&stowage(), &cluster.account.kubeconfig, &flags).ready();
    let console = console_of(&scheduler);
    browser.open(&format!("{console}/waiting"));
    browser.await_text("main", "Nothing waits");
    browser.evaluate("document.querySelector('.filter input').value = arguments[0]", "half typed");

    let markup = "<img src=x onerror=alert(1)>";
    cluster
        .api
        .create(pod("choosy", Ask::slice(1000)).annotation("nvidia.com/use-gputype", markup));
    browser.await_text(".reason", markup);
    assert_eq!(browser.texts("#tabs .warn"), ["1"]);
    assert_eq!(
        browser.evaluate("return document.querySelector(arguments[0]).value", ".filter input"),
        "half typed"
    );
    browser.click(".button");
    browser.await_text(".remedies", "fits on n1 without its choice of card models");

    browser.click(".brand");
    browser.await_text(".tile", "n1");
    let quarter = cluster.run(pod("quarter", Ask::slice(4000)));
    browser.await_text(".tile", "25%");
    browser.click(".tile");
    report_use(&cluster, &quarter, 1234);
    browser.await_text(".tenant", "uses 1,234 MiB, 7% of 4,000 MiB");
    assert_eq!((browser.texts("#status"), browser.complaints()), (vec!["Live".to_owned()], vec![]));

    let _controller = cluster.plane.controller_manager(&["node-lifecycle-controller"]);
    let lost = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    cluster.api.patch(&format!("{}/status", node_path("n1")), lost);
    browser.await_text(".badge.bad", "unreachable");
    browser
        .evaluate("getSelection().selectAllChildren(document.querySelector(arguments[0]))", "h1");
    scheduler.kill();
    browser.await_text("#offline", "No answer from the scheduler. What you see is");
    assert_eq!(browser.texts("#status"), [""; 0]);
}

#[test]
fn pods_that_queue_for_a_lock_do_not_run_and_a_standby_says_what_it_does_not_know() {
    let Some(browser) = Browser::start() else {
        return stowage_skip::skip("chromium or chromedriver");
    };
    let cluster = Cluster::with_cards(1, 16_000);
    let leader = Scheduler::spawn(&stowage(), &cluster.account.kubeconfig, &[ANY_PORT]).ready();
    cluster.await_leader(None);
    cluster.kubelet.pause();
    let member = |at| {
        pod(&format!("train-{at}"), Ask::slice(1000))
            .annotation("gang.scheduling.koordinator.sh/name", "train")
            .annotation("gang.scheduling.koordinator.sh/min-available", "4")
    };
    cluster.api.create_all((0..4).map(member));
    browser.open(&format!("{}/gang?namespace=default&name=train", console_of(&leader)));
    browser.await_text(".tags", "1 running3 waiting");
    browser.await_text(".reason", "waiting for the node's lock");
    browser.await_text("#tabs .warn", "3");
    cluster.kubelet.resume();
    browser.await_text(".tags", "4 running0 waiting");
    assert_eq!(browser.texts(".pods .badge"), ["running"; 4]);

    // Each has another size, and so a row of its own. Those that come later go first.
    let large = |at: u64| pod(&format!("large-{at}"), Ask::slice(13_000 + at));
    cluster.api.create_all((0..30).map(large));
    browser.open(&format!("{}/waiting", console_of(&leader)));
    browser.await_text("h2", "30 pods");
    let place = "const row = document.activeElement; return [row.href, Math.round(row.getBoundingClientRect().top)]";
    browser.evaluate("document.querySelectorAll(arguments[0])[20].focus()", ".button");
    let before = browser.evaluate(place, "");
    cluster.add_high_priority();
    cluster.api.create_all((5000..5005).map(|at| high_priority(large(at))));
    browser.await_text("h2", "35 pods");
    assert_eq!(browser.evaluate(place, ""), before);

    let proxy = cluster.proxy();
    let standby = Scheduler::spawn(&stowage(), proxy.kubeconfig(), &[ANY_PORT]).ready();
    browser.open(&format!("{}/waiting", console_of(&standby)));
    browser.await_text(".notice", "kubectl port-forward pod/");
    proxy.add(Rule::new(Fault::DropRequest, |_| true));
    proxy.cut_watches(|_| true);
    browser.await_text("#contact", "Not live: this replica cannot watch the cluster");
    proxy.lift_all();
    browser.await_text("#status", "Live, standby");
}
