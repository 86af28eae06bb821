//! `explain`, `top` and `plan` on a live cluster.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use stowage_lab::*;

use crate::batch::Crd;
use crate::cluster::*;
use crate::quota::{await_used, quota};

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

    let probe = tempfile::NamedTempFile::new().unwrap();
    fs::write(&probe, Value::from(pod("probe", Ask::slice(1000))).to_string()).unwrap();
    // A pod that waits and fits gets its place first.
    assert_eq!(ask(&format!("plan fit {}", probe.path().display()))["fits"], 0);
    assert_eq!(ask("plan drain n1")["stuck"][0]["name"], "first");
    assert_eq!(ask("plan repack")["moves"], json!([]));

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

#[test]
fn a_researcher_learns_of_their_own_pods_and_quota_and_of_nobody_else_s() {
    let cluster = Cluster::with_cards(2, 16_000);
    let (group, cards) = ("scheduling.sigs.k8s.io", Vendor::NVIDIA.count);
    let crd = Crd::ours(group, "elasticquotas");
    crd.install(&cluster);
    for (team, min) in [("team", 0), ("others", 2)] {
        cluster.api.create_namespace(team, json!({}));
        cluster.api.create(quota(group, team, cards, [min, 2]));
    }
    for command in [
        "create role look --verb=get,list --resource=pods,events,elasticquotas",
        "create rolebinding look --role=look --user=ana",
    ] {
        cluster.plane.kubectl(&Vec::from_iter(command.split(' ').chain(["-n", "team"])));
    }
    let _scheduler = cluster.scheduler();
    let ask = |arguments: &str| {
        let (_, out, said) =
            plugin(&cluster.plane.kubeconfig(), &format!("{arguments} -n team --as ana"));
        assert!(!out.contains("secret") && !said.contains("secret"), "{out}{said}");
        out
    };
    cluster.api.create(pod("borrower", Ask::cards(2)).namespace("team"));
    await_used(&cluster, &crd, "team", cards, "2");
    assert_eq!(
        Vec::from_iter(ask("top quotas").split_whitespace().skip(5)),
        ["team", cards, "2", "0", "2"]
    );

    cluster.api.create_all(
        ["secret-0", "secret-1", "secret-2"]
            .map(|name| pod(name, Ask::cards(1)).namespace("others")),
    );
    await_used(&cluster, &crd, "others", cards, "2");
    eventually("the eviction is explained", || ask("explain borrower").contains("evicted"));
    cluster.api.create(pod("next", Ask::cards(1)).namespace("team"));
    eventually("the pod has its place in the queue", || {
        ask("explain next").contains("waiting pod")
    });
    assert_mentions(
        &ask("explain next"),
        &["Why:", "it is behind 1 waiting pod", "with a guarantee of 0 and a cap of 2"],
    );
    assert_eq!(ask("top nodes"), "");
}
