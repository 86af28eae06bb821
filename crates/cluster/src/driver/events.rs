//! Records Kubernetes events. They are sent after all other writes, and dropped if too many wait.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;
use stowage_api::objects::ObjectKind;

use super::work_queue::{Job, LOW_PRIORITY_OVERFLOW, Step, WorkQueue};
use crate::protocol::{Call, EventType, KubeEvent, ObjectRef, Outcome};

/// So many events wait only while the API server does not accept them.
const CAPACITY: usize = 2 * LOW_PRIORITY_OVERFLOW;
const MAX_FAILURES: u32 = 5;
/// Leaves space for the hash within the 253 characters of a name.
const MAX_PREFIX_LENGTH: usize = 200;

/// Something that deserves an event.
pub(super) struct Occurrence<'a> {
    pub kind: ObjectKind,
    pub object: ObjectRef,
    pub reason: &'static str,
    /// An object gets one event for each reason and key, even across restarts.
    pub dedup_key: &'a str,
    pub message: String,
}

#[derive(Default)]
pub(super) struct EventRecorder {
    unsent: BTreeMap<u64, Box<KubeEvent>>,
    last_id: u64,
}

impl EventRecorder {
    pub fn record(
        &mut self,
        event_type: EventType,
        Occurrence { kind, object, reason, dedup_key, message }: Occurrence<'_>,
        time: Timestamp,
        queue: &mut WorkQueue,
    ) {
        if self.unsent.len() >= CAPACITY {
            return;
        }
        let mut hasher = DefaultHasher::new();
        (&object.uid, reason, dedup_key).hash(&mut hasher);
        let prefix: String = object.key.name.chars().take(MAX_PREFIX_LENGTH).collect();
        let name = format!("{}.{:016x}", prefix.trim_end_matches(['.', '-']), hasher.finish());
        let event = KubeEvent { name, kind, object, event_type, reason, message, time };
        self.last_id += 1;
        self.unsent.insert(self.last_id, Box::new(event));
        queue.add(Job::Event(self.last_id));
    }

    pub fn advance(&self, id: u64) -> Option<Step> {
        Some(Step::Send(Call::CreateEvent(self.unsent.get(&id)?.clone())))
    }

    pub fn reply(&mut self, id: u64, outcome: &Outcome, queue: &WorkQueue) {
        if !outcome.is_retriable() || queue.failures(&Job::Event(id)) >= MAX_FAILURES {
            self.unsent.remove(&id);
        }
    }

    pub fn footprint(&self) -> usize {
        self.unsent.len()
    }
}
