//! The front end of `stowage extender`: tells kube-scheduler which node has the devices, and then
//! binds the pod.
//!
//! The core's queue is never used. A filter request holds devices for the pod, and the bind request
//! goes through the same binder and node locks as any other bind.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use stowage_api::objects::Pod;
use stowage_api::{Context, Translator, admission};
use stowage_core::model::{self, Moment, Name, PodState};
use stowage_core::reason::Blocker;
use stowage_core::{Event, Scheduler};

use super::{Backend, FrontEnd};
use crate::driver::handle::{Handle, Reporter};
use crate::driver::progress::PodProgress;

/// How long devices are held for a bind request that does not come.
const HOLD_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a request waits for our watch to catch up with kube-scheduler's.
const WATCH_LAG_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a bind may wait for the node's lock. It is less than the 30 s after which
/// kube-scheduler gives the pod's CPUs to others.
const LOCK_TIMEOUT: Duration = Duration::from_secs(20);

type Callback<T> = Box<dyn FnOnce(Result<T, String>) + Send>;

/// What kube-scheduler asks, with the function that takes the answer.
pub enum ExtenderRequest {
    /// Choose which of these nodes gets this pod.
    Filter(Box<Pod>, Vec<Name>, Callback<FilterResult>),
    /// Bind the pod with this uid to this node.
    Bind(Name, Name, Callback<()>),
}

impl ExtenderRequest {
    fn fail(self, cause: &str) {
        match self {
            Self::Filter(.., respond) => respond(Err(cause.to_owned())),
            Self::Bind(.., respond) => respond(Err(cause.to_owned())),
        }
    }
}

/// The answer to a filter request.
#[derive(Debug, Default)]
pub struct FilterResult {
    /// The nodes that passed.
    pub nodes: Vec<Name>,
    /// If no node passed, why each was rejected.
    pub failed: BTreeMap<Name, String>,
}

impl FilterResult {
    /// Holds devices for the pod in `core`. A pod that asks for none passes on all its nodes.
    pub(crate) fn hold_devices(
        core: &mut Scheduler,
        translator: &Translator,
        pod: &Pod,
        nodes: Vec<Name>,
    ) -> Self {
        let Some(pod) = translate(translator, pod).filter(wants_devices) else {
            return Self { nodes, ..Self::default() };
        };
        let namespace = pod.key.namespace.clone();
        match core.hold(pod, &nodes) {
            Ok(placement) => Self { nodes: vec![placement.node.name.clone()], ..Self::default() },
            Err(rejections) => {
                let failed = rejections
                    .into_iter()
                    .map(|(node, why)| (node, translator.describe(&why, &namespace)));
                Self { failed: failed.collect(), ..Self::default() }
            }
        }
    }
}

/// A bind whose result kube-scheduler is waiting for.
struct AwaitedBind {
    /// When to stop waiting for the node's lock. `None` once that time has passed.
    lock_deadline: Option<Moment>,
    /// There is more than one if kube-scheduler has repeated its request.
    callbacks: Vec<Callback<()>>,
}

impl AwaitedBind {
    fn respond(self, result: Result<(), &str>) {
        self.callbacks.into_iter().for_each(|respond| respond(result.map_err(str::to_owned)));
    }
}

/// Answers kube-scheduler's [`ExtenderRequest`]s.
#[derive(Default)]
pub struct Extender {
    /// Unanswered requests with their deadlines, oldest first.
    requests: VecDeque<(Moment, ExtenderRequest)>,
    /// By pod uid, when the devices that a filter request held are released.
    holds: BTreeMap<Name, Moment>,
    awaited_binds: BTreeMap<Name, AwaitedBind>,
}

impl FrontEnd for Extender {
    type Request = ExtenderRequest;

    const REPORTER: Reporter = Reporter::KubeScheduler;

    fn submit(&mut self, request: ExtenderRequest, is_leading: bool, now: Moment) {
        if is_leading {
            self.requests.push_back((now + WATCH_LAG_TIMEOUT, request));
        } else {
            request.fail("this replica does not lead");
        }
    }

    fn decide(&mut self, mut backend: Backend<'_>) {
        let now = backend.handle.now().moment;
        // With no attempts allowed, the core only runs its timers.
        backend.handle.core_mut().step(now, 0);
        for (uid, _) in self.holds.extract_if(.., |_, expiry| *expiry <= now) {
            backend.handle.core_mut().release_hold(&uid);
        }
        for (deadline, request) in std::mem::take(&mut self.requests) {
            let is_pod_unknown = matches!(&request, ExtenderRequest::Bind(uid, ..) if backend.pods.state(uid).is_none());
            if backend.is_placing && !is_pod_unknown {
                self.serve(request, &mut backend);
            } else if now < deadline {
                self.requests.push_back((deadline, request));
            } else if backend.is_synced {
                request.fail("the pod has not been seen in the cluster");
            } else {
                request.fail("the cluster has not been read yet");
            }
        }
        let Backend { binder, locks, handle, .. } = backend;
        for (uid, bind) in &mut self.awaited_binds {
            if bind.lock_deadline.take_if(|deadline| *deadline <= now).is_some() {
                let why = "the node's lock stayed busy for too long";
                binder.cancel_if_awaiting_lock(uid, why, locks, handle);
            }
        }
        // Binds that succeeded or failed have been answered in `pod_progressed` already.
        for (_, bind) in self.awaited_binds.extract_if(.., |uid, _| !binder.contains(uid)) {
            bind.respond(Err("the pod is gone, or bound elsewhere"));
        }
    }

    fn next_wake(&self, _: bool, _: &Handle) -> Option<Moment> {
        let lock_deadlines = self.awaited_binds.values().filter_map(|bind| bind.lock_deadline);
        let request_deadline = self.requests.front().map(|(deadline, _)| *deadline);
        self.holds.values().copied().chain(lock_deadlines).chain(request_deadline).min()
    }

    fn pod_progressed(&mut self, uid: &Name, progress: &PodProgress) {
        let result = match progress {
            PodProgress::Bound => Ok(()),
            PodProgress::BindFailed(message) => Err(&**message),
            _ => return,
        };
        if let Some(bind) = self.awaited_binds.remove(uid) {
            bind.respond(result);
        }
    }
}

impl Extender {
    fn serve(&mut self, request: ExtenderRequest, backend: &mut Backend<'_>) {
        match request {
            ExtenderRequest::Filter(pod, nodes, respond) => {
                respond(Ok(self.filter(&pod, nodes, backend)));
            }
            ExtenderRequest::Bind(uid, node, respond) => {
                if let Err(cause) = self.start_bind(&uid, node, backend) {
                    return respond(Err(cause));
                }
                let lock_deadline = Some(backend.handle.now().moment + LOCK_TIMEOUT);
                let new = AwaitedBind { lock_deadline, callbacks: Vec::new() };
                self.awaited_binds.entry(uid).or_insert(new).callbacks.push(respond);
            }
        }
    }

    fn filter(
        &mut self,
        pod: &Pod,
        mut nodes: Vec<Name>,
        backend: &mut Backend<'_>,
    ) -> FilterResult {
        let (Backend { binder, locks, handle, .. }, uid) = (backend, &pod.metadata.uid.0);
        // kube-scheduler has given up on a bind that may still succeed, so the placement must stay.
        if let Some(placed_on) = binder.node_of(uid) {
            nodes.retain(|node| node == placed_on);
            if nodes.is_empty() {
                let why = "kube-scheduler has ruled out its node";
                binder.cancel_if_awaiting_lock(uid, why, locks, handle);
            }
            return FilterResult { nodes, ..FilterResult::default() };
        }
        self.holds.insert(uid.clone(), handle.now().moment + HOLD_TIMEOUT);
        let translator = handle.translator().clone();
        FilterResult::hold_devices(handle.core_mut(), &translator, pod, nodes)
    }

    fn start_bind(
        &mut self,
        uid: &Name,
        node: Name,
        backend: &mut Backend<'_>,
    ) -> Result<(), String> {
        let Backend { binder, pods, handle, .. } = backend;
        match binder.node_of(uid) {
            Some(placed_on) if *placed_on == node => return Ok(()),
            Some(placed_on) => return Err(format!("it is being bound to {placed_on}")),
            None => {}
        }
        let pod = pods.pending(uid).and_then(|pod| translate(handle.translator(), pod.object()));
        let pod = pod.ok_or("the pod is bound already, or is being deleted")?;
        // The devices are chosen again: the filter's hold may have expired, and it was made for the
        // pod in the request, which need not match the pod in the cluster.
        self.holds.remove(uid);
        let namespace = pod.key.namespace.clone();
        let placement = handle.core_mut().hold(pod, &[node]).map_err(|rejections| {
            rejections
                .iter()
                .map(|(_, why)| handle.translator().describe(why, &namespace))
                .collect::<String>()
        })?;
        binder.start(uid.clone(), placement, pods, handle);
        Ok(())
    }
}

fn wants_devices(pod: &model::Pod) -> bool {
    !pod.shape.devices.is_empty() || matches!(pod.state, PodState::Blocked(_))
}

/// Translates a pod without blocking it for features that kube-scheduler provides and we lack.
fn translate(translator: &Translator, pod: &Pod) -> Option<model::Pod> {
    let context = Context { ours: true, epoch: jiff::Timestamp::UNIX_EPOCH, offline: false };
    let Event::Pod(mut translated) = translator.pod(pod, context) else { return None };
    let uses_no_devices =
        || admission::review(translator.profiles(), pod).is_ok_and(|it| !it.uses_devices);
    if matches!(translated.state, PodState::Blocked(Blocker::Unsupported(_)))
        && (!translated.shape.devices.is_empty() || uses_no_devices())
    {
        translated.state = PodState::default();
    }
    Some(*translated)
}
