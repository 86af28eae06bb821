//! One lock found on a node: what its value says, and what we make of it.

use std::time::Duration;

use jiff::Timestamp;
use stowage_api::Lock;
use stowage_core::model::{Moment, Name, ObjectKey};

use crate::protocol::Now;

/// How long a plugin is given to remove a lock itself, and the pause between looks at its pod.
pub(super) const GRACE: Duration = Duration::from_secs(1);

pub(super) type Annotations = Vec<(Name, Option<Name>)>;

/// A lock that is set.
pub(super) struct Held {
    pub key: Name,
    pub value: Name,
    pub form: Form,
    expires: Duration,
    pub since: Moment,
    /// When it was last found to guard something, or to be too new to tell.
    pub checked: Moment,
    pub standing: Standing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Presumed,
    /// Something has happened to its pod, so it is looked at without delay.
    Suspect,
    /// Its pod is being read.
    Asked,
    Void,
}

pub(super) enum Form {
    Named(Timestamp, ObjectKey),
    TimeOnly(Timestamp),
    Malformed,
}

impl Form {
    fn parse(value: &str) -> Self {
        let fields: Vec<&str> = value.split(',').collect();
        // The names go into a URL.
        let is_name = |text: &str| {
            text.starts_with(|first: char| first.is_ascii_alphanumeric())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
        };
        match (fields[0].parse(), &fields[1..]) {
            (Ok(time), []) => Self::TimeOnly(time),
            (Ok(time), [namespace, name]) if is_name(namespace) && is_name(name) => {
                Self::Named(time, ObjectKey::new(*namespace, *name))
            }
            _ => Self::Malformed,
        }
    }
}

impl Held {
    pub fn new(lock: &Lock, value: &str, now: Moment) -> Self {
        Self {
            key: lock.key.as_str().into(),
            value: value.into(),
            form: Form::parse(value),
            expires: lock.expires,
            since: now,
            checked: now,
            standing: Standing::Presumed,
        }
    }

    pub fn names(&self, pod: &ObjectKey) -> bool {
        matches!(&self.form, Form::Named(_, holder) if holder == pod)
    }

    /// By our own clock, or by its writer's once it has stood still for a moment.
    pub fn has_expired(&self, now: Now) -> bool {
        let (Form::Named(time, _) | Form::TimeOnly(time)) = self.form else { return true };
        let age = Duration::try_from(now.wall.duration_since(time)).unwrap_or_default();
        let seen = now.moment.saturating_sub(self.since);
        seen >= self.expires || (seen >= GRACE && age > self.expires)
    }

    pub fn is_among(&self, annotations: &Annotations) -> bool {
        annotations.iter().any(|(key, it)| *key == self.key && it.as_ref() == Some(&self.value))
    }
}
