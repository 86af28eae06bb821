//! A real kubelet with containerd, and a control plane, in a sandbox.

mod runtime;
mod sandbox;

use std::fs;
use std::path::{Path, PathBuf};

use http::Method;
use serde_json::{Value, json};

use crate::control_plane::program;
use crate::{Api, ControlPlane, Object, Process, merge, node_path, pod_path, programs};

const FOLDER: &str = "/run/lab";
const LOG_LINES_SHOWN: usize = 25;

/// A node that runs containers. The kubelet has its usual paths, which are the sandbox's own.
pub struct RealNode {
    kubelet: Process,
    _containerd: Process,
    /// A client that may do anything.
    pub api: Api,
    /// The control plane that it has joined.
    pub plane: ControlPlane,
}

impl RealNode {
    /// With any other name the node would have no address, and so no logs.
    pub const NAME: &str = "127.0.0.1";

    /// Runs `test` beside a ready node, with `settings` laid over the kubelet's configuration.
    ///
    /// The calling test runs again from its start in the sandbox, so this should be all that it
    /// does. Without root, cgroup v1 or apt it is skipped.
    #[track_caller]
    pub fn run(settings: Value, test: impl FnOnce(&mut Self)) {
        if let Some(runtime) = sandbox::runtime() {
            test(&mut Self::start(&runtime, settings));
            return sandbox::report_done();
        }
        if !rustix::process::geteuid().is_root() {
            return stowage_skip::skip("root, which a real kubelet needs,");
        }
        let Some(hierarchies) = sandbox::hierarchies() else {
            return stowage_skip::skip("cgroup v1, in which the real kubelet is confined,");
        };
        // Nothing can be fetched from inside.
        programs::folder().expect("Kubernetes");
        match programs::container_runtime().expect("a container runtime") {
            Some(runtime) => sandbox::run_again(&runtime, &hierarchies),
            None => stowage_skip::skip("apt-get, which fetches containerd,"),
        }
    }

    fn start(runtime: &Path, settings: Value) -> Self {
        let folder = Path::new(FOLDER);
        fs::create_dir(folder).expect("a folder in the sandbox");
        let mut config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": "127.0.0.1",
            "readOnlyPort": 0,
            "healthzPort": 0,
            "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"},
            "containerRuntimeEndpoint": format!("unix://{}", runtime::SOCKET),
            "cgroupDriver": "cgroupfs",
            "failSwapOn": false,
            "oomScoreAdj": 0,
            "makeIPTablesUtilChains": false,
            "resolvConf": "",
            "nodeStatusUpdateFrequency": "1s",
            "volumePluginDir": folder.join("volume-plugins"),
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "100Mi"},
        });
        merge(&mut config, settings);
        fs::write(folder.join("kubelet.json"), config.to_string()).expect("the kubelet's config");

        let (containerd, plane) = (runtime::start(runtime, folder), ControlPlane::start());
        let (mut kubelet, api) = (start_kubelet(&plane), plane.api().clone());
        kubelet.wait_until_ready(|| {
            let node = api.find(&node_path(Self::NAME));
            node.is_some_and(|node| {
                node.condition("Ready").is_some_and(|it| it["status"] == "True")
            })
        });
        Self { kubelet, _containerd: containerd, api, plane }
    }

    /// A folder for the test's own files, which pods can mount.
    pub fn folder(&self) -> PathBuf {
        FOLDER.into()
    }

    /// Gives the runtime the image in an OCI archive, under the name of this repository.
    pub fn import_image(&self, archive: &Path, repository: &str) {
        let programs = sandbox::runtime().expect("the sandbox");
        runtime::import(&programs, archive, &["--base-name", repository]);
    }

    /// Kills the kubelet. Its containers go on.
    pub fn stop_kubelet(&mut self) {
        self.kubelet.kill();
    }

    /// Kills the kubelet and starts it again. It returns at once.
    pub fn restart_kubelet(&mut self) {
        self.kubelet.kill();
        self.kubelet = start_kubelet(&self.plane);
    }

    /// What a container of a pod of the default namespace has printed so far.
    pub fn output(&self, pod: &str, container: &str) -> String {
        let path = format!("{}/log?container={container}", pod_path(pod));
        let output = self.api.raw(Method::GET, &path, &Value::Null).unwrap_or_default();
        String::from_utf8_lossy(&output).into_owned()
    }

    /// Waits until a container has printed a whole line, and returns all that it has printed.
    #[track_caller]
    pub fn await_output(&self, pod: &str, container: &str) -> String {
        let mut output = String::new();
        crate::eventually_within(3 * crate::PATIENCE, &format!("{pod}/{container} prints"), || {
            output = self.output(pod, container);
            if output.ends_with('\n') {
                return true;
            }
            let pod = self.api.pod(pod);
            let has_run = !pod.items("/status/containerStatuses").is_empty();
            assert!(has_run || !pod.is_over(), "{} was rejected: {}", pod.name(), pod["status"]);
            false
        });
        output
    }
}

fn start_kubelet(plane: &ControlPlane) -> Process {
    let mut command = program("kubelet");
    command.arg(format!("--config={FOLDER}/kubelet.json"));
    command.arg(format!("--hostname-override={}", RealNode::NAME));
    Process::spawn(command.arg("--kubeconfig").arg(plane.kubeconfig()), LOG_LINES_SHOWN)
}

/// Makes a pod fit for a [`RealNode`]. Each container runs `script` in busybox's shell, and then
/// sleeps unless it is an ordinary init container.
pub fn running(script: &str, pod: impl Into<Value>) -> Value {
    let mut pod = pod.into();
    // Loopback is the only network that there is.
    merge(&mut pod["spec"], json!({"hostNetwork": true, "terminationGracePeriodSeconds": 0}));
    edit_containers(&mut pod, |is_init, container| {
        let ends = is_init && !crate::pods::is_sidecar(container);
        let script = format!("{script}\n{}", if ends { "" } else { "exec sleep 2147483647" });
        let command = ["sh", "-c", &script];
        let own = json!({"image": runtime::IMAGE, "imagePullPolicy": "Never", "command": command});
        merge(container, own);
    });
    pod
}

/// Mounts the machine's own libraries and `paths` into each container, read-only and at the same
/// paths, so that it can run a program that was built here.
pub fn with_host_paths(paths: &[&Path], mut pod: Value) -> Value {
    let libraries = ["/lib", "/lib64", "/usr/lib"].map(Path::new);
    let paths = libraries.iter().filter(|path| path.exists()).chain(paths);
    let (volumes, mounts): (Vec<_>, Vec<_>) = (paths.enumerate())
        .map(|(number, path)| {
            let name = format!("host-{number}");
            let mount = json!({"name": name, "mountPath": path, "readOnly": true});
            (json!({"name": name, "hostPath": {"path": path}}), mount)
        })
        .unzip();
    pod["spec"]["volumes"] = json!(volumes);
    edit_containers(&mut pod, |_, container| container["volumeMounts"] = json!(mounts));
    pod
}

fn edit_containers(pod: &mut Value, mut edit: impl FnMut(bool, &mut Value)) {
    for (is_init, list) in [(true, "initContainers"), (false, "containers")] {
        for container in pod["spec"][list].as_array_mut().into_iter().flatten() {
            edit(is_init, container);
        }
    }
}
