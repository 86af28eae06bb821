//! Tells a running pod, in a condition and an event, that one of its cards is out of service.

use std::collections::BTreeMap;

use stowage_api::objects::ObjectKind;
use stowage_api::protocol::agent::POD_CONDITION;
use stowage_api::wording;
use stowage_core::device::{CardFault, OutageKind};
use stowage_core::model::Name;

use crate::driver::events::Occurrence;
use crate::driver::handle::Handle;
use crate::driver::pods::PodCache;
use crate::driver::work_queue::{Job, Step};
use crate::protocol::{Call, Condition, Outcome};

/// The conditions that have yet to be written, by the pod's uid.
#[derive(Default)]
pub(crate) struct CardConditionWriter(BTreeMap<Name, Condition>);

impl CardConditionWriter {
    pub fn set(
        &mut self,
        uid: Name,
        fault: Option<&CardFault>,
        pods: &PodCache,
        handle: &mut Handle,
    ) {
        let Some(object) = pods.object_ref(&uid) else { return };
        let reason = match fault.map(|own| own.outage.kind) {
            Some(OutageKind::Unhealthy) => "CardUnhealthy",
            Some(OutageKind::NeedsReset) => "CardFailed",
            Some(OutageKind::Drained) => "CardDrained",
            None => "CardsInService",
        };
        let message = fault.map(wording::card_fault).unwrap_or_default();
        if fault.is_some() {
            let (kind, dedup_key) = (ObjectKind::Pod, &message);
            handle.warning_event(Occurrence {
                kind,
                object,
                reason,
                dedup_key,
                message: message.clone(),
            });
        }
        let since = Some(handle.now().wall);
        self.0.insert(
            uid.clone(),
            Condition { kind: POD_CONDITION, status: fault.is_some(), reason, message, since },
        );
        handle.enqueue(Job::CardCondition(uid));
    }

    pub fn advance(&mut self, uid: &Name, pods: &PodCache) -> Option<Step> {
        let Some(pod) = pods.object_ref(uid) else {
            self.0.remove(uid);
            return None;
        };
        Some(Step::Send(Call::SetPodStatus {
            pod,
            condition: Some(self.0.get(uid)?.clone()),
            nominated: None,
        }))
    }

    pub fn reply(&mut self, uid: &Name, call: &Call, outcome: &Outcome) {
        let is_latest = matches!(call, Call::SetPodStatus { condition, .. } if condition.as_ref() == self.0.get(uid));
        if is_latest && !outcome.is_retriable() {
            self.0.remove(uid);
        }
    }

    pub fn footprint(&self) -> usize {
        self.0.len()
    }
}
