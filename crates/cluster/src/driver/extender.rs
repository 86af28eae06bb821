//! Answers kube-scheduler: which node has the devices, and then whether the pod is bound.
//!
//! The core's queue is never worked in this role. Devices are held at the filter, and the bind goes
//! through the same binder and lock queue as any other.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use stowage_api::objects::Pod;
use stowage_api::{Context, Translator, admission};
use stowage_core::model::{self, Moment, Name, PodState};
use stowage_core::reason::Blocker;
use stowage_core::{Event, Scheduler};

use super::Driver;
use super::agenda::Job;
use super::binder::Stage;
use super::takeover::Role;
use crate::protocol::Now;

/// How long devices are held for a bind that does not come.
const HOLD: Duration = Duration::from_secs(30);
/// How long a question waits for our watch to catch up with kube-scheduler's.
const PATIENCE: Duration = Duration::from_secs(10);

/// How long a bind may wait for the node's lock. After 30 s kube-scheduler gives the pod's CPUs to others.
const LONGEST_QUEUEING: Duration = Duration::from_secs(20);

type Reply<T> = Box<dyn FnOnce(Result<T, String>) + Send>;

/// What kube-scheduler asks, with what to do with the answer.
pub enum Question {
    /// Which of these nodes is to have this pod?
    Filter(Box<Pod>, Vec<Name>, Reply<Filtered>),
    /// Bind the pod with this uid to this node.
    Bind(Name, Name, Reply<()>),
}

/// The answer to a filter.
#[derive(Debug, Default)]
pub struct Filtered {
    /// The nodes that remain.
    pub nodes: Vec<Name>,
    /// If none does, the objection of each.
    pub failed: BTreeMap<Name, String>,
}

impl Question {
    fn decline(self, cause: &str) {
        match self {
            Self::Filter(.., reply) => reply(Err(cause.to_owned())),
            Self::Bind(.., reply) => reply(Err(cause.to_owned())),
        }
    }
}

#[derive(Default)]
pub(super) struct Extender {
    /// Each with its deadline, oldest first.
    questions: VecDeque<(Moment, Question)>,
    /// When the hold of each uid expires.
    holds: BTreeMap<Name, Moment>,
    /// By uid: until when the bind may queue, and who waits for its end.
    binding: BTreeMap<Name, (Option<Moment>, Vec<Reply<()>>)>,
}

impl Extender {
    pub fn next_alarm(&self) -> Option<Moment> {
        let expiries =
            self.holds.values().copied().chain(self.binding.values().filter_map(|own| own.0));
        expiries.chain(self.questions.front().map(|(deadline, _)| *deadline)).min()
    }

    pub fn end_bind(&mut self, uid: &Name, outcome: Result<(), &str>) {
        for reply in self.binding.remove(uid).unwrap_or_default().1 {
            reply(outcome.map_err(str::to_owned));
        }
    }
}

impl Filtered {
    /// Holds devices for the pod in `core`. A pod that wants none keeps all its nodes.
    pub fn by(core: &mut Scheduler, translator: &Translator, pod: &Pod, nodes: Vec<Name>) -> Self {
        let Some(pod) = for_devices(translator, pod).filter(wants_devices) else {
            return Self { nodes, ..Self::default() };
        };
        match core.hold(pod, &nodes) {
            Ok(placement) => Self { nodes: vec![placement.node.name.clone()], ..Self::default() },
            Err(objections) => {
                let failed =
                    objections.into_iter().map(|(node, why)| (node, translator.describe(&why)));
                Self { failed: failed.collect(), ..Self::default() }
            }
        }
    }
}

fn wants_devices(pod: &model::Pod) -> bool {
    !pod.shape.devices.is_empty() || matches!(pod.state, PodState::Blocked(_))
}

/// The pod, with no objection to features that are kube-scheduler's to provide.
fn for_devices(translator: &Translator, pod: &Pod) -> Option<model::Pod> {
    let context = Context { ours: true, epoch: jiff::Timestamp::UNIX_EPOCH, offline: false };
    let Event::Pod(mut own) = translator.pod(pod, context) else { return None };
    let is_plain =
        || admission::review(translator.profiles(), pod).is_ok_and(|it| !it.uses_devices);
    if matches!(own.state, PodState::Blocked(Blocker::Unsupported(_)))
        && (!own.shape.devices.is_empty() || is_plain())
    {
        own.state = PodState::default();
    }
    Some(*own)
}

impl Driver {
    /// From now on it places nothing, and answers [`Question`]s instead.
    pub fn act_as_extender(&mut self) {
        self.extender = Some(Extender::default());
    }

    /// Takes a question. It is answered during a later poll, or at once by a standby.
    pub fn ask(&mut self, question: Question, now: Now) {
        match (&mut self.extender, &self.role) {
            (None, _) | (_, Role::Standby | Role::Retiring { .. }) => {
                question.decline("this replica does not lead")
            }
            (Some(extender), _) => extender.questions.push_back((now.moment + PATIENCE, question)),
        }
    }

    pub(super) fn serve_questions(&mut self) {
        let Some(mut extender) = self.extender.take() else { return };
        let now = self.now.moment;
        // Without a budget the core only runs its timers.
        self.core.step(now, 0);
        for (uid, _) in extender.holds.extract_if(.., |_, expiry| *expiry <= now) {
            self.core.release_hold(&uid);
        }
        for (deadline, question) in std::mem::take(&mut extender.questions) {
            let knows_pod =
                !matches!(&question, Question::Bind(uid, ..) if self.pods.target(uid).is_none());
            match question {
                _ if !self.is_placing() || !knows_pod => match deadline <= now {
                    true => question.decline(if self.is_synced() {
                        "the pod has not been seen in the cluster"
                    } else {
                        "the cluster has not been read yet"
                    }),
                    false => extender.questions.push_back((deadline, question)),
                },
                Question::Filter(pod, nodes, reply) => {
                    reply(Ok(self.filter(&mut extender, &pod, nodes)))
                }
                Question::Bind(uid, node, reply) => {
                    match self.begin_bind(&mut extender, &uid, node) {
                        Ok(()) => extender
                            .binding
                            .entry(uid)
                            .or_insert((Some(now + LONGEST_QUEUEING), Vec::new()))
                            .1
                            .push(reply),
                        Err(cause) => reply(Err(cause)),
                    }
                }
            }
        }
        for (uid, (deadline, _)) in &mut extender.binding {
            if deadline.take_if(|deadline| *deadline <= now).is_some() {
                self.abandon_if_queued(uid, "the node's lock stayed busy for too long");
            }
        }
        // A bind that landed or was refused has been answered already.
        for (_, (_, replies)) in
            extender.binding.extract_if(.., |uid, _| !self.binds.contains_key(uid))
        {
            replies
                .into_iter()
                .for_each(|reply| reply(Err("the pod is gone, or bound elsewhere".to_owned())));
        }
        self.extender = Some(extender);
    }

    fn abandon_if_queued(&mut self, uid: &Name, why: &str) {
        if let Some(bind) =
            self.binds.get_mut(uid).filter(|bind| matches!(bind.stage, Stage::Queued))
        {
            bind.give_up(why.into());
            self.wake(Job::Bind(uid.clone()));
        }
    }

    fn filter(&mut self, extender: &mut Extender, pod: &Pod, mut nodes: Vec<Name>) -> Filtered {
        let uid = &pod.metadata.uid.0;
        // kube-scheduler has given up on a bind that may still succeed, so the place must stay.
        if let Some(bind) = self.binds.get(uid) {
            nodes.retain(|node| *node == bind.placement.node.name);
            if nodes.is_empty() {
                self.abandon_if_queued(uid, "kube-scheduler has ruled out its node");
            }
            return Filtered { nodes, ..Filtered::default() };
        }
        extender.holds.insert(uid.clone(), self.now.moment + HOLD);
        Filtered::by(&mut self.core, &self.translator, pod, nodes)
    }

    fn begin_bind(
        &mut self,
        extender: &mut Extender,
        uid: &Name,
        node: Name,
    ) -> Result<(), String> {
        if let Some(bind) = self.binds.get(uid) {
            let target = &bind.placement.node.name;
            return (*target == node).then_some(()).ok_or(format!("it is being bound to {target}"));
        }
        let unbound =
            self.pods.unbound(uid).and_then(|it| for_devices(&self.translator, &it.object));
        let pod = unbound.ok_or("the pod is bound already, or is being deleted")?;
        // The filter's choice may have expired, and the pod that it saw was only a request's word.
        extender.holds.remove(uid);
        let placement = self.core.hold(pod, &[node]).map_err(|objections| {
            objections.iter().map(|(_, why)| self.translator.describe(why)).collect::<String>()
        })?;
        self.start_bind(uid.clone(), placement);
        Ok(())
    }
}
