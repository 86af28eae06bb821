//! What needs no cluster, or needs operators that the lab lacks: Helm's checks, and its output.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use stowage_lab::{Object, programs};

use super::{CHART, NAMESPACE, has_helm};
use crate::cluster::assert_mentions;

const EVERYTHING: &str = "scheduler.monitorEnabled=true,webhook.tls.certManager.enabled=true,\
    agent.monitorEnabled=true,agent.enforcement=hami-core,monitoring.labels.release=prometheus,\
    monitoring.alerts.enabled=true,monitoring.dashboards.enabled=true";

fn helm(command: &[&str], namespace: &str, settings: &str) -> Result<String, String> {
    let mut helm = Command::new(programs::helm().unwrap());
    helm.args(command).args([CHART, "--namespace", namespace]);
    let output = helm.args(["--set=image.repository=own", "--set", settings]).output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    if output.status.success() { Ok(out) } else { Err(out + &errors) }
}

fn render(release: &str, settings: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(&helm(&["template", release], NAMESPACE, settings).unwrap())
        .unwrap()
}

#[track_caller]
fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found = objects.iter().find(|object| object["kind"] == kind && object.name() == name);
    found.unwrap_or_else(|| panic!("there is no {kind} {name}"))
}

fn selects(owner: &Value, workload: &Value) -> bool {
    let labels = &workload["spec"]["template"]["metadata"]["labels"];
    let wanted = owner["spec"]["selector"]["matchLabels"].as_object().unwrap();
    wanted.iter().all(|(key, value)| labels[key] == *value)
}

#[test]
fn the_chart_passes_lint_and_has_the_version_of_the_binary() {
    if !has_helm() {
        return;
    }
    helm(&["lint", "--strict"], NAMESPACE, EVERYTHING).unwrap();
    let objects = render("stowage", "");
    let scheduler = find(&objects, "Deployment", "stowage-scheduler");
    let image = scheduler.text("/spec/template/spec/containers/0/image");
    assert_eq!(image, concat!("own:", env!("CARGO_PKG_VERSION")));
    assert_eq!(objects, render("stowage", ""), "GitOps tools would see drift");
    assert_eq!(scheduler["spec"]["replicas"], 2);
    let budget = find(&objects, "PodDisruptionBudget", "stowage-scheduler");
    assert!(selects(budget, scheduler));
    assert!(!selects(budget, find(&objects, "Deployment", "stowage-webhook")));
}

#[test]
fn the_manifests_for_installs_by_hand_admit_pods_as_the_chart_does() {
    if !has_helm() {
        return;
    }
    let rendered = helm(&["template", "stowage"], "kube-system", "").unwrap();
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered).unwrap();
    let shipped = |file: &str| -> Vec<Value> {
        let text = fs::read_to_string(format!("{CHART}/../../deploy/{file}")).unwrap();
        serde_saphyr::from_multiple(&text).unwrap()
    };
    let mut of_chart =
        find(&objects, "MutatingWebhookConfiguration", "stowage")["webhooks"].clone();
    for webhook in of_chart.as_array_mut().unwrap() {
        // This is for whoever installs by hand to fill in.
        webhook["clientConfig"]["caBundle"] = json!("");
    }
    let advice = "copy the output of `helm template --namespace kube-system` into it";
    assert_eq!(shipped("webhook.yaml")[0]["webhooks"], of_chart, "{advice}");
    let policies = shipped("policies.yaml");
    assert_eq!(policies.len(), 4);
    for policy in policies {
        assert_eq!(
            policy["spec"],
            find(&objects, policy.text("/kind"), policy.name())["spec"],
            "{advice}"
        );
    }
}

#[test]
fn monitors_look_where_the_metrics_are_served() {
    if !has_helm() {
        return;
    }
    let objects = render("gpus", EVERYTHING);
    for (kind, name, number) in
        [("Deployment", "gpus-stowage-scheduler", 10251), ("DaemonSet", "gpus-stowage-agent", 9316)]
    {
        let [monitor, workload] = ["PodMonitor", kind].map(|kind| find(&objects, kind, name));
        assert_eq!(monitor["metadata"]["labels"]["release"], "prometheus");
        assert_eq!(monitor["spec"]["namespaceSelector"]["matchNames"], json!([NAMESPACE]));
        assert!(workload.namespace() == NAMESPACE && selects(monitor, workload));
        let port = monitor.text("/spec/podMetricsEndpoints/0/port");
        let ports = workload.items("/spec/template/spec/containers/0/ports");
        assert_eq!(ports, [json!({"name": port, "containerPort": number})]);
        let secret = monitor.text("/spec/podMetricsEndpoints/0/authorization/credentials/name");
        let account =
            find(&objects, "Secret", secret).annotation("kubernetes.io/service-account.name");
        find(&objects, "ServiceAccount", account.unwrap());
        let wiring = [
            "--metrics-token-file=/etc/stowage/metrics/token",
            &format!(r#""secretName":"{secret}""#),
        ];
        assert_mentions(&workload.to_string(), &wiring);
    }
}

#[test]
fn alerts_and_dashboards_arrive_as_they_are_written() {
    if !has_helm() {
        return;
    }
    let objects = render("stowage", EVERYTHING);
    let written =
        |file: &str| fs::read_to_string(format!("{CHART}/../../dashboards/{file}")).unwrap();
    let alerts: Value = serde_saphyr::from_str(&written("alerts.yaml")).unwrap();
    assert_eq!(find(&objects, "PrometheusRule", "stowage-alerts")["spec"], alerts);
    for name in ["devices", "scheduling"] {
        let map = find(&objects, "ConfigMap", &format!("stowage-dashboard-{name}"));
        assert_eq!(map["metadata"]["labels"]["grafana_dashboard"], "1");
        let dashboard = map.text(&format!("/data/stowage-{name}.json"));
        assert_eq!(dashboard.trim(), written(&format!("{name}.json")).trim());
    }
}

#[test]
fn cert_manager_is_asked_for_the_secret_that_the_webhook_mounts() {
    if !has_helm() {
        return;
    }
    let objects = render("stowage", EVERYTHING);
    assert!(objects.iter().all(|object| object["type"] != "kubernetes.io/tls"));
    let configuration = find(&objects, "MutatingWebhookConfiguration", "stowage");
    let source = configuration.annotation("cert-manager.io/inject-ca-from").unwrap();
    let (namespace, name) = source.split_once('/').unwrap();
    let certificate = find(&objects, "Certificate", name);
    assert_eq!(certificate.namespace(), namespace);
    assert_eq!(certificate["spec"]["dnsNames"], json!(["stowage-webhook.gpu-system.svc"]));
    let mounted = find(&objects, "Deployment", "stowage-webhook")
        .text("/spec/template/spec/volumes/0/secret/secretName");
    assert_eq!(certificate["spec"]["secretName"], mounted);
    let issuer = find(&objects, "Issuer", certificate.text("/spec/issuerRef/name"));
    let authority = find(&objects, "Certificate", "stowage-webhook-ca");
    assert_eq!(issuer["spec"]["ca"]["secretName"], authority["spec"]["secretName"]);
}

#[test]
fn a_slip_in_the_values_is_refused_by_name() {
    if !has_helm() {
        return;
    }
    for (settings, cause) in [
        ("image.repository=", "set image.repository"),
        ("scheduler.monitorEnable=true", "monitorEnable"),
        ("schedulerNames={default-scheduler}", "schedulerNames"),
        ("config=device-config.yaml", "config must be a map, or a file's text"),
        ("profiles.acme=name: [", "profiles.acme must be a map"),
        ("webhook.tls.existingSecret=own", "needs webhook.tls.caBundle"),
        ("webhook.tls.existingSecret=own,webhook.tls.certManager.enabled=true", "not both"),
    ] {
        assert_mentions(&helm(&["template"], NAMESPACE, settings).unwrap_err(), &[cause]);
    }
}

#[test]
fn managed_clusters_get_what_they_need() {
    if !has_helm() {
        return;
    }
    let on_gke = helm(&["template", "stowage", "--kube-version=v1.33.5-gke.1200"], NAMESPACE, "");
    let on_gke: Vec<Value> = serde_saphyr::from_multiple(&on_gke.unwrap()).unwrap();
    assert_eq!(find(&on_gke, "ResourceQuota", "stowage-critical-pods").namespace(), NAMESPACE);
    let webhook = find(&on_gke, "Deployment", "stowage-webhook").to_string();
    assert_mentions(&webhook, &["--listen=0.0.0.0:10250", r#""containerPort":10250"#]);

    let elsewhere = render("stowage", "webhook.hostNetwork=true");
    assert!(elsewhere.iter().all(|object| object["kind"] != "ResourceQuota"));
    let webhook = find(&elsewhere, "Deployment", "stowage-webhook").to_string();
    assert_mentions(&webhook, &[r#""hostNetwork":true"#, r#""containerPort":9443"#]);
    let agent = &find(&elsewhere, "DaemonSet", "stowage-agent")["spec"]["template"]["spec"];
    assert_mentions(
        &agent["affinity"].to_string(),
        &["nvidia.com/gpu.deploy.client", "paused-for-driver-upgrade"],
    );
    let configuration = find(&elsewhere, "MutatingWebhookConfiguration", "stowage");
    assert_eq!(configuration.annotation("admissions.enforcer/disabled"), Some("true"));
}
