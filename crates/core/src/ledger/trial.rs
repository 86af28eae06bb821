//! Tentative changes to the ledger.

use std::ops::Deref;

use super::Ledger;
use crate::holder::{Holder, HolderId};

/// Placements and removals that are undone without trace unless they are committed.
pub(crate) struct Trial<'a> {
    ledger: &'a mut Ledger,
    /// What each id held before each step.
    undo: Vec<(HolderId, Option<Holder>)>,
}

impl Ledger {
    pub fn trial(&mut self) -> Trial<'_> {
        Trial { ledger: self, undo: Vec::new() }
    }
}

/// A point in a trial to which it can go back.
#[derive(Clone, Copy)]
pub(crate) struct Mark(usize);

impl Trial<'_> {
    pub fn hold(&mut self, id: HolderId, holder: Holder) {
        self.undo.push((id, self.ledger.replace(id, Some(holder))));
    }

    pub fn release(&mut self, id: HolderId) {
        self.undo.push((id, self.ledger.replace(id, None)));
    }

    /// For a trial within this one.
    pub fn ledger(&mut self) -> &mut Ledger {
        self.ledger
    }

    pub fn mark(&self) -> Mark {
        Mark(self.undo.len())
    }

    pub fn rewind(&mut self, mark: Mark) {
        for (id, before) in self.undo.drain(mark.0..).rev() {
            self.ledger.replace(id, before);
        }
    }

    pub fn commit(mut self) {
        self.undo.clear();
    }
}

impl Deref for Trial<'_> {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        self.ledger
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        self.rewind(Mark(0));
    }
}
