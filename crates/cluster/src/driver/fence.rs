//! Makes sure that no Binding sent for a pod so far can still succeed.
//!
//! Every Binding has the pod's resource version as a precondition, so any write to the pod makes
//! all earlier Bindings fail. A fence is such a write.

use std::time::Duration;

use stowage_core::model::{Moment, Name};
use tracing::warn;

use crate::protocol::{Call, Failure, ObjectRef, Outcome, ResourceVersion, Response};

pub(super) const ANNOTATION: &str = "stowage.dev/fence";

/// A pod that cannot be written to must not hold up the rest for ever. By default the API server
/// abandons a request after 60 s, so after this long an unbound pod is taken to stay unbound.
const MAX_REQUEST_LIFETIME: Duration = Duration::from_secs(90);

/// Issues annotation values that no fence has had before, as writing an old one changes nothing.
pub(super) struct FenceTokens {
    identity: Name,
    issued: u64,
}

impl FenceTokens {
    pub fn new(identity: Name) -> Self {
        Self { identity, issued: 0 }
    }

    pub fn next(&mut self) -> String {
        self.issued += 1;
        format!("{}/{}", self.identity, self.issued)
    }

    /// A write that gives the pod a new resource version.
    pub fn touch(&mut self, pod: ObjectRef) -> Call {
        Call::AnnotatePod { pod, key: ANNOTATION, value: self.next() }
    }
}

pub(super) struct Fence {
    pod: ObjectRef,
    /// The highest resource version that a Binding with an unknown outcome may name.
    binding_version: ResourceVersion,
    failing_since: Option<Moment>,
    /// After a failed write, only a read tells whether the pod has changed or been replaced.
    read_next: bool,
}

/// What became of a pod once no Binding could change it any more.
pub(super) enum Fenced {
    Unbound(ResourceVersion),
    Bound(ResourceVersion),
    Gone,
}

impl Fence {
    pub fn new(pod: ObjectRef, binding_version: ResourceVersion) -> Self {
        Self { pod, binding_version, failing_since: None, read_next: false }
    }

    pub fn next_call(&self, tokens: &mut FenceTokens) -> Call {
        if self.read_next {
            return Call::ReadPod(self.pod.key.clone());
        }
        tokens.touch(self.pod.clone())
    }

    /// Takes in the outcome of the last call. `None` means that another call is needed.
    pub fn reply(&mut self, outcome: &Outcome, now: Moment) -> Option<Fenced> {
        match outcome {
            Outcome::Failed(Failure::NotFound, _) => return Some(Fenced::Gone),
            Outcome::Done(Response::Pod(seen)) => {
                let is_overdue = |since| now >= since + MAX_REQUEST_LIFETIME;
                if seen.pod.uid != self.pod.uid {
                    return Some(Fenced::Gone);
                } else if seen.node.is_some() {
                    return Some(Fenced::Bound(seen.version));
                } else if seen.version > self.binding_version {
                    return Some(Fenced::Unbound(seen.version));
                } else if self.failing_since.is_some_and(is_overdue) {
                    warn!(pod = %self.pod.key, "cannot be fenced; taking it to stay unbound");
                    return Some(Fenced::Unbound(seen.version));
                }
            }
            Outcome::Failed(Failure::TryLater, _) => return None,
            // A webhook that is down shows as a server error, however often the write is repeated.
            _ => {}
        }
        self.failing_since.get_or_insert(now);
        self.read_next = !self.read_next;
        None
    }
}
