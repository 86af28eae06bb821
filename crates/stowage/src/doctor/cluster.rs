//! The checks on a cluster's control plane. They work before an install too.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use stowage_client::RequestError;
use stowage_cluster::ClusterReader;

use super::{Check, Finding, nodes};
use crate::failure::Failure;

const OLDEST_MINOR_VERSION: u32 = 30;
/// Well beyond a Lease's life, as our clock may differ from the leader's.
const LONGEST_SILENCE: SignedDuration = SignedDuration::from_secs(60);
const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";

type Outcome = Result<Finding, RequestError>;

pub(super) fn check(reader: &ClusterReader) -> Result<Vec<Check>, Failure> {
    let version = reader.get("/version");
    let version =
        version.map_err(|error| Failure::Other(format!("cannot reach the cluster: {error}")))?;
    let version = text(&version, "/gitVersion");
    let unchecked = |error: RequestError| Finding::skip(format!("not checked: {error}"));
    let outcomes = [
        ("version", Ok(kubernetes_version(version))),
        ("scheduler", scheduler(reader)),
        ("webhook", webhook(reader)),
        ("hami-webhook", other_webhook(reader)),
        ("api-priority", api_priority(reader)),
    ];
    let mut checks =
        Vec::from(outcomes.map(|(name, outcome)| outcome.unwrap_or_else(unchecked).named(name)));
    match nodes::check(reader) {
        Ok(of_nodes) => checks.extend(of_nodes),
        Err(error) => checks.push(unchecked(error).named("nodes")),
    }
    Ok(checks)
}

/// The text at a JSON pointer, or none.
pub(super) fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn kubernetes_version(version: &str) -> Finding {
    match version.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok()) {
        Some(OLDEST_MINOR_VERSION..) => Finding::pass(format!("Kubernetes is at {version}")),
        Some(_) => {
            Finding::fail(format!("Kubernetes is at {version}"), "The chart needs 1.30 or newer.")
        }
        None => Finding::skip(format!("the version {version:?} cannot be read")),
    }
}

/// The chart's Deployment of the scheduler, if it is installed.
fn installed(reader: &ClusterReader) -> Result<Option<Value>, RequestError> {
    let labels = "app.kubernetes.io/name%3Dstowage,app.kubernetes.io/component%3Dscheduler";
    let mut list = reader.get(&format!("/apis/apps/v1/deployments?labelSelector={labels}"))?;
    Ok(list.pointer_mut("/items/0").map(Value::take))
}

fn scheduler(reader: &ClusterReader) -> Outcome {
    let Some(deployment) = installed(reader)? else {
        return Ok(Finding::skip("the chart is not installed"));
    };
    let namespace = text(&deployment, "/metadata/namespace");
    let mut conditions = deployment["status"]["conditions"].as_array().into_iter().flatten();
    if let Some(failure) =
        conditions.find(|own| own["type"] == "ReplicaFailure" && own["status"] == "True")
    {
        return Ok(Finding::fail(
            format!("its pods cannot be created: {}", text(failure, "/message")),
            "On GKE the namespace needs a quota for system priorities. The chart adds one if Helm is told the cluster's version.",
        ));
    }
    let leases = reader.items(&stowage_client::leases(namespace), None)?;
    let is_renewed = |lease: &&Value| {
        let renewed = text(lease, "/spec/renewTime").parse::<Timestamp>();
        text(lease, "/spec/holderIdentity").starts_with(text(&deployment, "/metadata/name"))
            && renewed.is_ok_and(|time| Timestamp::now().duration_since(time) < LONGEST_SILENCE)
    };
    Ok(match leases.iter().find(is_renewed) {
        Some(lease) => Finding::pass(format!("{} leads", text(lease, "/spec/holderIdentity"))),
        None => Finding::fail(
            format!("no replica in {namespace} has renewed its Lease in the last minute"),
            "See why with kubectl describe pod and kubectl logs in that namespace.",
        ),
    })
}

/// The names of the configurations that have a webhook of this name.
fn configurations_with(reader: &ClusterReader, webhook: &str) -> Result<Vec<String>, RequestError> {
    let has_it = |own: &&Value| {
        own["webhooks"].as_array().into_iter().flatten().any(|it| it["name"] == webhook)
    };
    let all = reader.items(WEBHOOKS, None)?;
    Ok(all.iter().filter(has_it).map(|own| text(own, "/metadata/name").to_owned()).collect())
}

fn webhook(reader: &ClusterReader) -> Outcome {
    if configurations_with(reader, "pods.stowage.dev")?.is_empty() {
        return Ok(Finding::skip("it is not installed"));
    }
    let container =
        json!({"name": "main", "image": "none", "resources": {"limits": {"nvidia.com/gpu": "1"}}});
    let pod = json!({"metadata": {"generateName": "stowage-doctor-"}, "spec": {"containers": [container]}});
    match reader.admit(&pod) {
        Ok(admitted) => Ok(match text(&admitted, "/spec/schedulerName") {
            "default-scheduler" => {
                Finding::skip(format!("it leaves pods of namespace {} alone", reader.namespace()))
            }
            scheduler => {
                Finding::pass(format!("a new GPU pod would go to the scheduler {scheduler}"))
            }
        }),
        Err(error) if error.message.contains("failed calling webhook") => Ok(Finding::fail(
            format!("every GPU pod is refused: {error}"),
            "If its pods are ready, the API server cannot reach them: open its port in the firewall, or set webhook.hostNetwork=true.",
        )),
        Err(error) => Err(error),
    }
}

fn other_webhook(reader: &ClusterReader) -> Outcome {
    Ok(match configurations_with(reader, "vgpu.hami.io")?.first() {
        None => Finding::pass("HAMi's webhook is not installed"),
        Some(name) => Finding::warn(
            format!("HAMi's webhook {name} sends device pods to HAMi's scheduler"),
            "Remove it when you move over. docs/install.md has the steps.",
        ),
    })
}

fn api_priority(reader: &ClusterReader) -> Outcome {
    let Some(deployment) = installed(reader)? else {
        return Ok(Finding::skip("the chart is not installed"));
    };
    let namespace = text(&deployment, "/metadata/namespace");
    let account = json!({"namespace": namespace, "name": text(&deployment, "/spec/template/spec/serviceAccountName")});
    let schemas = reader.items("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas", None)?;
    let is_for_us = |schema: &Value| {
        schema.pointer("/spec/rules/0/subjects/0/serviceAccount") == Some(&account)
    };
    Ok(match namespace == "kube-system" || schemas.iter().any(is_for_us) {
        true => Finding::pass("the scheduler's calls do not queue with those of workloads"),
        false => Finding::warn(
            "the scheduler's calls queue with those of workloads, so it can lose its Lease on a busy API server",
            "Set flowSchemas.enabled=true.",
        ),
    })
}
