//! What becomes of a request between a scheduler and the API server.

use std::time::Duration;

use rand::RngExt;
use stowage_api::keys;
use stowage_api::objects::ObjectKind;
use stowage_cluster::Request;
use stowage_cluster::protocol::{Call, Failure, Outcome};

use crate::world::{SimEvent, World};

/// The API server abandons a request after a minute.
const LONGEST_FLIGHT_MILLIS: u64 = 50_000;

impl World {
    pub fn send(&mut self, process: u32, request: Request) {
        let call = request.call.clone();
        self.trace(|| format!("process {process} sends {}", crate::trace::outline(&call)));
        self.audit_request(&call);
        let unknown = Outcome::Unknown("timed out".into());
        // A crash matters most while a write is on its way.
        let is_for_claim = matches!(call, Call::Patch { kind: ObjectKind::ResourceClaim, .. });
        if (is_for_claim || matches!(call, Call::Bind { .. } | Call::DeletePod(..)))
            && self.chance(self.storm / 4.0)
        {
            let delay = self.up_to_millis(3000);
            self.after(delay, SimEvent::Land(call, None));
            self.after(Duration::ZERO, SimEvent::Crash);
            return self.soon(SimEvent::Reply(process, request, unknown));
        }
        if !self.chance(self.storm) {
            return self.soon(SimEvent::Land(call, Some((process, request))));
        }
        // The driver gives up on this mark when it is forbidden, and the plugin would suffer.
        let may_refuse = !matches!(call, Call::AnnotatePod { key: keys::BIND_PHASE, .. });
        let outcome = match self.rng.random_range(0..6) {
            0 if may_refuse => Outcome::Failed(Failure::Refused, "forbidden".into()),
            0 | 1 => Outcome::Failed(Failure::TryLater, "too many requests".into()),
            2 => unknown,
            3 => {
                self.soon(SimEvent::Land(call, None));
                unknown
            }
            _ => {
                self.count("late writes");
                let most = self.pick(&[500, 5000, LONGEST_FLIGHT_MILLIS]);
                let delay = self.up_to_millis(most);
                self.after(delay, SimEvent::Land(call, None));
                unknown
            }
        };
        self.trace(|| format!("  and hears {outcome:?}"));
        self.soon(SimEvent::Reply(process, request, outcome));
    }

    pub fn land(&mut self, call: &Call, sender: Option<(u32, Request)>) {
        let outcome = self.server.apply(call);
        match (call, &outcome) {
            (Call::Bind { pod, .. }, Outcome::Done(_)) => self.audit_binding(pod),
            (Call::DeletePod(pod, _), Outcome::Done(_)) => self.evicted(pod),
            (_, Outcome::Failed(..)) => {
                self.trace(|| format!("{outcome:?} for {}", crate::trace::outline(call)));
            }
            _ => {}
        }
        if let Some((process, request)) = sender {
            self.soon(SimEvent::Reply(process, request, outcome));
        }
    }
}
