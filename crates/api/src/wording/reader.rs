//! Who reads a message, and what it may therefore show.

use std::borrow::Cow;

use stowage_core::reason::Other;

/// Who reads a message.
#[derive(Clone, Copy, Debug)]
pub enum Reader<'a> {
    /// Whoever may read the pods and events of this namespace.
    Namespace(&'a str),
    /// Somebody who may read all pods.
    Administrator,
}

impl Reader<'_> {
    /// "gang a/train", or "a gang of namespace a" for a reader outside that namespace.
    pub(super) fn name(self, other: &Other) -> String {
        let (kind, key) = match other {
            Other::Pod(key) => ("pod", key),
            Other::Gang(key) => ("gang", key),
            Other::Reservation(key) => return format!("Reservation {}", key.name),
        };
        if self.may_read(&key.namespace) {
            format!("{kind} {key}")
        } else {
            format!("a {kind} of namespace {}", key.namespace)
        }
    }

    pub(super) fn may_read(self, namespace: &str) -> bool {
        match self {
            Self::Namespace(own) => own == namespace,
            Self::Administrator => true,
        }
    }
}

/// Escapes the characters by which a tenant's text could start a new line, steer a terminal or turn
/// the direction of writing.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_special = |character: char| {
        character.is_control()
            || matches!(character, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_special) {
        return text.into();
    }
    let shown = |character: char| match is_special(character) {
        true => character.escape_default().to_string(),
        false => character.to_string(),
    };
    text.chars().map(shown).collect()
}
