//! The chart, installed by the real Helm. Its pods run as processes, each as the chart describes it.

mod agent;
mod containers;
mod rendering;
mod tenants;

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::{Value, json};
use stowage_api::config::Config;
use stowage_api::file::Source;
use stowage_api::profile;
use stowage_lab::*;
use stowage_skip::skip;

use crate::cluster::*;

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/stowage");
/// Not `kube-system`, whose accounts may edit records anyway.
pub const NAMESPACE: &str = "gpu-system";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/gpu-system/leases/stowage";
const WEBHOOKS: &str =
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/stowage";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// As saved on Windows.
const CONFIG: &str =
    "\u{feff}nvidia:\r\n  resourceMemoryName: corp.example/vram\r\n  overwriteEnv: true\r\n";
const PROFILE: &str = "
name: acme
word: ACME
resources: {count: 'acme.example/{word}-card', memory: acme.example/memory}
inventory: {annotation: acme.example/cards}
record: {allocated: acme.example/given}
";

pub fn has_helm() -> bool {
    let is_there = programs::helm().unwrap().exists();
    if !is_there {
        skip("helm");
    }
    is_there
}

pub fn start(release: &Release, component: &str) -> Component {
    release.start(Path::new(&stowage()), component)
}

/// As its owner writes it: with no scheduler's name.
pub fn asking_for(name: &str, resource: &str, amount: u64) -> PodBuilder {
    of_scheduler("default-scheduler", pod(name, Ask::nothing().and(resource, amount)))
}

/// What admission would make of a pod, or why it refuses it.
pub fn admit(api: &Api, pod: impl Into<Value>) -> Result<Value, String> {
    let pod = pod.into();
    let path = format!("{}?dryRun=All", collection_path(&pod));
    api.call(Method::POST, &path, &pod).map_err(|refusal| refusal.message)
}

/// Creates a pod once the webhook takes such pods, and waits until it runs.
#[track_caller]
pub fn run(api: &Api, pod: PodBuilder) -> Value {
    eventually("the webhook takes the pod", || {
        admit(api, pod.clone()).is_ok_and(|pod| pod["spec"]["schedulerName"] == "stowage")
    });
    let name = api.create(pod).name().to_owned();
    eventually("the pod runs", || api.pod(&name).phase() == "Running");
    api.pod(&name)
}

fn is_held_up(api: &Api, pod: PodBuilder) -> bool {
    admit(api, pod).is_err_and(|cause| cause.contains("failed calling webhook"))
}

fn may_annotate(account: &Account, pod: &str, key: &str) -> bool {
    let patch = json!({"metadata": {"annotations": {key: "edited"}}});
    let outcome = account.api.try_patch(&format!("{}/status?dryRun=All", pod_path(pod)), &patch);
    outcome.inspect_err(|it| assert_mentions(&it.message, &["cannot be changed"])).is_ok()
}

fn pod_owner(plane: &ControlPlane) -> Account {
    plane.kubectl(&["create", "role", "owner", "--verb=get,patch", "--resource=pods,pods/status"]);
    let binding = ["create", "rolebinding", "owner", "--role=owner"];
    plane.kubectl(&[&binding[..], &["--serviceaccount=default:default"]].concat());
    let owner = plane.log_in("default", "default");
    eventually("the role is in force", || {
        owner.api.try_get(&pod_path("none")).is_err_and(|refusal| refusal.code == Some(404))
    });
    owner
}

fn resources_in_force() -> Vec<String> {
    let source = |text: &str| Source { name: String::new(), text: text.to_owned() };
    let config = Config::parse(&source(CONFIG.trim_start_matches('\u{feff}'))).unwrap();
    let profiles = profile::load(&[source(PROFILE)], &config).unwrap();
    let names = profiles.iter().flat_map(|profile| {
        profile.resources.all().chain(profile.retired.keys().map(String::as_str))
    });
    names.map(str::to_owned).collect()
}

#[test]
fn each_component_works_after_an_install_and_an_upgrade() {
    if !has_helm() {
        return;
    }
    let plane = ControlPlane::start();
    let api = plane.api();
    api.create(node("n1").cards(2, 16_000));
    let _kubelet = Kubelet::start(api, KubeletOptions::default());
    let mut release = Release::new(&plane, Path::new(CHART), NAMESPACE);
    release.apply(json!({})).unwrap();
    let (mut scheduler, webhook) = (start(&release, "scheduler"), start(&release, "webhook"));

    let first = run(api, asking_for("first", "nvidia.com/gpumem", 3000));
    assert_mentions(first.annotation(Vendor::NVIDIA.allocated).unwrap(), &[",NVIDIA,3000,"]);
    let metrics = plane.kubectl(&["get", "--raw", "/metrics"]);
    for (schema, level) in [("leader-election", "leader-election"), ("scheduler", "workload-high")]
    {
        let labels = format!(r#"flow_schema="stowage-{schema}",priority_level="{level}""#);
        assert!(metrics.contains(&format!("dispatched_requests_total{{{labels}}}")), "{labels}");
    }
    let owner = pod_owner(&plane);
    eventually("records are protected", || {
        !may_annotate(&owner, "first", Vendor::NVIDIA.allocated)
    });
    assert!(may_annotate(&owner, "first", "acme.example/given"));
    assert!(may_annotate(&plane.log_in(NAMESPACE, "stowage-scheduler"), "first", BIND_PHASE));

    let authority = || api.get(WEBHOOKS).text("/webhooks/0/clientConfig/caBundle").to_owned();
    let leader = || api.get(LEASE).text("/spec/holderIdentity").to_owned();
    let (old_authority, old_leader, old_pod) = (authority(), leader(), release.pod("webhook"));
    let profile: Value = serde_saphyr::from_str(PROFILE).unwrap();
    let values = json!({
        "config": CONFIG,
        "profiles": {"acme": profile},
        "schedulerNames": ["stowage", "hami-scheduler"],
    });
    release.apply(values).unwrap();
    assert_eq!(authority(), old_authority);
    assert_ne!(release.pod("webhook")["metadata"], old_pod["metadata"], "it must be replaced");
    drop(webhook);
    let (_scheduler, _webhook) = (start(&release, "scheduler"), start(&release, "webhook"));
    scheduler.terminate();
    assert!(scheduler.wait_for_exit().success());

    let second = run(api, asking_for("second", "corp.example/vram", 4000));
    assert_mentions(second.annotation(Vendor::NVIDIA.allocated).unwrap(), &[",NVIDIA,4000,"]);
    assert_ne!(leader(), old_leader);
    let acme = admit(api, asking_for("acme", "acme.example/ACME-card", 1)).unwrap();
    assert_eq!(acme["spec"]["schedulerName"], "stowage");
    let ordinary = admit(api, asking_for("ordinary", "cpu", 1)).unwrap();
    assert_mentions(
        &ordinary.to_string(),
        &["NVIDIA_VISIBLE_DEVICES", r#""schedulerName":"stowage""#],
    );
    eventually("the profile's record is protected", || {
        !may_annotate(&owner, "first", "acme.example/given")
    });
    assert!(!may_annotate(&owner, "second", Vendor::NVIDIA.allocated));
}

/// As Argo CD installs a chart.
#[test]
fn rendered_without_a_cluster_the_webhook_makes_its_own_certificate() {
    if !has_helm() {
        return;
    }
    let plane = ControlPlane::start();
    let api = plane.api();
    let mut release = Release::new(&plane, Path::new(CHART), NAMESPACE);
    release.apply_rendered(json!({}));
    let _webhook = start(&release, "webhook");
    let is_admitted = || {
        admit(api, asking_for("p", "nvidia.com/gpu", 1))
            .is_ok_and(|pod| pod["spec"]["schedulerName"] == "stowage")
    };
    eventually("the API server trusts the webhook", is_admitted);

    let authority = || api.get(WEBHOOKS).text("/webhooks/0/clientConfig/caBundle").to_owned();
    let first = authority();
    let removal = r#"[{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]"#;
    plane.kubectl(&[
        "patch",
        "mutatingwebhookconfiguration",
        "stowage",
        "--type=json",
        "-p",
        removal,
    ]);
    eventually("the same certificate is trusted again", || authority() == first);

    let account = plane.log_in(NAMESPACE, "stowage-webhook");
    let mut wider = api.get(WEBHOOKS);
    wider["webhooks"][0]["rules"][0]["resources"] = json!(["secrets"]);
    let refusal = account.api.call(Method::PUT, WEBHOOKS, &wider).unwrap_err();
    assert_mentions(&refusal.message, &["may not change which requests it gets"]);
    assert!(account.api.try_get(&format!("/api/v1/namespaces/{NAMESPACE}/secrets")).is_err());
}

#[test]
fn an_outage_holds_up_every_device_pod_of_ours_and_no_other_pod() {
    if !has_helm() {
        return;
    }
    let plane = ControlPlane::start();
    let api = plane.api();
    api.create_namespace(NAMESPACE, json!({"pod-security.kubernetes.io/enforce": "restricted"}));
    api.create_namespace("ignored", json!({}));
    let mut release = Release::new(&plane, Path::new(CHART), NAMESPACE);
    let webhook = json!({"ignoredNamespaces": ["ignored"]});
    let values = json!({"config": CONFIG, "profiles": {"acme": PROFILE}, "webhook": webhook, "protectDevices": {"otherSchedulers": ["another"]}});
    release.apply(values).unwrap();

    let card = || asking_for("p", "nvidia.com/gpu", 1);
    eventually("the API server calls the webhook", || is_held_up(api, card()));
    for resource in resources_in_force() {
        assert!(is_held_up(api, asking_for("p", &resource, 1)), "{resource} gets past");
    }
    assert!(is_held_up(api, pod("p", Ask::cpus(1)).init_container(Ask::cards(1))));
    for other in [
        asking_for("p", "cpu", 1).into(),
        asking_for("p", "nvidia.com/hostdev", 1).into(),
        asking_for("p", "acme.example/network", 1).into(),
        of_scheduler("another", card()).into(),
        card().namespace("ignored").into(),
        release.pod("scheduler"),
        release.pod("webhook"),
    ] {
        admit(api, other).unwrap();
    }

    release.helm(&["uninstall", "stowage"]).unwrap();
    eventually("device pods are let in again", || admit(api, card()).is_ok());
}

#[test]
fn definitions_of_others_are_left_alone_and_ours_outlast_the_release() {
    if !has_helm() {
        return;
    }
    let plane = ControlPlane::start();
    let theirs = "podgroups.scheduling.x-k8s.io";
    plane.kubectl(&["create", "-f", &format!("{CHART}/files/deploy/crds/{theirs}.yaml")]);
    let managed = || {
        let crds = plane.api().list(CRDS);
        let is_managed = |crd: &&Value| crd.annotation("meta.helm.sh/release-name").is_some();
        crds.iter().filter(is_managed).map(|crd| crd.name().to_owned()).collect::<Vec<_>>()
    };
    let mut release = Release::new(&plane, Path::new(CHART), NAMESPACE);
    let certificate = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    let webhook = json!({"tls": {"existingSecret": "own", "caBundle": certificate}});
    release.apply(json!({"crds": {"enabled": false}, "webhook": webhook})).unwrap();
    assert_eq!(managed(), [""; 0]);
    let authority = &plane.api().get(WEBHOOKS)["webhooks"][0]["clientConfig"]["caBundle"];
    assert_eq!(*authority, BASE64_STANDARD.encode(certificate));
    assert_eq!(release.pod("webhook")["spec"]["volumes"][0]["secret"]["secretName"], "own");

    release.apply(json!({})).unwrap();
    let ours = managed();
    let shipped = std::fs::read_dir(format!("{CHART}/files/deploy/crds")).unwrap().count();
    assert!(ours.len() == shipped - 1 && !ours.contains(&theirs.to_owned()), "{ours:?}");
    release.helm(&["uninstall", "stowage"]).unwrap();
    assert_eq!(managed(), ours);
    release.apply(json!({})).unwrap();
}
