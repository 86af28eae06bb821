//! A tenant with the `edit` role, and an agent on a broken node, against the chart's defaults.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use stowage_lab::*;

use super::{CHART, NAMESPACE, admit, asking_for, has_helm, run, start};
use crate::batch::SIGS;
use crate::cluster::*;
use crate::quota::quota;

/// Installs the chart, and makes the default account of the default namespace a tenant.
fn install(plane: &ControlPlane) -> (Release<'_>, Account) {
    let mut release = Release::new(plane, Path::new(CHART), NAMESPACE);
    release.apply(json!({})).unwrap();
    let _aggregator = plane.controller_manager(&["clusterrole-aggregation-controller"]);
    plane.kubectl(&[
        "create",
        "rolebinding",
        "edit",
        "--clusterrole=edit",
        "--serviceaccount=default:default",
    ]);
    let tenant = plane.log_in("default", "default");
    eventually("the tenant may read its pods and quotas", || {
        let quotas = format!("/apis/{SIGS}/v1alpha1/namespaces/default/elasticquotas");
        [&*quotas, "/api/v1/namespaces/default/pods"]
            .iter()
            .all(|it| tenant.api.try_get(it).is_ok())
    });
    (release, tenant)
}

fn with_env(pod: PodBuilder, name: &str, value: &str) -> Value {
    let mut pod = Value::from(pod);
    pod["spec"]["containers"][0]["env"] = json!([{"name": name, "value": value}]);
    pod
}

fn refusal(api: &Api, path: &str, patch: Value) -> String {
    api.try_patch(&format!("{path}?dryRun=All"), &patch)
        .err()
        .map(|it| it.message)
        .unwrap_or_default()
}

#[test]
fn no_pod_gets_a_device_behind_the_scheduler_s_back() {
    if !has_helm() {
        return;
    }
    let plane = ControlPlane::start();
    let (release, tenant) = install(&plane);
    let (api, card) = (&tenant.api, || asking_for("p", "nvidia.com/gpu", 1));
    let all_cards = || with_env(asking_for("p", "cpu", 1), "NVIDIA_VISIBLE_DEVICES", "all");
    eventually("the policy holds while the webhook is down", || {
        admit(api, all_cards()).is_err_and(|cause| cause.contains("may only be none or void"))
    });

    let _webhook = start(&release, "webhook");
    let opting_out = || card().label("hami.io/webhook", "ignore");
    eventually("no label opts out", || {
        admit(api, opting_out()).is_ok_and(|pod| pod["spec"]["schedulerName"] == "stowage")
    });
    assert_eq!(
        admit(api, all_cards()).unwrap()["spec"]["containers"][0]["env"][0]["value"],
        "none"
    );
    let forged = |pod: PodBuilder| {
        bound_to("n1", pod.annotation(Vendor::NVIDIA.allocated, "GPU-0,NVIDIA,1,0:;"))
    };
    for (pod, cause) in [
        (of_scheduler("nobody", card()), "must have schedulerName stowage"),
        (forged(of_scheduler("nobody", card())), "cannot set nodeName"),
        (forged(opting_out()), "node assigned"),
        (forged(card()).annotation("kubernetes.io/config.mirror", "x"), "only a kubelet"),
    ] {
        assert_mentions(&admit(api, pod).unwrap_err(), &[cause]);
    }
    let own_quota = quota(SIGS, "default", "cpu", [9, 9]);
    assert_eq!(api.try_create(&own_quota).unwrap_err().code, Some(403));
}

#[test]
fn a_borrower_can_neither_keep_its_cards_nor_learn_who_takes_them() {
    if !has_helm() {
        return;
    }
    let plane = ControlPlane::start();
    let (api, (release, tenant)) = (plane.api(), install(&plane));
    api.create(node("n1").cards(2, 16_000));
    api.create_namespace("b", json!({}));
    api.create(quota(SIGS, "b", Vendor::NVIDIA.count, [2, 2]));
    let _kubelet = Kubelet::start(api, KubeletOptions::default());
    let _components = ["scheduler", "webhook"].map(|component| start(&release, component));
    let a_year = json!({"terminationGracePeriodSeconds": 31_536_000});
    for name in ["running", "leaving"] {
        run(&tenant.api, asking_for(name, "nvidia.com/gpu", 1).slow_to_stop().spec(a_year.clone()));
    }
    tenant.api.try_delete(&pod_path("leaving"), 31_536_000).unwrap();
    for (key, value) in [("preemptible", "false"), ("name", "b")] {
        let labels = json!({format!("quota.scheduling.koordinator.sh/{key}"): value});
        let refusal =
            refusal(&tenant.api, &pod_path("running"), json!({"metadata": {"labels": labels}}));
        assert_mentions(&refusal, &["cannot be changed"]);
    }

    api.create(asking_for("secret", "nvidia.com/gpu", 2).namespace("b"));
    for name in ["running", "leaving"] {
        eventually("the grace period is cut short", || {
            api.pod(name)["metadata"]["deletionGracePeriodSeconds"]
                .as_u64()
                .is_some_and(|it| it <= 300)
        });
        let message = api.pod(name).condition("DisruptionTarget").unwrap()["message"].clone();
        assert_eq!(
            message,
            "preempted by a pod of namespace b, whose quota takes back what it lent"
        );
    }
    tenant.api.create(asking_for("next", "nvidia.com/gpu", 1));
    eventually("the next pod is told why it waits", || api.pod("next").why_waiting().is_some());
    let mut explain = Command::new(stowage());
    let explained =
        explain.args(["explain", "next", "--kubeconfig"]).arg(&tenant.kubeconfig).output();
    let explained = String::from_utf8(explained.unwrap().stdout).unwrap();
    assert!(
        explained.contains("needs 1 whole card") && !explained.contains("secret"),
        "{explained}"
    );
}

#[test]
fn pods_without_devices_keep_to_their_quota_and_overcommit_no_node() {
    if !has_helm() {
        return;
    }
    let plane = ControlPlane::start();
    let (api, (release, tenant)) = (plane.api(), install(&plane));
    api.create(node("n1").offers("cpu", "8"));
    api.create_namespace("capped", json!({}));
    api.create(quota(SIGS, "capped", "cpu", [0, 2]));
    let _other = plane.kube_scheduler(json!({}));
    let _components = ["scheduler", "webhook"].map(|component| start(&release, component));
    eventually("the webhook takes such pods", || {
        admit(api, asking_for("p", "cpu", 1))
            .is_ok_and(|pod| pod["spec"]["schedulerName"] == "stowage")
    });

    api.create(asking_for("hog", "cpu", 4).namespace("capped"));
    eventually("the pod waits at its cap", || {
        let hog = api.get("/api/v1/namespaces/capped/pods/hog");
        hog.why_waiting().is_some_and(|why| why.contains("its cap is 2"))
    });
    tenant.api.create_all((0..20).map(|number| match number % 2 {
        0 => asking_for(&format!("p{number}"), "cpu", 1),
        _ => pod(&format!("p{number}"), Ask::cpus(1)),
    }));
    eventually("every pod is decided", || counts(&api.pods()).1 >= 13);
    assert_eq!(api.pods().iter().filter(|pod| pod.node().is_some()).count(), 8);
}

#[test]
fn an_agent_changes_only_its_own_node_and_a_plugin_works_from_any_namespace() {
    if !has_helm() {
        return;
    }
    let plane = ControlPlane::start();
    let (api, (release, _)) = (plane.api(), install(&plane));
    api.create_all([node("own"), node("other")]);
    let mut agent = release.pod("agent");
    agent["spec"]["nodeName"] = "own".into();
    api.create(agent);
    let lease = |name: &str, node: &str| {
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": "any"});
        let metadata = json!({"namespace": NAMESPACE, "name": name, "ownerReferences": [owner]});
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata})
    };
    let leases = collection_path(&lease("", ""));
    api.create_all([lease("stowage", "own"), lease("stowage-agent-other", "other")]);

    let agent = plane.log_in_from(NAMESPACE, "stowage-agent", Some("stowage-agent")).api;
    let note = json!({"metadata": {"annotations": {"a": "b"}}});
    eventually("the policy is in force", || {
        refusal(&agent, &node_path("other"), note.clone()).contains("only its own node")
    });
    assert_eq!(refusal(&agent, &node_path("own"), note.clone()), "");
    for change in
        [json!({"spec": {"unschedulable": true}}), json!({"metadata": {"labels": {"a": "b"}}})]
    {
        assert_mentions(&refusal(&agent, &node_path("own"), change), &["only the annotations"]);
    }
    let status = |node: &str, status: Value| {
        refusal(&agent, &format!("{}/status", node_path(node)), json!({"status": status}))
    };
    let totals = json!({"capacity": {"nvidia.com/gpumem": "16000"}});
    assert_eq!(status("own", totals.clone()), "");
    assert_mentions(&status("other", totals), &["only its own node"]);
    for change in [
        json!({"allocatable": {"cpu": "999"}}),
        json!({"conditions": [{"type": "Ready", "status": "False"}]}),
    ] {
        assert_mentions(&status("own", change), &["only extended resources"]);
    }
    for name in ["stowage", "stowage-agent-other"] {
        assert_mentions(
            &refusal(&agent, &format!("{leases}/{name}"), note.clone()),
            &["own Lease"],
        );
    }
    assert!(agent.try_create(&lease("stowage-agent-own", "other")).is_err());
    agent.create(lease("stowage-agent-own", "own"));
    assert_eq!(refusal(&agent, &format!("{leases}/stowage-agent-own"), note), "");

    api.create_namespace("vendor", json!({}));
    plane.kubectl(&[
        "create",
        "clusterrole",
        "plugin",
        "--verb=get,patch",
        "--resource=nodes,pods",
    ]);
    plane.kubectl(&[
        "create",
        "clusterrolebinding",
        "plugin",
        "--clusterrole=plugin",
        "--serviceaccount=vendor:default",
    ]);
    api.create(bound_to("own", pod("p", Ask::nothing())));
    let (plugin, served) = (plane.log_in("vendor", "default"), json!({BIND_PHASE: "success"}));
    eventually("the plugin may finish an allocation", || {
        refusal(&plugin.api, &pod_path("p"), json!({"metadata": {"annotations": served}}))
            .is_empty()
    });
}
