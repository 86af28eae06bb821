//! The set-up that the live tests share, and the words that they are written in.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use stowage_lab::*;

pub const STOWAGE: &str = env!("CARGO_BIN_EXE_stowage");
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/stowage";
const ROLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/rbac.yaml");

/// How long a test watches for something that must not happen.
pub const A_WHILE: Duration = Duration::from_secs(1);

/// A control plane with a stand-in kubelet and an auditor, but no scheduler yet.
pub struct Cluster {
    pub api: Api,
    pub kubelet: Kubelet,
    pub auditor: Auditor,
    /// Every scheduler runs under the roles that we ship, and under no others.
    pub account: Account,
    pub plane: ControlPlane,
}

impl Cluster {
    pub fn with_nodes(nodes: impl IntoIterator<Item = NodeBuilder>) -> Self {
        Self::start(KubeletOptions::default(), nodes)
    }

    /// One node called `n1`, with NVIDIA cards.
    pub fn with_cards(count: usize, mib: u64) -> Self {
        Self::with_nodes([node("n1").cards(count, mib)])
    }

    pub fn start(options: KubeletOptions, nodes: impl IntoIterator<Item = NodeBuilder>) -> Self {
        Self::on(ControlPlane::start(), options, nodes)
    }

    pub fn on(
        plane: ControlPlane,
        options: KubeletOptions,
        nodes: impl IntoIterator<Item = NodeBuilder>,
    ) -> Self {
        let api = plane.api().clone();
        api.create_all(nodes);
        plane.kubectl(&["create", "--validate=false", "-f", ROLES]);
        let account = plane.log_in("kube-system", "stowage");
        eventually("the roles are in force", || {
            account.api.try_get(LEASE).is_err_and(|refusal| refusal.code == Some(404))
        });
        let (kubelet, auditor) = (Kubelet::start(&api, options), Auditor::start(&api));
        Self { api, kubelet, auditor, account, plane }
    }

    /// A lone scheduler, without leader election.
    pub fn scheduler(&self) -> Scheduler {
        lone_scheduler(&self.account.kubeconfig).ready()
    }

    /// A lone scheduler behind a proxy.
    pub fn proxied_scheduler(&self) -> (Proxy, Scheduler) {
        let proxy = self.proxy();
        let scheduler = lone_scheduler(proxy.kubeconfig()).ready();
        (proxy, scheduler)
    }

    pub fn proxy(&self) -> Proxy {
        Proxy::start(&self.account.api, 0)
    }

    /// A scheduler with default settings, which elects a leader.
    pub fn replica(&self) -> Scheduler {
        replica(&self.account.kubeconfig).ready()
    }

    /// The identity in the Lease, if it is held.
    pub fn lease_holder(&self) -> Option<String> {
        let holder = self.api.find(LEASE)?.text("/spec/holderIdentity").to_owned();
        (!holder.is_empty()).then_some(holder)
    }

    /// Waits until someone other than `former` holds the Lease.
    #[track_caller]
    pub fn await_leader(&self, former: Option<&str>) -> String {
        let mut holder = None;
        eventually("a new leader holds the lease", || {
            holder = self.lease_holder().filter(|holder| Some(holder.as_str()) != former);
            holder.is_some()
        });
        holder.unwrap()
    }

    /// Creates a pod and waits until it runs.
    #[track_caller]
    pub fn run(&self, pod: PodBuilder) -> Value {
        self.await_running(self.api.create(pod).name())
    }

    /// Puts a pod on `n1` that is running already, without the plugin's doing.
    pub fn plant(&self, pod: PodBuilder) {
        self.kubelet.pause();
        let running = json!({"status": {"phase": "Running"}});
        let pod = self.api.create_with_status(bound_to("n1", pod).with(running));
        eventually("the kubelet has seen it running", || self.kubelet.has_seen(&pod));
        self.kubelet.resume();
    }

    /// Creates a pod that must wait, and returns the reason that it is given.
    #[track_caller]
    pub fn submit_waiting(&self, pod: PodBuilder) -> String {
        self.await_waiting(self.api.create(pod).name())
    }

    #[track_caller]
    pub fn await_pod(&self, name: &str, state: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut pod = Value::Null;
        eventually(&format!("{name} {state}"), || {
            pod = self.api.pod(name);
            holds(&pod)
        });
        pod
    }

    #[track_caller]
    pub fn await_bound(&self, name: &str) -> Value {
        self.await_pod(name, "is bound", |pod| pod.node().is_some())
    }

    #[track_caller]
    pub fn await_running(&self, name: &str) -> Value {
        let pod = self.await_pod(name, "runs", |pod| pod.phase() != "Pending");
        assert_eq!(pod.phase(), "Running", "{name}: {}", pod["status"]);
        pod
    }

    /// Waits until a pod says why it waits, and returns that.
    #[track_caller]
    pub fn await_waiting(&self, name: &str) -> String {
        let is_judged = |pod: &Value| pod.node().is_some() || pod.why_waiting().is_some();
        let pod = self.await_pod(name, "says why it waits", is_judged);
        assert_eq!(pod.node(), None, "{name} should wait");
        pod.why_waiting().unwrap().to_owned()
    }

    /// Waits until exactly so many pods run and so many others say why they wait.
    #[track_caller]
    pub fn await_counts(&self, running: usize, waiting: usize) {
        eventually(&format!("{running} pods run and {waiting} wait"), || {
            counts(&self.api.pods()) == (running, waiting)
        });
    }

    #[track_caller]
    pub fn assert_stays_unbound(&self, name: &str) {
        throughout(A_WHILE, &format!("{name} is unbound"), || self.api.pod(name).node().is_none());
    }

    /// Shows that the scheduler sees exactly `mib` free on the emptiest card.
    #[track_caller]
    pub fn assert_free_mib(&self, mib: u64) {
        self.submit_waiting(pod("too-large", Ask::slice(mib + 1)));
        self.api.delete(&pod_path("too-large"));
        if mib > 0 {
            self.run(pod("just-right", Ask::slice(mib)));
            self.api.delete(&pod_path("just-right"));
        }
    }

    pub fn lock(&self, node: &str) -> Option<String> {
        self.api.get(&node_path(node)).annotation(NODE_LOCK).map(str::to_owned)
    }

    /// The events of one reason about a pod of the default namespace.
    pub fn events(&self, pod: &str, reason: &str) -> Vec<Value> {
        let selector = format!("involvedObject.name%3D{pod},reason%3D{reason}");
        self.api.list(&format!("/api/v1/namespaces/default/events?fieldSelector={selector}"))
    }

    /// Creates the priority class `high`. Pods without a class rank below it.
    pub fn add_high_priority(&self) {
        self.api.create(json!({
            "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass",
            "metadata": {"name": "high"}, "value": 1000,
        }));
        // Admission learns of the class a moment later.
        let trial = Value::from(high_priority(pod("trial", Ask::nothing())));
        let path = format!("{}?dryRun=All", collection_path(&trial));
        eventually("pods may name the class", || {
            self.api.call(http::Method::POST, &path, &trial).is_ok()
        });
    }

    /// What every test ends on: nothing was ever overcommitted, every container got its own
    /// devices, and no node is left locked.
    #[track_caller]
    pub fn assert_sound(&self) {
        assert_eq!(self.auditor.violations(), [""; 0]);
        assert_eq!(self.kubelet.faults(), [""; 0]);
        eventually("no node is locked", || {
            self.api.list("/api/v1/nodes").iter().all(|node| node.annotation(NODE_LOCK).is_none())
        });
    }
}

/// The scheduler under test: the one just built, unless `STOWAGE_BINARY` names another.
pub fn stowage() -> String {
    std::env::var("STOWAGE_BINARY").unwrap_or_else(|_| STOWAGE.to_owned())
}

pub fn lone_scheduler(kubeconfig: &Path) -> Scheduler {
    Scheduler::spawn(&stowage(), kubeconfig, &["--leader-elect=false"])
}

pub fn replica(kubeconfig: &Path) -> Scheduler {
    Scheduler::spawn(&stowage(), kubeconfig, &[])
}

/// Forty pods whose slices all differ, so that a swap would show. Together they fill four cards
/// of 16,000 MiB to about two thirds.
pub fn forty_slices() -> impl Iterator<Item = PodBuilder> {
    (0..40).map(|index| pod(&format!("slice-{index}"), Ask::slice(1000 + index)))
}

pub fn high_priority(pod: PodBuilder) -> PodBuilder {
    pod.spec(json!({"priorityClassName": "high"}))
}

pub fn only_on(node: &str, pod: PodBuilder) -> PodBuilder {
    pod.spec(json!({"nodeSelector": {"kubernetes.io/hostname": node}}))
}

/// How many of `pods` run, and how many say why they wait.
pub fn counts(pods: &[Value]) -> (usize, usize) {
    let running = pods.iter().filter(|pod| pod.phase() == "Running").count();
    (running, pods.iter().filter(|pod| pod.why_waiting().is_some()).count())
}

/// The NVIDIA cards in a pod's record.
pub fn cards_of(pod: &Value) -> Vec<String> {
    Vendor::NVIDIA.record(pod).into_iter().flatten().map(|share| share.card).collect()
}

#[track_caller]
pub fn assert_mentions(message: &str, facts: &[&str]) {
    for fact in facts {
        assert!(message.contains(fact), "{message:?} should mention {fact:?}");
    }
}

/// A number from the environment, for runs that are larger than the default.
pub fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

pub fn of_scheduler(scheduler: &str, pod: PodBuilder) -> PodBuilder {
    pod.spec(json!({"schedulerName": scheduler}))
}

/// A pod of one slice on `n1`, as HAMi's scheduler leaves it just before it binds it.
pub fn placed_by_hami(name: &str, card: &str, mib: u64) -> PodBuilder {
    let record = format!("{card},NVIDIA,{mib},0:;");
    of_scheduler("hami-scheduler", pod(name, Ask::slice(mib)))
        .annotation(Vendor::NVIDIA.allocated, &record)
        .annotation(Vendor::NVIDIA.to_allocate, &record)
        .annotation("hami.io/vgpu-node", "n1")
        .annotation("hami.io/bind-time", "1700000000")
        .annotation(BIND_PHASE, "allocating")
}

pub fn bound_to(node: &str, pod: PodBuilder) -> PodBuilder {
    pod.spec(json!({"nodeName": node}))
}
