//! A release of the chart, made by the real Helm.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::port::Port;
use crate::{Component, ControlPlane, merge, programs};

/// The release `stowage`. No kubelet runs its pods: [`Release::start`] does.
pub struct Release<'a> {
    plane: &'a ControlPlane,
    chart: PathBuf,
    namespace: String,
    /// Helm's cache and settings.
    home: TempDir,
    webhook_port: Port,
    other_ports: Vec<Port>,
}

impl<'a> Release<'a> {
    /// Installs nothing yet.
    pub fn new(plane: &'a ControlPlane, chart: &Path, namespace: &str) -> Self {
        Self {
            plane,
            chart: chart.to_owned(),
            namespace: namespace.to_owned(),
            home: TempDir::with_prefix("stowage-lab-helm-").expect("a temporary folder"),
            webhook_port: Port::claim(),
            other_ports: Vec::new(),
        }
    }

    /// Installs or upgrades, with `values` laid over what this machine needs: loopback, and free
    /// ports. All but the webhook's are new each time, so that the old version can run beside the
    /// new. An error is Helm's complaint.
    pub fn apply(&mut self, values: Value) -> Result<(), String> {
        let file = self.prepare(values);
        let mut upgrade = self.command(&["upgrade", "--install", "stowage"]);
        output(upgrade.arg(&self.chart).arg("--values").arg(file)).map(drop)
    }

    /// Like [`Self::apply`], but by `helm template` and kubectl, as GitOps tools do it.
    #[track_caller]
    pub fn apply_rendered(&mut self, values: Value) {
        let (values, file) = (self.prepare(values), self.home.path().join("rendered.yaml"));
        let mut template = self.command(&["template", "stowage"]);
        let rendered = output(template.arg(&self.chart).arg("--values").arg(values));
        fs::write(&file, rendered.expect("a chart that renders")).expect("a file of manifests");
        self.plane.kubectl(&["apply", "--server-side", "-f", &file.to_string_lossy()]);
    }

    /// Returns the file of values.
    fn prepare(&mut self, values: Value) -> PathBuf {
        let mut all = json!({
            "image": {"repository": "localhost/stowage"},
            "listenAddress": "127.0.0.1",
            "scheduler": {"port": self.new_port()},
            "agent": {"port": self.new_port()},
            "webhook": {"port": number(&self.webhook_port)},
        });
        merge(&mut all, values);
        let file = self.home.path().join("values.json");
        fs::write(&file, all.to_string()).expect("a file of values");
        self.route_to_webhook();
        file
    }

    /// Runs any other Helm command, and returns what it printed or its complaint.
    pub fn helm(&self, arguments: &[&str]) -> Result<String, String> {
        output(&mut self.command(arguments))
    }

    /// The pod of the `scheduler`, `webhook` or `agent`, as its controller would create it now.
    #[track_caller]
    pub fn pod(&self, component: &str) -> Value {
        let kind = if component == "agent" { "daemonsets" } else { "deployments" };
        let (namespace, name) = (&self.namespace, format!("stowage-{component}"));
        let path = format!("/apis/apps/v1/namespaces/{namespace}/{kind}/{name}");
        let mut pod = self.plane.api().get(&path)["spec"]["template"].take();
        let metadata = json!({"namespace": namespace, "name": name});
        merge(&mut pod, json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}));
        pod
    }

    /// Runs that pod with `binary` for its image, and waits until it is ready. For a pod that needs
    /// its node's name or files, see [`Component::start`].
    #[track_caller]
    pub fn start(&self, binary: &Path, component: &str) -> Component {
        Component::start(self.plane, binary, &self.pod(component), self.home.path())
    }

    fn new_port(&mut self) -> u16 {
        let port = Port::claim();
        let number = number(&port);
        self.other_ports.push(port);
        number
    }

    /// Nothing here routes cluster addresses, so Helm is left a Service to adopt that is a name for
    /// loopback. The API server still holds the certificate to the Service's own name.
    fn route_to_webhook(&self) {
        let (api, namespace) = (self.plane.api(), &self.namespace);
        if api.find(&format!("/api/v1/namespaces/{namespace}")).is_none() {
            api.create_namespace(namespace, json!({}));
        }
        let service = json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {
                "namespace": namespace,
                "name": "stowage-webhook",
                "labels": {"app.kubernetes.io/managed-by": "Helm"},
                "annotations": {
                    "meta.helm.sh/release-name": "stowage",
                    "meta.helm.sh/release-namespace": namespace,
                },
            },
            "spec": {"type": "ExternalName", "externalName": "127.0.0.1"},
        });
        if let Err(refusal) = api.try_create(&service) {
            assert_eq!(refusal.code, Some(409), "{}", refusal.message);
        }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut helm = Command::new(programs::helm().unwrap_or_else(|error| panic!("{error}")));
        // The user's own HELM_KUBEAPISERVER and the like would lead to another cluster.
        helm.env_clear().env("HOME", self.home.path()).env("KUBECONFIG", self.plane.kubeconfig());
        helm.args(["--namespace", &self.namespace]).args(arguments);
        helm
    }
}

fn number(port: &Port) -> u16 {
    port.to_string().parse().expect("a port's number")
}

fn output(helm: &mut Command) -> Result<String, String> {
    let output = helm.output().expect("helm");
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}
