//! Checks that a vendor's device plugin is alive: we write `Requesting_<time>` to a node
//! annotation, and the plugin overwrites it.
//!
//! The time in the annotation has no zone and comes in several forms, so it is never read. What
//! counts is how long we have seen the same value.

use std::time::Duration;

use stowage_api::Profile;
use stowage_api::objects::Meta;
use stowage_api::protocol::agent;
use stowage_core::device::KindId;
use stowage_core::model::{Moment, Name, Node};

use crate::driver::work_queue::Step;
use crate::protocol::{Call, Now, ObjectRef, Outcome};

const REQUESTING: &str = "Requesting";
const TIMEOUT: Duration = Duration::from_secs(60);
/// Without a pause, a plugin that answers at once would cause a constant stream of writes.
const MIN_REQUEST_INTERVAL: Duration = Duration::from_secs(15);

/// The handshake for one kind of device on one node.
struct Handshake {
    kind: KindId,
    key: Name,
    /// The unanswered request, and when it was first seen.
    request: Option<(Name, Moment)>,
    /// The request has expired and been removed from the node. The cards stay closed all the same.
    cleaned_up: bool,
    /// The kubelet offers the resource. That shows a live plugin, even one that never answers.
    advertised: bool,
    next_request: Moment,
}

impl Handshake {
    fn expiry(&self) -> Option<Moment> {
        self.request.as_ref().filter(|_| !self.advertised).map(|(_, since)| *since + TIMEOUT)
    }

    fn has_expired(&self, now: Moment) -> bool {
        self.expiry().is_some_and(|expiry| expiry <= now)
    }
}

/// One node's handshakes: one for each kind of device that a vendor's plugin lists there.
#[derive(Default)]
pub(super) struct Handshakes(Vec<Handshake>);

impl Handshakes {
    pub fn update(&mut self, profiles: &[Profile], node: &Node, meta: &Meta, now: Moment) {
        let updated = |kind: KindId| {
            let profile = &profiles[kind.0];
            let key = profile.handshake.as_deref()?;
            let previous = self.0.iter().find(|previous| previous.kind == kind);
            let request = meta.annotations.get(key).filter(|value| value.contains(REQUESTING));
            let request = request.map(|value| match previous.and_then(|it| it.request.clone()) {
                Some((same, since)) if *same == *value => (same, since),
                _ => (value.into(), now),
            });
            let advertised = node.allocatable.get(&profile.resources.count) > 0;
            let still_silent = !advertised && meta.annotations.get(key).is_none();
            let expired = previous.filter(|it| still_silent && it.has_expired(now));
            Some(Handshake {
                kind,
                key: key.into(),
                request: request.or(expired.and_then(|it| it.request.clone())),
                cleaned_up: expired.is_some(),
                advertised,
                next_request: previous.map_or(now, |previous| previous.next_request),
            })
        };
        let of_vendors = node.inventories.iter().filter(|inventory| !agent::serves(inventory));
        self.0 = of_vendors.filter_map(|inventory| updated(inventory.kind)).collect();
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Why the cards of this kind may not be allocated.
    pub fn why_closed(&self, kind: KindId, now: Moment) -> Option<Name> {
        let expired = self.0.iter().find(|it| it.kind == kind).filter(|it| it.has_expired(now))?;
        Some(format!("the device plugin does not answer the handshake in {}", expired.key).into())
    }

    /// Writes a new request where the last was answered, and removes requests that have expired.
    pub fn advance(&self, node: &ObjectRef, Now { moment: now, wall }: Now) -> Step {
        let answered = || self.0.iter().filter(|it| it.request.is_none());
        let expired = || self.0.iter().filter(|it| !it.cleaned_up && it.has_expired(now));
        let is_due = |handshake: &&Handshake| handshake.next_request <= now;

        let request = || format!("{REQUESTING}_{}", wall.strftime("%Y-%m-%d %H:%M:%S")).into();
        let requests = answered().filter(is_due).map(|it| (it.key.clone(), Some(request())));
        let removals = expired().filter(is_due).map(|it| (it.key.clone(), None));
        let annotations: Vec<_> = requests.chain(removals).collect();
        if !annotations.is_empty() {
            return Step::Send(Call::AnnotateNode { node: node.clone(), annotations });
        }
        let writes = answered().chain(expired()).map(|handshake| handshake.next_request);
        let timers = writes.chain(self.0.iter().filter_map(Handshake::expiry));
        Step::Sleep(timers.filter(|timer| *timer > now).min())
    }

    pub fn reply(&mut self, call: &Call, outcome: &Outcome, now: Moment) {
        let (Call::AnnotateNode { annotations, .. }, Outcome::Done(_)) = (call, outcome) else {
            return;
        };
        for handshake in &mut self.0 {
            if annotations.iter().any(|(key, _)| *key == handshake.key) {
                handshake.next_request = now + MIN_REQUEST_INTERVAL;
            }
        }
    }
}
