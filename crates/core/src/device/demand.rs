//! What a pod asks of one kind of device.

use super::{Card, CardPolicy, KindId};
use crate::primitives::{Labels, Name};

/// A pod's requests for one kind of device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Demand {
    /// The kind of device that is requested.
    pub kind: KindId,
    /// One entry for each container that asks, in the order in which they start.
    pub asks: Vec<Ask>,
    /// How many devices the kubelet counts for the pod.
    pub count: u32,
    /// It asks only for entire cards, so a node that merely counts its devices can serve it.
    pub whole: bool,
    /// Which cards it accepts.
    pub filter: CardFilter,
    /// Which of those it prefers.
    pub policy: CardPolicy,
    /// Settings that the kind's rules read.
    pub options: Labels,
}

/// When a container runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Role {
    /// Before the main containers, and it ends before the next one starts.
    Init,
    /// From its start until the pod ends: a main container or a sidecar.
    #[default]
    Lasting,
}

/// One container's request. The amounts are for each card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ask {
    /// The container's position, init containers first.
    pub container: usize,
    /// When it runs.
    pub role: Role,
    /// How many cards.
    pub count: u32,
    /// The memory that it needs on each card.
    pub memory: Memory,
    /// The compute that it needs on each card, in the card's own unit.
    pub cores: u32,
    /// The size in slots of the partition that it wants. Zero leaves the size to memory and cores.
    pub slots: u32,
}

/// An amount of a card's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Memory {
    /// So many MiB.
    Mib(u32),
    /// So many percent of whichever card is chosen.
    Percent(u32),
}

impl Default for Memory {
    fn default() -> Self {
        Self::Percent(100)
    }
}

impl Memory {
    /// The MiB that this comes to on a card of `capacity` MiB.
    pub fn on(self, capacity: u32) -> u32 {
        match self {
            Self::Mib(mib) => mib,
            Self::Percent(percent) => share_of(capacity, percent),
        }
    }
}

/// Rounds down, but never to zero: to a limiter, zero means no limit.
pub(super) fn share_of(capacity: u32, percent: u32) -> u32 {
    let share = (u64::from(capacity) * u64::from(percent.min(100)) / 100) as u32;
    share.max(u32::from(percent > 0 && capacity > 0))
}

/// Which cards a pod accepts. An empty list is no constraint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CardFilter {
    /// The model must contain one of these, in any letter case.
    pub models: Vec<Name>,
    /// The model must contain none of these.
    pub not_models: Vec<Name>,
    /// The id must be one of these.
    pub ids: Vec<Name>,
    /// The id must be none of these.
    pub not_ids: Vec<Name>,
    /// The sharing mode must be one of these.
    pub modes: Vec<Name>,
}

impl CardFilter {
    /// Whether the model name passes, in a cluster that has the `known` models.
    ///
    /// As in HAMi, any part of a name matches. But `H20` does not stand for the H200 where there is
    /// an H20.
    pub fn accepts_model(&self, model: &str, known: &[Name]) -> bool {
        let named = |part: &Name| {
            let is_in = |model: &str| matches(model, part).any(|is_whole| is_whole);
            is_in(model)
                || (matches(model, part).next().is_some() && !known.iter().any(|own| is_in(own)))
        };
        (self.models.is_empty() || self.models.iter().any(named))
            && !self.not_models.iter().any(named)
    }

    pub(super) fn accepts_mode(&self, card: &Card) -> bool {
        self.modes.is_empty() || card.mode.is_empty() || self.modes.contains(&card.mode)
    }

    pub(super) fn accepts_id(&self, card: &Card) -> bool {
        (self.ids.is_empty() || self.ids.contains(&card.id)) && !self.not_ids.contains(&card.id)
    }

    /// Whether it tells apart cards that differ only in their ids.
    pub(crate) fn names_ids(&self) -> bool {
        !(self.ids.is_empty() && self.not_ids.is_empty())
    }
}

/// For each place where `text` has `part`, in any letter case: whether no digit follows it.
fn matches<'a>(text: &'a str, part: &'a str) -> impl Iterator<Item = bool> {
    let (text, part) = (text.as_bytes(), part.as_bytes());
    let is_at = move |start: &usize| text[*start..][..part.len()].eq_ignore_ascii_case(part);
    let starts = (0..(text.len() + 1).saturating_sub(part.len())).filter(is_at);
    starts.map(|start| !text.get(start + part.len()).is_some_and(u8::is_ascii_digit))
}
