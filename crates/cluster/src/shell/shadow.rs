//! Shadow mode: a standby that never leads, and says what it would have done with each pod.
//!
//! Each choice is made on the cluster as the other scheduler has left it, so differences do not add up.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use prometheus::IntCounterVec;
use stowage_api::objects::{Object, Pod};
use stowage_api::{Translator, wording};
use stowage_core::Scheduler;
use stowage_core::model::{Name, ObjectKey};
use stowage_observe::{Comparison, SnapshotServer};
use tokio::time::Instant;

use crate::protocol::WatchEvent;

/// A pod that is unbound for this long counts as left waiting.
const TIME_TO_BIND: Duration = Duration::from_secs(5);
/// How many such pods are looked at at each heartbeat.
const WAITING_PODS_AT_ONCE: usize = 64;

pub(super) struct Shadow {
    translator: Arc<Translator>,
    counters: IntCounterVec,
    /// The unbound pods that have not been found to fit, each with when it is next looked at.
    waiting: VecDeque<(Instant, Name, ObjectKey)>,
    /// Their uids, and those of the unbound pods that have been.
    seen: HashSet<Name>,
}

impl Shadow {
    pub fn new(translator: Arc<Translator>, counters: IntCounterVec) -> Self {
        let (waiting, seen) = Default::default();
        Self { translator, counters, waiting, seen }
    }

    /// Must be called before the core hears of the event. Without `core`, the cluster has not been read
    /// yet, and nothing is compared.
    pub fn observe(
        &mut self,
        event: &WatchEvent,
        core: Option<&mut Scheduler>,
        console: &SnapshotServer,
    ) {
        match event {
            WatchEvent::Present(Object::Pod(pod)) => self.pod_changed(pod, core, console),
            WatchEvent::Deleted(meta) => drop(self.seen.remove(&meta.uid.0)),
            _ => {}
        }
    }

    fn pod_changed(&mut self, pod: &Pod, core: Option<&mut Scheduler>, console: &SnapshotServer) {
        let (uid, key) = (&pod.metadata.uid.0, pod.metadata.key());
        let Some(node) = pod.spec.node_name.filled() else {
            if self.seen.insert(uid.clone()) {
                self.waiting.push_back((Instant::now() + TIME_TO_BIND, uid.clone(), key));
            }
            return;
        };
        self.seen.remove(uid);
        if let Some(ours) = core.and_then(|core| core.would_place(uid)) {
            let ours =
                ours.map_err(|reason| wording::describe(self.translator.profiles(), &reason));
            self.record(Comparison { pod: key, theirs: Some(node), ours }, console);
        }
    }

    /// Finds the pods that the other scheduler leaves waiting, and that we would bind.
    pub fn look_at_waiting_pods(&mut self, core: &mut Scheduler, console: &SnapshotServer) {
        let (now, mut looked_at) = (Instant::now(), 0);
        while looked_at < WAITING_PODS_AT_ONCE
            && let Some((_, uid, pod)) = self.waiting.pop_front_if(|(due, ..)| *due <= now)
        {
            match core.would_place(&uid) {
                Some(Ok(node)) => {
                    self.record(Comparison { pod, theirs: None, ours: Ok(node) }, console)
                }
                Some(Err(_)) => self.waiting.push_back((now + TIME_TO_BIND, uid, pod)),
                None => {
                    self.seen.remove(&uid);
                    continue;
                }
            }
            looked_at += 1;
        }
    }

    fn record(&self, comparison: Comparison, console: &SnapshotServer) {
        self.counters.with_label_values(&[comparison.outcome()]).inc();
        console.add_comparison(comparison);
    }
}
