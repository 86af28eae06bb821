//! Says in an event on a pod group, a workload or a topology object why it cannot be used.

use std::collections::BTreeMap;

use stowage_api::objects::{Meta, ObjectKind};
use stowage_core::model::{Name, ObjectKey};

use crate::driver::events::Occurrence;
use crate::driver::handle::Handle;
use crate::protocol::ObjectRef;

/// The API server refuses an event whose message has more than 1,024 bytes.
const LONGEST_MESSAGE: usize = 1000;

/// The objects that have a problem. Standbys know them too, so a new leader can report them.
#[derive(Default)]
pub(crate) struct ProblemReporter(BTreeMap<(ObjectKind, ObjectKey), (ObjectRef, Name)>);

impl ProblemReporter {
    /// `report` says that this process leads.
    pub fn update(
        &mut self,
        (kind, meta): (ObjectKind, &Meta),
        problem: Option<Name>,
        report: bool,
        handle: &mut Handle,
    ) {
        let Some(problem) = problem else { return self.remove(kind, meta) };
        let entry = (ObjectRef::of(meta), problem);
        let known = self.0.insert((kind, meta.key()), entry.clone());
        if report && known.is_none_or(|(_, known)| known != entry.1) {
            send(kind, &entry, handle);
        }
    }

    pub fn remove(&mut self, kind: ObjectKind, meta: &Meta) {
        self.0.remove(&(kind, meta.key()));
    }

    /// An object gets one event for each problem, so those of an earlier leader are not repeated.
    pub fn report_all(&self, handle: &mut Handle) {
        self.0.iter().for_each(|((kind, _), entry)| send(*kind, entry, handle));
    }

    pub fn footprint(&self) -> usize {
        self.0.len()
    }
}

fn send(kind: ObjectKind, (object, problem): &(ObjectRef, Name), handle: &mut Handle) {
    let is_gang = matches!(kind, ObjectKind::PodGroup(_) | ObjectKind::Owner(_));
    let message = stowage_api::wording::printable(problem);
    handle.warning_event(Occurrence {
        kind,
        object: object.clone(),
        reason: if is_gang { "InvalidGang" } else { "InvalidTopology" },
        dedup_key: problem,
        message: message[..message.floor_char_boundary(LONGEST_MESSAGE)].to_owned(),
    });
}
