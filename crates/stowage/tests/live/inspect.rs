//! `explain`, `top` and the console on a live cluster.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use stowage_lab::*;

use crate::cluster::*;

/// The exit status, standard output and standard error of `kubectl stowage`.
pub fn plugin(kubeconfig: &Path, arguments: &str) -> (i32, String, String) {
    let plugins = tempfile::tempdir().unwrap();
    symlink(stowage(), plugins.path().join("kubectl-stowage")).unwrap();
    let mut kubectl = Command::new(programs::folder().unwrap().join("kubectl"));
    kubectl.env("PATH", plugins.path()).env("KUBECONFIG", kubeconfig);
    let output = kubectl.arg("stowage").args(arguments.split(' ')).output().unwrap();
    let [out, said] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, said)
}

#[track_caller]
pub fn json_of(kubeconfig: &Path, arguments: &str) -> Value {
    let (status, out, said) = plugin(kubeconfig, &format!("{arguments} -o json"));
    assert_eq!(status, 0, "{said}");
    serde_json::from_str(&out).unwrap()
}

fn member(name: &str) -> PodBuilder {
    let pod = pod(name, Ask::slice(2500)).annotation("gang.scheduling.koordinator.sh/name", "pair");
    pod.annotation("gang.scheduling.koordinator.sh/min-available", "2")
}

#[test]
fn the_kubectl_plugin_sees_what_the_scheduler_does_and_only_reads() {
    let cluster = Cluster::with_cards(1, 16_000);
    let mut scheduler = cluster.scheduler();
    cluster.run(pod("first", Ask::slice(12_000)));
    let told = cluster.submit_waiting(pod("second", Ask::slice(6000)));
    scheduler.kill();
    cluster.api.create_all([member("pair-0"), member("pair-1")]);
    let proxy = cluster.proxy();
    let ask = |arguments: &str| json_of(proxy.kubeconfig(), arguments);

    let waiting = ask("explain second");
    assert_eq!((&waiting["message"], &waiting["condition"]), (&json!(told), &json!(told)));
    assert_eq!(waiting["remedies"][0]["pods"], json!(["default/first"]));
    assert_eq!(waiting["remedies"][1]["resources"], json!({"nvidia.com/gpumem": "4000"}));
    assert_eq!(ask("explain -n default first")["message"], "n1 is the only node that can take it");
    cluster.api.create(pod("as-advised", Ask::slice(4000)));
    assert_eq!(ask("explain pod/as-advised")["state"], "fits");
    assert_eq!(ask("top devices")["devices"][0]["memoryMiB"]["used"], 12_000);
    assert_mentions(ask("top gangs").text("/gangs/0/message"), &["can place only 1 of 2 members"]);

    cluster.api.create(of_scheduler("other", pod("foreign", Ask::slice(5000))));
    let (status, out, said) = plugin(proxy.kubeconfig(), "explain foreign");
    assert!(status == 0 && out.contains("fits with 4,000 MiB or less"), "{out}{said}");
    assert_mentions(&said, &["scheduler is other"]);
    assert_eq!(plugin(proxy.kubeconfig(), "explain absent").0, 1);
    assert_eq!(plugin(proxy.kubeconfig(), "explain first?watch=1").0, 2);
    assert_mentions(&plugin(proxy.kubeconfig(), "top --help").1, &["Usage: kubectl stowage top"]);
    assert_eq!(proxy.calls(|call| call.method != "GET").len(), 0);

    let _scheduler = cluster.scheduler();
    cluster.await_running("as-advised");
}

#[test]
fn a_user_with_few_rights_is_told_what_was_left_out() {
    let plane = ControlPlane::start();
    plane.api().create(node("n1").cards(1, 16_000));
    plane.api().create_namespace("team", json!({}));
    plane.api().create(pod("a", Ask::slice(1000)).namespace("team"));
    plane.kubectl(&["create", "serviceaccount", "viewer", "-n", "team"]);
    let viewer = plane.log_in("team", "viewer");
    let (status, _, said) = plugin(&viewer.kubeconfig, "top nodes");
    assert!(
        status == 1 && said.contains("cannot read nodes") && said.contains("forbidden"),
        "{said}"
    );

    plane.kubectl(&["create", "clusterrole", "look", "--verb=get,list", "--resource=nodes,pods"]);
    plane.kubectl(&[
        "create",
        "clusterrolebinding",
        "look",
        "--clusterrole=look",
        "--serviceaccount=team:viewer",
    ]);
    eventually("the role is in force", || viewer.api.try_get("/api/v1/nodes").is_ok());
    let mut config: Value =
        serde_saphyr::from_str(&fs::read_to_string(&viewer.kubeconfig).unwrap()).unwrap();
    let mut context = config["contexts"][0].clone();
    (context["name"], context["context"]["namespace"]) = (json!("at-work"), json!("team"));
    config["contexts"].as_array_mut().unwrap().push(context);
    fs::write(&viewer.kubeconfig, config.to_string()).unwrap();

    let (status, out, said) = plugin(&viewer.kubeconfig, "explain a --context at-work");
    assert!(status == 0 && out.contains("it fits on n1"), "{out}{said}");
    assert_mentions(&said, &["you may not list", "resourcequotas"]);
    assert_eq!(plugin(&viewer.kubeconfig, "explain a --context absent").0, 2);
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
    let flags = ["--leader-elect=false", "--console-listen=127.0.0.1:0"];
    let mut scheduler = Scheduler::spawn(&stowage(), &cluster.account.kubeconfig, &flags).ready();
    let log = scheduler.log();
    let console = log.split("the console at ").nth(1).unwrap().lines().next().unwrap();
    browser.open(&format!("{console}/waiting"));
    browser.await_text("main", "Nothing waits");
    browser.evaluate("document.querySelector('input').value = arguments[0]", "half typed");

    let markup = "<img src=x onerror=alert(1)>";
    cluster
        .api
        .create(pod("choosy", Ask::slice(1000)).annotation("nvidia.com/use-gputype", markup));
    browser.await_text(".reason", markup);
    assert_eq!(browser.texts("#tabs .warn"), ["1"]);
    assert_eq!(
        browser.evaluate("return document.querySelector(arguments[0]).value", "input"),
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
    scheduler.kill();
    browser.await_text("#offline", "No answer");
}
