//! The services that every component may use, like kube-scheduler's `framework.Handle`: the clock,
//! the configuration, the core, the work queue and the event recorder.
//!
//! No component can be reached through the handle, so a method's other arguments show which
//! components it depends on.

use std::sync::Arc;

use jiff::Timestamp;
use stowage_api::objects::Pod;
use stowage_api::{Context, Translator};
use stowage_core::model::{Moment, Name};
use stowage_core::{Event, Scheduler};

use super::DriverConfig;
use super::events::{EventRecorder, Occurrence};
use super::fence::FenceTokens;
use super::progress::{PodProgress, ProgressEntry};
use super::work_queue::{Job, Step, WorkQueue};
use crate::protocol::{EventType, Now, Outcome};

/// Who writes pod conditions, the status of pod groups and quotas, and `Normal` events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reporter {
    /// This process does, as it chooses the nodes.
    Stowage,
    /// kube-scheduler does, and a second writer would only contradict it.
    KubeScheduler,
}

pub struct Handle {
    translator: Arc<Translator>,
    scheduler_names: Vec<Name>,
    reporter: Reporter,
    epoch: Timestamp,
    now: Now,
    core: Scheduler,
    core_generation: u64,
    queue: WorkQueue,
    events: EventRecorder,
    fence_tokens: FenceTokens,
    progress: Vec<ProgressEntry>,
}

impl Handle {
    pub(super) fn new(config: DriverConfig, reporter: Reporter) -> Self {
        let DriverConfig { translator, scheduler_names, identity, epoch } = config;
        Self {
            core: Scheduler::new(translator.catalog(), translator.settings())
                .with_epoch(epoch.as_millisecond()),
            core_generation: 0,
            translator,
            scheduler_names,
            reporter,
            epoch,
            now: Now { moment: Moment::ZERO, wall: epoch },
            queue: WorkQueue::default(),
            events: EventRecorder::default(),
            fence_tokens: FenceTokens::new(identity),
            progress: Vec::new(),
        }
    }

    pub(super) fn now(&self) -> Now {
        self.now
    }

    pub(super) fn set_time(&mut self, now: Now) {
        self.now = now;
    }

    pub(super) fn translator(&self) -> &Arc<Translator> {
        &self.translator
    }

    pub(super) fn reporter(&self) -> Reporter {
        self.reporter
    }

    /// Whether a pod that names `scheduler` is ours to bind.
    pub(super) fn is_ours(&self, scheduler: &str) -> bool {
        self.scheduler_names.iter().any(|name| **name == *scheduler)
    }

    /// The event that tells the core about `pod`.
    pub(super) fn translate_pod(&self, pod: &Pod) -> Event {
        let ours = self.is_ours(&pod.spec.scheduler_name);
        self.translator.pod(pod, Context { ours, epoch: self.epoch, offline: false })
    }

    pub(super) fn core(&self) -> &Scheduler {
        &self.core
    }

    /// For decisions and reports. Events must go through [`Self::notify_core`].
    pub(super) fn core_mut(&mut self) -> &mut Scheduler {
        &mut self.core
    }

    pub(super) fn into_core(self) -> Scheduler {
        self.core
    }

    /// Gives the core an event. Any event may change what a quota uses.
    pub(super) fn notify_core(&mut self, event: Event) {
        self.core.handle(event);
        self.core_generation += 1;
        self.enqueue(Job::RecountQuotas);
        self.enqueue(Job::QueuePlaces);
    }

    /// How many events the core has been given.
    pub(super) fn core_generation(&self) -> u64 {
        self.core_generation
    }

    pub(super) fn enqueue(&mut self, job: Job) {
        if self.reporter == Reporter::Stowage || !job.writes_status() {
            self.queue.add(job);
        }
    }

    pub(super) fn queue(&self) -> &WorkQueue {
        &self.queue
    }

    pub(super) fn queue_mut(&mut self) -> &mut WorkQueue {
        &mut self.queue
    }

    pub(super) fn fence_tokens(&mut self) -> &mut FenceTokens {
        &mut self.fence_tokens
    }

    pub(super) fn record_progress(&mut self, uid: &Name, progress: PodProgress) {
        self.progress.push(ProgressEntry { uid: uid.clone(), progress, at: self.now.moment });
    }

    pub(super) fn drain_progress(&mut self) -> impl Iterator<Item = ProgressEntry> {
        self.progress.drain(..)
    }

    pub(super) fn normal_event(&mut self, occurrence: Occurrence<'_>) {
        if self.reporter == Reporter::Stowage {
            self.events.record(EventType::Normal, occurrence, self.now.wall, &mut self.queue);
        }
    }

    pub(super) fn warning_event(&mut self, occurrence: Occurrence<'_>) {
        self.events.record(EventType::Warning, occurrence, self.now.wall, &mut self.queue);
    }

    pub(super) fn advance_event(&self, id: u64) -> Option<Step> {
        self.events.advance(id)
    }

    pub(super) fn event_reply(&mut self, id: u64, outcome: &Outcome) {
        self.events.reply(id, outcome, &self.queue);
    }

    pub(super) fn footprint(&self) -> usize {
        self.queue.len() + self.events.footprint()
    }
}
