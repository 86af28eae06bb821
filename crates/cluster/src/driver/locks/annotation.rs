//! One lock annotation that is set on a node: what its value says, and whether it is still needed.

use std::time::Duration;

use jiff::Timestamp;
use stowage_api::Lock;
use stowage_core::model::{Moment, Name, ObjectKey};

use crate::protocol::Now;

/// How long a plugin is given to remove a lock itself, and the shortest pause between two checks.
pub(super) const GRACE: Duration = Duration::from_secs(1);

/// Annotations to write. A value of `None` removes the key.
pub(super) type Annotations = Vec<(Name, Option<Name>)>;

pub(super) struct LockAnnotation {
    pub key: Name,
    pub value: Name,
    pub content: LockContent,
    expires_after: Duration,
    pub first_seen: Moment,
    /// When it was last found to be needed, or to be too new to tell.
    pub last_checked: Moment,
    pub state: LockState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LockState {
    /// It is assumed to be needed until its next periodic check.
    AssumedValid,
    /// Something has happened to its pod, so it is checked without delay.
    CheckNow,
    /// Its pod is being read from the API server.
    ReadingPod,
    /// Its pod does not need it, so it is to be removed.
    Stale,
}

pub(super) enum LockContent {
    NamesPod(Timestamp, ObjectKey),
    /// Only a time, so the pod that it was taken for is not known.
    Anonymous(Timestamp),
    Malformed,
}

impl LockContent {
    fn parse(value: &str) -> Self {
        let fields: Vec<&str> = value.split(',').collect();
        // The names go into a URL, so anything but a valid name is malformed.
        let is_name = |text: &str| {
            text.starts_with(|first: char| first.is_ascii_alphanumeric())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
        };
        match (fields[0].parse(), &fields[1..]) {
            (Ok(time), []) => Self::Anonymous(time),
            (Ok(time), [namespace, name]) if is_name(namespace) && is_name(name) => {
                Self::NamesPod(time, ObjectKey::new(*namespace, *name))
            }
            _ => Self::Malformed,
        }
    }
}

impl LockAnnotation {
    pub fn new(lock: &Lock, value: &str, now: Moment) -> Self {
        Self {
            key: lock.key.as_str().into(),
            value: value.into(),
            content: LockContent::parse(value),
            expires_after: lock.expires,
            first_seen: now,
            last_checked: now,
            state: LockState::AssumedValid,
        }
    }

    pub fn names(&self, pod: &ObjectKey) -> bool {
        matches!(&self.content, LockContent::NamesPod(_, holder) if holder == pod)
    }

    /// A lock expires when we have seen it for its whole lifetime. The time in its value counts
    /// too, but only once the lock has stayed unchanged for the grace period.
    pub fn has_expired(&self, now: Now) -> bool {
        let (LockContent::NamesPod(time, _) | LockContent::Anonymous(time)) = self.content else {
            return true;
        };
        let age = Duration::try_from(now.wall.duration_since(time)).unwrap_or_default();
        let seen_for = now.moment.saturating_sub(self.first_seen);
        seen_for >= self.expires_after || (seen_for >= GRACE && age > self.expires_after)
    }

    pub fn is_among(&self, annotations: &Annotations) -> bool {
        annotations.iter().any(|(key, it)| *key == self.key && it.as_ref() == Some(&self.value))
    }
}
