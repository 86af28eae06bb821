//! One of the chart's pods, run as a plain process with what a kubelet would give its container.

use std::fs;
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::control_plane::write_kubeconfig;
use crate::{Api, ControlPlane, Object, Process};

const LOG_LINES_SHOWN: usize = 40;

/// It has its pod's arguments, environment, volumes and service account, and nothing else. It is
/// also its [`Process`].
pub struct Component {
    process: Process,
    /// Stands for the container's `/`.
    _root: TempDir,
}

impl Component {
    /// Starts the pod's container, with `binary` for its image, and waits until both probes pass.
    /// `host` stands for its node's `/`.
    #[track_caller]
    pub fn start(plane: &ControlPlane, binary: &Path, pod: &Value, host: &Path) -> Self {
        let root = TempDir::with_prefix("stowage-lab-pod-").expect("a temporary folder");
        let container = &pod["spec"]["containers"][0];
        for mount in container.items("/volumeMounts") {
            let folder = below(root.path(), mount.text("/mountPath"));
            let volume = named(pod.items("/spec/volumes"), &mount["name"]);
            match volume.get("hostPath") {
                Some(source) => link(host, source, &folder),
                None => fill(plane.api(), pod, volume, &folder),
            }
        }

        let mut command = Command::new(binary);
        command.env_clear().env("HOME", root.path()).env("HOSTNAME", pod.name());
        command.envs(container.items("/env").iter().map(|it| (it.text("/name"), value(pod, it))));
        command.envs(credentials(plane, pod).map(|kubeconfig| ("KUBECONFIG", kubeconfig)));
        assert_eq!(container["command"][0], "stowage");
        for word in container.items("/command")[1..].iter().chain(container.items("/args")) {
            let rooted = format!("={}/", root.path().display());
            command.arg(word.text("").replacen("=/", &rooted, 1));
        }

        let mut process = Process::spawn(&mut command, LOG_LINES_SHOWN);
        for probe in ["readinessProbe", "livenessProbe"] {
            let request = &container[probe]["httpGet"];
            let (client, path) = (prober(root.path(), container, request), request.text("/path"));
            process.wait_until_ready(|| client.raw(Method::GET, path, &Value::Null).is_ok());
        }
        Self { process, _root: root }
    }
}

impl Deref for Component {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Component {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

fn below(root: &Path, path: &str) -> PathBuf {
    root.join(path.trim_start_matches('/'))
}

#[track_caller]
fn named<'a>(list: &'a [Value], name: &Value) -> &'a Value {
    list.iter()
        .find(|item| item["name"] == *name)
        .unwrap_or_else(|| panic!("no {name} is declared"))
}

fn link(host: &Path, source: &Value, mount: &Path) {
    let path = below(host, source.text("/path"));
    if source["type"] == "DirectoryOrCreate" {
        fs::create_dir_all(&path).expect("a folder on the host");
    }
    assert!(path.exists(), "the host has no {source}");
    fs::create_dir_all(mount.parent().expect("a mount below the root")).expect("its folder");
    symlink(path, mount).expect("a link to the host");
}

/// Makes a folder of a volume. One that is neither a ConfigMap nor a Secret starts empty.
fn fill(api: &Api, pod: &Value, volume: &Value, folder: &Path) {
    fs::create_dir_all(folder).expect("a volume's folder");
    let (collection, name) =
        match (volume.text("/configMap/name"), volume.text("/secret/secretName")) {
            ("", "") => return,
            ("", secret) => ("secrets", secret),
            (config_map, _) => ("configmaps", config_map),
        };
    let source = api.get(&format!("/api/v1/namespaces/{}/{collection}/{name}", pod.namespace()));
    for (file, text) in source["data"].as_object().into_iter().flatten() {
        let bytes = match collection {
            "secrets" => BASE64_STANDARD.decode(text.text("")).expect("base64"),
            _ => text.text("").into(),
        };
        fs::write(folder.join(file), bytes).expect("a volume's file");
    }
}

fn value<'a>(pod: &'a Value, variable: &'a Value) -> &'a str {
    match variable.text("/valueFrom/fieldRef/fieldPath") {
        "" => variable.text("/value"),
        field => pod.text(&format!("/{}", field.replace('.', "/"))),
    }
}

/// A kubeconfig with the token of the pod's service account, unless that is to have none.
fn credentials(plane: &ControlPlane, pod: &Value) -> Option<PathBuf> {
    let (namespace, name) = (pod.namespace(), pod.text("/spec/serviceAccountName"));
    let account =
        plane.api().get(&format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}"));
    let has_token = account["automountServiceAccountToken"] != false;
    has_token.then(|| plane.log_in(namespace, name).kubeconfig)
}

/// A client for a probe's port. Like a kubelet, it takes any certificate.
fn prober(root: &Path, container: &Value, request: &Value) -> Api {
    let port = &named(container.items("/ports"), &request["port"])["containerPort"];
    let server = format!("{}://127.0.0.1:{port}", request.text("/scheme").to_lowercase());
    let file = root.join("probe");
    write_kubeconfig(&file, json!({"server": server, "insecure-skip-tls-verify": true}), json!({}));
    Api::from_kubeconfig(&file).expect("a client for the probe")
}
