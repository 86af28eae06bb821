//! Remembers which nodes changed since any given revision, in constant space.

use crate::holder::NodeId;

/// A position in the order of changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Revision(u64);

/// The nodes as a linked list, the most recently changed first. A node that changes a thousand
/// times is therefore reported once.
#[derive(Debug, Default)]
pub(crate) struct Journal {
    links: Vec<Link>,
    newest: Option<NodeId>,
    now: Revision,
}

#[derive(Clone, Copy, Debug, Default)]
struct Link {
    changed: Revision,
    newer: Option<NodeId>,
    older: Option<NodeId>,
}

impl Journal {
    pub fn now(&self) -> Revision {
        self.now
    }

    pub fn touch(&mut self, node: NodeId) -> Revision {
        if self.links.len() <= node.index() {
            self.links.resize(node.index() + 1, Link::default());
        }
        self.now.0 += 1;
        let Link { newer, older, .. } = self.links[node.index()];
        if self.newest == Some(node) {
            self.links[node.index()].changed = self.now;
            return self.now;
        }
        if let Some(newer) = newer {
            self.links[newer.index()].older = older;
        }
        if let Some(older) = older {
            self.links[older.index()].newer = newer;
        }
        let previous = self.newest.replace(node);
        if let Some(previous) = previous {
            self.links[previous.index()].newer = Some(node);
        }
        self.links[node.index()] = Link { changed: self.now, newer: None, older: previous };
        self.now
    }

    pub fn since(&self, revision: Revision) -> impl Iterator<Item = NodeId> {
        std::iter::successors(self.newest, |node| self.links[node.index()].older)
            .take_while(move |node| self.links[node.index()].changed > revision)
    }
}
