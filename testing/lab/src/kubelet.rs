//! A stand-in for the kubelets of all nodes.
//!
//! Like a real kubelet it admits one pod at a time on each node, in no promised order, and calls
//! the device plugin once for each container. It runs nothing: it only reports pods as running.

mod status;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use http::Method;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::plugin::{Plugin, path_of, persist};
use crate::pods::{containers, milli_request};
use crate::{Api, Change, Grant, Object, PluginStyle, Vendor, Watch, locked, node_path};

pub(crate) const SLOW_TO_INITIALIZE: &str = "lab.stowage.dev/slow-to-initialize";
pub(crate) const SLOW_TO_STOP: &str = "lab.stowage.dev/slow-to-stop";

/// How many nodes can be at work at once.
const WORKERS: usize = 6;

/// How the stand-in behaves.
#[derive(Clone, Copy, Debug)]
pub struct KubeletOptions {
    /// Decides the order of admission and the pauses.
    pub seed: u64,
    /// The longest pause before an admission. The pause exposes a scheduler that binds the next pod
    /// too early.
    pub longest_pause: Duration,
    /// How the device plugin finds its pod.
    pub plugin: PluginStyle,
}

impl Default for KubeletOptions {
    fn default() -> Self {
        Self { seed: 0, longest_pause: Duration::from_millis(20), plugin: PluginStyle::default() }
    }
}

/// The kubelets and device plugins of all nodes. They stop when this is dropped.
pub struct Kubelet {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    watch: Watch,
}

struct Shared {
    api: Api,
    options: KubeletOptions,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    /// Bound pods by UID, with how far the kubelet has taken each.
    pods: HashMap<String, (Value, Stage)>,
    /// UIDs of the pods to admit or to stop, by node.
    due: BTreeMap<String, BTreeSet<String>>,
    busy_nodes: BTreeSet<String>,
    /// Bound pods that the plugin has yet to serve, by UID.
    in_flight: HashMap<String, Value>,
    grants: Vec<Grant>,
    faults: BTreeSet<String>,
    random: ChaCha8Rng,
    paused: bool,
    stopping: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    New,
    Admitted,
    Stopped,
}

impl Kubelet {
    /// Starts serving every pod that is, or comes to be, bound.
    pub fn start(api: &Api, options: KubeletOptions) -> Self {
        let state = Mutex::new(State {
            pods: HashMap::new(),
            due: BTreeMap::new(),
            busy_nodes: BTreeSet::new(),
            in_flight: HashMap::new(),
            grants: Vec::new(),
            faults: BTreeSet::new(),
            random: ChaCha8Rng::seed_from_u64(options.seed),
            paused: false,
            stopping: false,
        });
        let shared = Arc::new(Shared { api: api.clone(), options, state, changed: Condvar::new() });
        let watcher = Arc::clone(&shared);
        let watch = Watch::start(api, "/api/v1/pods", move |changes| {
            watcher.update(|state| state.observe(changes));
        });
        let spawn_worker = |_| {
            let shared = Arc::clone(&shared);
            thread::spawn(move || shared.work())
        };
        Self { workers: (0..WORKERS).map(spawn_worker).collect(), shared, watch }
    }

    /// Starts no more admissions or deletions until [`Kubelet::resume`].
    pub fn pause(&self) {
        self.shared.update(|state| state.paused = true);
    }

    /// Carries on after [`Kubelet::pause`].
    pub fn resume(&self) {
        self.shared.update(|state| state.paused = false);
    }

    /// Ends the running init container of a pod that is slow to initialize, and starts the next.
    #[track_caller]
    pub fn finish_init_container(&self, name: &str) {
        let pod = self.shared.api.pod(name);
        assert_eq!(pod.phase(), "Pending", "{name} is not initializing");
        let finished = status::finished_init_containers(&pod) + 1;
        self.shared.report(&pod, status::after_init_containers(&pod, finished));
    }

    /// Whether its watch has reached this very version of a bound pod.
    pub fn has_seen(&self, pod: &Value) -> bool {
        let state = locked(&self.shared.state);
        state.pods.get(pod.uid()).is_some_and(|(seen, _)| seen.version() == pod.version())
    }

    /// What each device container has really been given, in order of admission.
    pub fn grants(&self) -> Vec<Grant> {
        locked(&self.shared.state).grants.clone()
    }

    /// Every failed admission, every container that got other devices than its record names, and
    /// every moment at which a node had two pods in flight.
    pub fn faults(&self) -> Vec<String> {
        let is_whole = self.watch.is_alive() && !self.workers.iter().any(JoinHandle::is_finished);
        assert!(is_whole, "the stand-in kubelet has crashed");
        locked(&self.shared.state).faults.iter().cloned().collect()
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.shared.update(|state| state.stopping = true);
        for worker in self.workers.drain(..) {
            let _ = worker.join();
        }
    }
}

impl State {
    fn observe(&mut self, changes: &[Change]) {
        for change in changes {
            match *change {
                Change::Put(pod) if pod.node().is_some() => self.track(pod),
                Change::Put(_) => {}
                Change::Gone(uid) => {
                    self.in_flight.remove(uid);
                    self.pods.remove(uid);
                }
            }
        }
        let mut by_node = HashMap::new();
        for pod in self.in_flight.values() {
            let node = pod.text("/spec/nodeName");
            if let Some(other) = by_node.insert(node, pod.name()) {
                let (first, second) = (other.min(pod.name()), other.max(pod.name()));
                self.faults.insert(format!("{first} and {second} were both in flight on {node}"));
            }
        }
    }

    fn track(&mut self, pod: &Value) {
        let uid = pod.uid().to_owned();
        let is_new = pod.phase() == "Pending" && pod["status"]["startTime"].is_null();
        if is_new && Vendor::ALL.iter().any(|vendor| vendor.has_work_left(pod)) {
            self.in_flight.insert(uid.clone(), pod.clone());
        } else {
            self.in_flight.remove(&uid);
        }
        let stage = match self.pods.get(&uid) {
            Some(&(_, stage)) if stage != Stage::New => stage,
            _ if is_new => Stage::New,
            _ => Stage::Admitted,
        };
        if next_stage(pod, stage).is_some() {
            self.due.entry(pod.text("/spec/nodeName").to_owned()).or_default().insert(uid.clone());
        }
        self.pods.insert(uid, (pod.clone(), stage));
    }

    /// Takes a random due pod of a random idle node, and moves it on by one stage.
    fn take_due(&mut self) -> Option<(Value, Stage)> {
        loop {
            self.due.retain(|_, uids| !uids.is_empty());
            let idle = self.due.iter_mut().filter(|(node, _)| !self.busy_nodes.contains(*node));
            let mut idle: Vec<_> = idle.collect();
            if self.paused || idle.is_empty() {
                return None;
            }
            let (node, uids) = idle.swap_remove(self.random.random_range(..idle.len()));
            // UIDs differ from run to run, so the seed picks among names.
            let mut pods: Vec<_> = uids.iter().filter_map(|uid| self.pods.get(uid)).collect();
            pods.sort_by_key(|(pod, _)| (pod.namespace(), pod.name()));
            if pods.is_empty() {
                uids.clear();
                continue;
            }
            let (pod, stage) = pods[self.random.random_range(..pods.len())].clone();
            let next = next_stage(&pod, stage);
            if next.and_then(|next| next_stage(&pod, next)).is_none() {
                uids.remove(pod.uid());
            }
            if let Some(next) = next {
                self.busy_nodes.insert(node.clone());
                self.pods.insert(pod.uid().to_owned(), (pod.clone(), next));
                return Some((pod, next));
            }
        }
    }
}

/// A real kubelet admits a pod even when it is already being deleted, and only then stops it.
fn next_stage(pod: &Value, stage: Stage) -> Option<Stage> {
    let may_stop = pod.is_being_deleted() && pod.annotation(SLOW_TO_STOP).is_none();
    match stage {
        Stage::New if !pod.is_over() => Some(Stage::Admitted),
        Stage::New | Stage::Admitted if may_stop => Some(Stage::Stopped),
        _ => None,
    }
}

impl Shared {
    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut locked(&self.state));
        self.changed.notify_all();
    }

    fn work(&self) {
        let mut state = locked(&self.state);
        while !state.stopping {
            let Some((pod, stage)) = state.take_due() else {
                state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            let pause = self.options.longest_pause.mul_f64(state.random.random());
            drop(state);
            if stage == Stage::Admitted {
                thread::sleep(pause);
                self.admit(&pod);
            } else {
                self.stop(&pod);
            }
            state = locked(&self.state);
            state.busy_nodes.remove(pod.text("/spec/nodeName"));
        }
    }

    fn admit(&self, pod: &Value) {
        if let Err(cause) = self.allocate_devices(pod) {
            // A pod that vanished during its admission is nobody's fault.
            if self.report(pod, status::refused(&cause)) {
                self.fault(format!("{} failed admission: {cause}", pod.name()));
            }
            return;
        }
        let finished = if pod.annotation(SLOW_TO_INITIALIZE).is_some() { 0 } else { usize::MAX };
        self.report(pod, status::after_init_containers(pod, finished));
    }

    fn allocate_devices(&self, pod: &Value) -> Result<(), String> {
        let node = pod.text("/spec/nodeName");
        for (index, container) in containers(pod).enumerate() {
            for vendor in Vendor::ALL {
                let count = milli_request(container, vendor.count) / 1000;
                let Some(object) = (count > 0).then(|| self.with_plugin(node, vendor)).flatten()
                else {
                    continue;
                };
                let plugin = Plugin { api: &self.api, node, vendor, style: self.options.plugin };
                let shares = plugin.allocate(&object, count as usize)?;
                let container = container.text("/name").to_owned();
                let grant = Grant { pod: pod.name().to_owned(), container, shares };
                let recorded = vendor.record(pod).into_iter().nth(index).unwrap_or_default();
                if grant.shares != recorded {
                    self.fault(format!("{grant:?} differs from its record, {recorded:?}"));
                }
                locked(&self.state).grants.push(grant);
            }
        }
        Ok(())
    }

    /// The node, unless it has no register annotation. Then the resource is a plain count, which needs
    /// no plugin of ours.
    fn with_plugin(&self, node: &str, vendor: Vendor) -> Option<Value> {
        persist(&self.api, Method::GET, &node_path(node), &Value::Null)
            .ok()
            .filter(|node| node.annotation(vendor.register).is_some())
    }

    fn stop(&self, pod: &Value) {
        if !pod.is_over() {
            self.report(pod, json!({"phase": "Failed"}));
        }
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid()}});
        // It is refused only if the pod is gone already.
        let _ = persist(&self.api, Method::DELETE, &path_of(pod), &options);
    }

    /// Writes a pod's status, and tells whether the pod was still there.
    fn report(&self, pod: &Value, status: Value) -> bool {
        let patch = json!({"metadata": {"uid": pod.uid()}, "status": status});
        match persist(&self.api, Method::PATCH, &format!("{}/status", path_of(pod)), &patch) {
            Ok(_) => true,
            Err(refusal) if refusal.code == Some(404) => false,
            Err(refusal) if refusal.message.contains("metadata.uid") => false,
            Err(refusal) => panic!("cannot write the status of {}: {refusal:?}", pod.name()),
        }
    }

    fn fault(&self, fault: String) {
        locked(&self.state).faults.insert(fault);
    }
}
