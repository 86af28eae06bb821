//! A fresh etcd and API server, and on request the real scheduler and controller manager.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::port::Port;
use crate::{Api, Object, Process, Replica, merge, programs};

const LOG_LINES_SHOWN: usize = 8;
/// Replaces the default client limits, which would hold Kubernetes' components to some tens of
/// writes a second.
const CLIENT_QPS: u32 = 5000;

/// The parts of dynamic resource allocation that Kubernetes 1.34 has, and leaves off.
const DRA_GATES: &str = "--feature-gates=DRAPartitionableDevices=true,DRADeviceTaints=true,\
    DRAConsumableCapacity=true,DRADeviceBindingConditions=true,DRAExtendedResource=true";

static PROGRAMS: LazyLock<PathBuf> =
    LazyLock::new(|| programs::folder().unwrap_or_else(|error| panic!("{error}")));

/// A control plane of its own for one test. It ends when dropped.
pub struct ControlPlane {
    api: Api,
    api_server: Process,
    etcd: Process,
    setup: Setup,
}

/// The means to act as one service account.
pub struct Account {
    /// A client with its token.
    pub api: Api,
    /// A kubeconfig with its token.
    pub kubeconfig: PathBuf,
}

/// A kube-scheduler that serves its metrics.
pub struct MeteredScheduler {
    api: Api,
    _process: Process,
    _port: Port,
}

impl MeteredScheduler {
    /// Its metrics in Prometheus' text format, once it serves them.
    pub fn metrics(&self) -> Option<String> {
        String::from_utf8(self.api.raw(Method::GET, "/metrics", &Value::Null).ok()?).ok()
    }
}

/// What stays the same when the API server restarts.
struct Setup {
    folder: TempDir,
    api_port: Port,
    etcd_port: Port,
    etcd_peer_port: Port,
    has_dra_gates: bool,
}

impl ControlPlane {
    /// Starts one and waits until pods can be created in the default namespace.
    pub fn start() -> Self {
        Self::start_with(Setup::new())
    }

    /// The same with every feature of dynamic resource allocation.
    pub fn start_with_all_of_dra() -> Self {
        Self::start_with(Setup { has_dra_gates: true, ..Setup::new() })
    }

    fn start_with(setup: Setup) -> Self {
        let etcd = setup.start_etcd();
        let (api_server, api) = setup.start_api_server();
        api.create_default_account("default");
        Self { api, api_server, etcd, setup }
    }

    /// A client that may do anything.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// A kubeconfig for the same user as [`ControlPlane::api`].
    pub fn kubeconfig(&self) -> PathBuf {
        self.setup.kubeconfig()
    }

    /// A folder that is removed with it.
    pub fn folder(&self) -> &Path {
        self.setup.folder.path()
    }

    /// The CPU time that the API server and etcd have used.
    pub fn cpu_time(&self) -> Duration {
        self.api_server.cpu_time() + self.etcd.cpu_time()
    }

    /// Logs in as a service account, which may do only what its roles allow.
    pub fn log_in(&self, namespace: &str, name: &str) -> Account {
        self.log_in_from(namespace, name, None)
    }

    /// The same, with the token that the kubelet would give to a pod of this name.
    pub fn log_in_from(&self, namespace: &str, name: &str, pod: Option<&str>) -> Account {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let pod = pod.map(|name| json!({"apiVersion": "v1", "kind": "Pod", "name": name}));
        let request = json!({"spec": {"expirationSeconds": 24 * 3600, "boundObjectRef": pod}});
        let grant = self.api.call(Method::POST, &path, &request).expect("a token");
        let kubeconfig = self.setup.folder.path().join(format!("kubeconfig-{namespace}-{name}"));
        self.setup.write_kubeconfig(&kubeconfig, grant.text("/status/token"));
        Account { api: Api::from_kubeconfig(&kubeconfig).expect("a client"), kubeconfig }
    }

    /// Kills the API server, starts it again at the same address and waits until it is ready.
    pub fn restart_api_server(&mut self) {
        self.api_server.kill();
        (self.api_server, self.api) = self.setup.start_api_server();
    }

    /// Starts kube-scheduler as `default-scheduler`, with `settings` laid over its configuration.
    pub fn kube_scheduler(&self, settings: Value) -> Process {
        Process::spawn(
            self.kube_scheduler_command(settings).arg("--secure-port=0"),
            LOG_LINES_SHOWN,
        )
    }

    /// The same, serving its metrics.
    pub fn metered_kube_scheduler(&self, settings: Value) -> MeteredScheduler {
        let (port, folder) = (Port::claim(), self.setup.folder.path());
        let mut command = self.kube_scheduler_command(settings);
        command
            .args(["--bind-address=127.0.0.1", "--authorization-always-allow-paths=/metrics"])
            .args([
                format!("--secure-port={port}"),
                format!("--tls-cert-file={}/pki/apiserver.crt", folder.display()),
                format!("--tls-private-key-file={}/pki/apiserver.key", folder.display()),
            ]);
        let kubeconfig = folder.join("kubeconfig-metrics");
        write_kubeconfig(&kubeconfig, self.setup.server_at(&port), json!({}));
        let api = Api::from_kubeconfig(&kubeconfig).expect("a client");
        MeteredScheduler {
            api,
            _process: Process::spawn(&mut command, LOG_LINES_SHOWN),
            _port: port,
        }
    }

    fn kube_scheduler_command(&self, settings: Value) -> Command {
        let mut config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": false},
            "clientConnection":
                {"kubeconfig": self.kubeconfig(), "qps": CLIENT_QPS, "burst": CLIENT_QPS},
        });
        merge(&mut config, settings);
        let file = Replica::settings_file(self, &config);
        let mut command = program("kube-scheduler");
        // It is measured beside Stowage, so it collects its garbage as it does anywhere else.
        command.env_remove("GOGC");
        command.arg("--config").arg(file).args(self.setup.feature_gates());
        command
    }

    /// Starts kube-controller-manager with the named controllers, such as `job-controller`.
    pub fn controller_manager(&self, controllers: &[&str]) -> Process {
        let mut command = program("kube-controller-manager");
        command.args(["--secure-port=0", "--leader-elect=false"]).args([
            format!("--kubeconfig={}", self.kubeconfig().display()),
            format!("--controllers={}", controllers.join(",")),
            format!("--flex-volume-plugin-dir={}/flex", self.setup.folder.path().display()),
            format!("--kube-api-qps={CLIENT_QPS}"),
            format!("--kube-api-burst={CLIENT_QPS}"),
        ]);
        command.args(self.setup.feature_gates());
        Process::spawn(&mut command, LOG_LINES_SHOWN)
    }

    /// Runs `kubectl` against this control plane and returns what it printed.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        let output = program("kubectl")
            .env("KUBECONFIG", self.kubeconfig())
            .env("KUBECACHEDIR", self.setup.folder.path().join("kubectl"))
            .args(arguments)
            .output()
            .expect("kubectl");
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "kubectl {arguments:?}: {complaint}");
        String::from_utf8_lossy(&output.stdout).into_owned()
    }
}

impl Setup {
    fn new() -> Self {
        let setup = Self {
            folder: TempDir::with_prefix("stowage-lab-").expect("a temporary folder"),
            api_port: Port::claim(),
            etcd_port: Port::claim(),
            etcd_peer_port: Port::claim(),
            has_dra_gates: false,
        };
        let folder = setup.folder.path();
        // Each control plane has its own token, so that a leftover client of an earlier test cannot
        // use a port that is reused.
        let token = RandomState::new().hash_one(folder).to_string();
        fs::write(folder.join("tokens.csv"), format!("{token},admin,admin,system:masters\n"))
            .expect("a token file");
        setup.write_kubeconfig(&setup.kubeconfig(), &token);
        setup
    }

    fn feature_gates(&self) -> Option<&'static str> {
        self.has_dra_gates.then_some(DRA_GATES)
    }

    fn write_kubeconfig(&self, path: &Path, token: &str) {
        write_kubeconfig(path, self.server_at(&self.api_port), json!({"token": token}));
    }

    /// A kubeconfig's entry for a server that has the API server's certificate.
    fn server_at(&self, port: &Port) -> Value {
        json!({
            "server": format!("https://127.0.0.1:{port}"),
            "certificate-authority": self.folder.path().join("pki/apiserver.crt"),
        })
    }

    fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    fn start_etcd(&self) -> Process {
        let clients = format!("http://127.0.0.1:{}", self.etcd_port);
        let peers = format!("http://127.0.0.1:{}", self.etcd_peer_port);
        let mut command = program("etcd");
        command.args([
            &format!("--data-dir={}/etcd", self.folder.path().display()),
            &format!("--listen-client-urls={clients}"),
            &format!("--advertise-client-urls={clients}"),
            &format!("--listen-peer-urls={peers}"),
            &format!("--initial-advertise-peer-urls={peers}"),
            &format!("--initial-cluster=default={peers}"),
            "--heartbeat-interval=10",
            "--election-timeout=100",
            "--quota-backend-bytes=8589934592",
            "--experimental-watch-progress-notify-interval=5s",
            "--unsafe-no-fsync",
            "--logger=zap",
        ]);
        Process::spawn(&mut command, LOG_LINES_SHOWN)
    }

    fn start_api_server(&self) -> (Process, Api) {
        let folder = self.folder.path().display();
        let mut command = program("kube-apiserver");
        command.args([
            &format!("--etcd-servers=http://127.0.0.1:{}", self.etcd_port),
            &format!("--secure-port={}", self.api_port),
            // It makes this key and its certificate itself.
            &format!("--cert-dir={folder}/pki"),
            &format!("--service-account-key-file={folder}/pki/apiserver.key"),
            &format!("--service-account-signing-key-file={folder}/pki/apiserver.key"),
            &format!("--service-account-issuer=https://127.0.0.1:{}", self.api_port),
            &format!("--token-auth-file={folder}/tokens.csv"),
            "--authorization-mode=RBAC",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            // No controller is there to lift the taints and finalizers that these two add.
            "--disable-admission-plugins=TaintNodesByCondition,StorageObjectInUseProtection",
            "--allow-privileged=true",
        ]);
        if let Some(gates) = self.feature_gates() {
            command.args([gates, "--runtime-config=resource.k8s.io/v1alpha3=true"]);
        }
        let mut server = Process::spawn(&mut command, LOG_LINES_SHOWN);
        let mut ready = None;
        server.wait_until_ready(|| {
            ready = Api::from_kubeconfig(&self.kubeconfig()).filter(|api| {
                let answers = |path| api.raw(Method::GET, path, &Value::Null).is_ok();
                answers("/readyz") && answers("/api/v1/namespaces/default")
            });
            ready.is_some()
        });
        (server, ready.expect("a client of the ready server"))
    }
}

pub(crate) fn program(name: &str) -> Command {
    let mut command = Command::new(PROGRAMS.join(name));
    // Spends memory to save CPU, which is what a small test machine lacks.
    command.env("GOGC", "300");
    command
}

pub(crate) fn write_kubeconfig(path: &Path, cluster: Value, user: Value) {
    write_json(
        path,
        &json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": user}],
        }),
    );
}

fn write_json(path: &Path, value: &Value) {
    fs::write(path, value.to_string()).expect("a file in the temporary folder");
}
