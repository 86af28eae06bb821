//! Finds the best node that passes a test, without looking at the nodes that cannot beat it.

use super::score::Key;
use crate::holder::NodeId;

const FAN: usize = 16;

/// The first level has a key for each node. Each further level holds the greatest of every
/// [`FAN`] keys below it.
#[derive(Debug, Default)]
pub(super) struct Tournament {
    levels: Vec<Vec<Key>>,
    fit: usize,
}

impl Tournament {
    pub fn new(keys: Vec<Key>) -> Self {
        let fit = keys.iter().filter(|key| **key != Key::UNFIT).count();
        let mut levels = vec![keys];
        while let Some(below) = levels.last().filter(|level| level.len() > FAN) {
            levels.push(below.chunks(FAN).map(greatest).collect());
        }
        Self { levels, fit }
    }

    pub fn keys(&self) -> &[Key] {
        self.levels.first().map_or(&[], Vec::as_slice)
    }

    /// How many nodes fit.
    pub fn fit(&self) -> usize {
        self.fit
    }

    pub fn is_empty(&self) -> bool {
        self.fit == 0
    }

    pub fn set(&mut self, node: NodeId, mut key: Key) {
        let mut at = node.index();
        self.fit += usize::from(key != Key::UNFIT);
        self.fit -= usize::from(self.keys()[at] != Key::UNFIT);
        for level in &mut self.levels {
            if std::mem::replace(&mut level[at], key) == key {
                return;
            }
            at /= FAN;
            key = greatest(&level[at * FAN..level.len().min((at + 1) * FAN)]);
        }
    }

    /// What `accept` made of the node with the greatest key among those that it accepts.
    pub fn best<T>(&self, mut accept: impl FnMut(NodeId) -> Option<T>) -> Option<T> {
        let mut best = (Key::UNFIT, None);
        self.visit(self.levels.len().checked_sub(1)?, 0, &mut best, &mut accept);
        best.1
    }

    fn visit<T>(
        &self,
        level: usize,
        group: usize,
        best: &mut (Key, Option<T>),
        accept: &mut impl FnMut(NodeId) -> Option<T>,
    ) {
        let keys = &self.levels[level];
        let members = group * FAN..keys.len().min((group + 1) * FAN);
        // The favourite goes first: if it is accepted, nothing else is visited.
        let favourite = members.clone().max_by_key(|at| keys[*at]);
        for at in favourite.into_iter().chain(members.filter(|at| Some(*at) != favourite)) {
            if keys[at] <= best.0 {
                continue;
            }
            if level > 0 {
                self.visit(level - 1, at, best, accept);
            } else if let Some(accepted) = accept(NodeId(at as u32)) {
                *best = (keys[at], Some(accepted));
            }
        }
    }
}

fn greatest(keys: &[Key]) -> Key {
    keys.iter().copied().max().unwrap_or(Key::UNFIT)
}
