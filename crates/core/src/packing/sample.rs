//! A bounded sample of the pods seen, which leans to recent ones.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use crate::intern::Interned;
use crate::model::Shape;

const SIZE: usize = 2048;

/// Each new pod replaces a random member, so old pods fade out. Pods that come within one epoch, as
/// all the running ones do at a start, have equal chances whatever their order.
#[derive(Debug, Default)]
pub(super) struct Sample {
    members: Vec<Interned<Shape>>,
    seen: usize,
    fresh: usize,
}

/// Each shape once, with its number of pods.
pub(super) type Mix = [(Interned<Shape>, f32)];

impl Sample {
    pub fn offer(&mut self, shape: &Interned<Shape>) {
        self.seen += 1;
        self.fresh += 1;
        if self.members.len() < SIZE {
            return self.members.push(shape.clone());
        }
        let position = FixedState::default().hash_one(self.seen) as usize % SIZE.max(self.fresh);
        if let Some(member) = self.members.get_mut(position) {
            *member = shape.clone();
        }
    }

    /// How many pods were ever offered.
    pub fn seen(&self) -> usize {
        self.seen
    }

    /// How many were offered since the last [`Self::take_mix`].
    pub fn fresh(&self) -> usize {
        self.fresh
    }

    pub fn take_mix(&mut self) -> Box<Mix> {
        self.fresh = 0;
        self.members.sort_by_key(Interned::id);
        let alike = self.members.chunk_by(PartialEq::eq);
        alike.map(|pods| (pods[0].clone(), pods.len() as f32)).collect()
    }
}
