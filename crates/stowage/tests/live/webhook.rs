//! The real API server calling our webhook, as configured by the manifest that we ship.

use std::fs;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use stowage_lab::*;
use tempfile::TempDir;

use crate::cluster::*;

const CONFIGURATION: &str =
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/stowage";

struct Webhook {
    process: Process,
    address: String,
    files: TempDir,
}

impl Webhook {
    fn install(cluster: &Cluster) -> Self {
        let files = tempfile::tempdir().unwrap();
        let certificate = issue_certificate(&files);
        let (process, address) = spawn(&files, "127.0.0.1:0");
        let mut manifest: Value =
            serde_saphyr::from_str(include_str!("../../../../deploy/webhook.yaml")).unwrap();
        let url = format!("https://{address}/webhook");
        manifest["webhooks"][0]["clientConfig"] = json!({"url": url, "caBundle": certificate});
        cluster.api.create(manifest);
        await_verdict(cluster, true);
        Self { process, address, files }
    }
}

/// Writes a new certificate and key, and returns the certificate as a CA bundle.
fn issue_certificate(files: &TempDir) -> String {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    fs::write(files.path().join("tls.crt"), issued.cert.pem()).unwrap();
    fs::write(files.path().join("tls.key"), issued.signing_key.serialize_pem()).unwrap();
    BASE64_STANDARD.encode(issued.cert.pem())
}

fn spawn(files: &TempDir, address: &str) -> (Process, String) {
    let mut command = Command::new(STOWAGE);
    command.current_dir(files).args(["webhook", "--listen", address]);
    let process =
        Process::spawn(command.args(["--cert-file", "tls.crt", "--key-file", "tls.key"]), 20);
    let address = listening_address(&process);
    (process, address)
}

/// Waits until a server of ours says which port it was given.
pub fn listening_address(process: &Process) -> String {
    eventually("it listens", || process.log().contains("listening on "));
    process.log().split("listening on ").nth(1).unwrap().lines().next().unwrap().to_owned()
}

/// As its owner writes it: no scheduler name, and memory without a count.
fn plain_slice(name: &str) -> PodBuilder {
    of_scheduler("default-scheduler", pod(name, Ask::nothing().and("nvidia.com/gpumem", 3000)))
}

/// Waits until slice pods are sent to us, or until they are refused.
#[track_caller]
fn await_verdict(cluster: &Cluster, admitted: bool) {
    let trial = Value::from(plain_slice("trial"));
    let path = format!("{}?dryRun=All", collection_path(&trial));
    eventually("the webhook's verdict changes", || {
        match cluster.api.call(http::Method::POST, &path, &trial) {
            Ok(pod) => admitted && pod["spec"]["schedulerName"] == "stowage",
            Err(refusal) => !admitted && format!("{refusal:?}").contains("pods.stowage.dev"),
        }
    });
}

#[test]
fn an_unchanged_pod_goes_through_the_webhook_to_an_allocated_slice() {
    let cluster = Cluster::with_cards(1, 16_000);
    let (_webhook, _scheduler) = (Webhook::install(&cluster), cluster.scheduler());

    let running = cluster.run(plain_slice("p"));
    assert_eq!(running["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"], "1");
    assert_eq!(running.annotation(BIND_PHASE), Some("success"));
    assert_eq!(cluster.kubelet.grants().len(), 1);

    let pinned = cluster.api.try_create(&bound_to("n1", plain_slice("pinned")).into()).unwrap_err();
    assert_mentions(&format!("{pinned:?}"), &["pod has node assigned"]);
    cluster.assert_sound();
}

#[test]
fn an_outage_stops_only_device_pods_and_ends_without_help() {
    let cluster = Cluster::with_cards(1, 16_000);
    let (mut webhook, _scheduler) = (Webhook::install(&cluster), cluster.scheduler());

    webhook.process.terminate();
    assert!(webhook.process.wait_for_exit().success());
    await_verdict(&cluster, false);
    cluster.run(pod("ordinary", Ask::cpus(1)));
    webhook.process = spawn(&webhook.files, &webhook.address).0;
    await_verdict(&cluster, true);

    // The API server is told of the next certificate before the webhook has it.
    let next = tempfile::tempdir().unwrap();
    let mut hooks = cluster.api.get(CONFIGURATION)["webhooks"].take();
    hooks[0]["clientConfig"]["caBundle"] = issue_certificate(&next).into();
    cluster.api.patch(CONFIGURATION, json!({"webhooks": hooks}));
    await_verdict(&cluster, false);
    cluster.run(pod("also-ordinary", Ask::cpus(1)));
    for file in ["tls.crt", "tls.key"] {
        fs::copy(next.path().join(file), webhook.files.path().join(file)).unwrap();
    }
    await_verdict(&cluster, true);
    cluster.run(plain_slice("p"));
    cluster.assert_sound();
}
