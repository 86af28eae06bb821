//! Kubernetes events, which are sent last and dropped first.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use stowage_api::objects::ObjectKind;

use super::agenda::{Job, OVERDUE};
use super::{Driver, Step, is_worth_repeating};
use crate::protocol::{Call, Notice, Outcome, Target};

/// Reached only while the API server does not take them.
const CAPACITY: usize = 2 * OVERDUE;
const MOST_FAILURES: u32 = 5;
/// Leaves room for the suffix within the 253 characters of a name.
const LONGEST_PREFIX: usize = 200;

#[derive(Default)]
pub(super) struct Backlog {
    notices: BTreeMap<u64, Box<Notice>>,
    issued: u64,
}

impl Backlog {
    pub fn advance(&self, id: u64) -> Option<Step> {
        Some(Step::Send(Call::Record(self.notices.get(&id)?.clone())))
    }

    pub fn len(&self) -> usize {
        self.notices.len()
    }
}

impl Driver {
    /// Records a `Normal` event, unless the object has one with this reason and `gist`.
    pub(super) fn announce(
        &mut self,
        kind: ObjectKind,
        about: Target,
        reason: &'static str,
        gist: &str,
        message: String,
    ) {
        // kube-scheduler announces the binds that it asked for.
        if self.extender.is_none() {
            self.record(self.notice(kind, about, reason, gist, message));
        }
    }

    /// The same for a `Warning`.
    pub(super) fn complain(
        &mut self,
        kind: ObjectKind,
        about: Target,
        reason: &'static str,
        gist: &str,
        message: String,
    ) {
        self.record(Notice { warning: true, ..self.notice(kind, about, reason, gist, message) });
    }

    fn notice(
        &self,
        kind: ObjectKind,
        about: Target,
        reason: &'static str,
        gist: &str,
        message: String,
    ) -> Notice {
        let mut hasher = DefaultHasher::new();
        (&about.uid, reason, gist).hash(&mut hasher);
        let prefix: String = about.key.name.chars().take(LONGEST_PREFIX).collect();
        let name = format!("{}.{:016x}", prefix.trim_end_matches(['.', '-']), hasher.finish());
        Notice { name, kind, about, warning: false, reason, message, time: self.now.wall }
    }

    fn record(&mut self, notice: Notice) {
        let events = &mut self.events;
        if events.notices.len() < CAPACITY {
            events.issued += 1;
            events.notices.insert(events.issued, Box::new(notice));
            self.agenda.wake(Job::Event(events.issued));
        }
    }

    pub(super) fn event_replied(&mut self, id: u64, outcome: &Outcome) {
        if !is_worth_repeating(outcome) || self.agenda.failures(&Job::Event(id)) >= MOST_FAILURES {
            self.events.notices.remove(&id);
        }
    }
}
