//! Both schedulers' answers to HAMi's own examples for NVIDIA.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::*;

/// What a pod's containers were given, as MiB and cores for each card. `None` if it was not placed.
type Answer = Option<Vec<Vec<(u64, u64)>>>;

fn examples() -> Option<Vec<(String, Value)>> {
    let folder = stowage_skip::reference_data("hami/examples/nvidia")?;
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let path = entry.unwrap().path();
        let pods: Vec<Value> =
            serde_saphyr::from_str_multiple(&fs::read_to_string(&path).unwrap()).unwrap();
        let file = path.file_stem().unwrap().display().to_string().replace('_', "-");
        pods.into_iter().enumerate().map(move |(at, pod)| (format!("{file}-{at}"), pod))
    };
    Some(fs::read_dir(folder).unwrap().flat_map(read).collect())
}

/// Starts a webhook with the API server's certificate, and has every new pod sent to it.
fn start_webhook(
    plane: &ControlPlane,
    mut command: Command,
    [listen, certificate, key]: [&str; 3],
) -> Replica {
    let (api, pki, mut webhook) = (plane.api(), plane.folder().join("pki"), Replica::default());
    let address = format!("127.0.0.1:{}", webhook.port());
    command.args([listen, &address, "--scheduler-name", Hami::SCHEDULER]);
    webhook.spawn(
        command
            .arg(certificate)
            .arg(pki.join("apiserver.crt"))
            .arg(key)
            .arg(pki.join("apiserver.key")),
    );

    let authority = BASE64_STANDARD.encode(fs::read(pki.join("apiserver.crt")).unwrap());
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": "pods"},
        "webhooks": [{
            "name": "vgpu.hami.io", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"url": format!("https://{address}/webhook"), "caBundle": authority},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        }],
    });
    api.delete(&collection_path(&configuration));
    api.create(configuration);
    let trial = Value::from(
        pod("trial", Ask::cards(1)).spec(json!({"schedulerName": "default-scheduler"})),
    );
    eventually("the webhook answers", || {
        let admitted = api.call(
            http::Method::POST,
            &format!("{}?dryRun=All", collection_path(&trial)),
            &trial,
        );
        admitted.is_ok_and(|pod| pod["spec"]["schedulerName"] == Hami::SCHEDULER)
    });
    webhook
}

/// Each example has the empty node to itself.
fn answers(api: &Api, examples: &[(String, Value)]) -> BTreeMap<String, Answer> {
    let answer = |(name, pod): &(String, Value)| {
        let mut pod = pod.clone();
        merge(&mut pod, json!({"metadata": {"name": name, "namespace": "default"}}));
        api.create(pod);
        eventually(&format!("{name} is judged"), || {
            let pod = api.pod(name);
            pod.phase() != "Pending"
                || pod.why_waiting().is_some()
                || pod["spec"]["schedulerName"] != Hami::SCHEDULER
        });
        let pod = api.pod(name);
        api.delete(&pod_path(name));
        let mut record = Vendor::NVIDIA.record(&pod);
        record.resize(pod.items("/spec/containers").len(), Vec::new());
        let amounts =
            record.iter().map(|shares| shares.iter().map(|own| (own.mib, own.cores)).collect());
        (name.clone(), pod.node().map(|_| amounts.collect()))
    };
    examples.iter().map(answer).collect()
}

#[test]
#[ignore = "needs HAMi's programs: run `cargo xtask peers FOLDER hami`"]
fn both_give_the_same_to_hamis_examples() {
    let Some(examples) = examples() else { return };
    let plane = ControlPlane::start();
    let api = plane.api();
    let register = Vendor::NVIDIA.register_text(&Card::row(4, 40_000), RegisterForm::Json);
    // One example asks for this model.
    api.create(
        node("n1")
            .cards(4, 40_000)
            .annotation(Vendor::NVIDIA.register, &register.replace("NVIDIA-Lab", "NVIDIA-A100")),
    );
    let kubelet = Kubelet::start(api, KubeletOptions::default());
    let config = hami().0.file("device-config.yaml");
    let theirs = {
        let _scheduler = start_hami(&plane);
        await_hami(api);
        let mut command = hami().0.program("scheduler", &plane);
        command.arg("--metrics-bind-address=127.0.0.1:0").arg("--device-config-file").arg(&config);
        let _webhook = start_webhook(&plane, command, ["--http_bind", "--cert_file", "--key_file"]);
        answers(api, &examples)
    };
    let mut command = Command::new(stowage_binary());
    command.arg("webhook").arg("--config").arg(&config);
    let _ours = (
        start_stowage(&plane),
        start_webhook(&plane, command, ["--listen", "--cert-file", "--key-file"]),
    );
    println!("{theirs:?}");
    assert_eq!(answers(api, &examples), theirs);
    assert!(theirs.values().flatten().count() > examples.len() / 2);
    assert_eq!(kubelet.faults(), [""; 0]);
}
