//! Where the replicas of each service run.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::holder::{Holder, HolderId, HolderState, NodeId};
use crate::model::{Name, Replica};

/// A revision, a node and a pod.
type Position = (Option<Name>, NodeId, HolderId);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Services(HashMap<Name, Service>);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Service {
    /// Each with its group.
    running: BTreeMap<Position, Option<Name>>,
    pub terminating: i32,
}

impl Services {
    pub(super) fn count(&mut self, id: HolderId, holder: &Holder, change: i32) {
        let Some(replica) = &holder.class.inter_pod.replica else { return };
        let service = self.0.entry(replica.service.clone()).or_default();
        let position = (replica.revision.clone(), holder.node, id);
        match holder.state() {
            HolderState::Active if change > 0 => {
                _ = service.running.insert(position, replica.group.clone())
            }
            HolderState::Active => _ = service.running.remove(&position),
            HolderState::Terminating => service.terminating += change,
            HolderState::Reserved => {}
        }
        if service.running.is_empty() && service.terminating == 0 {
            self.0.remove(&replica.service);
        }
    }

    pub fn get(&self, name: &str) -> Option<&Service> {
        self.0.get(name)
    }

    /// How many pods of the holder's service run. `None` if it is of no service.
    pub fn running_beside(&self, holder: &Holder) -> Option<usize> {
        let replica = holder.class.inter_pod.replica.as_ref()?;
        Some(self.get(&replica.service).map_or(0, Service::size))
    }
}

impl Service {
    /// How many of its pods run.
    pub fn size(&self) -> usize {
        self.running.len()
    }

    /// The pods that run, by revision and node.
    pub fn pods(&self) -> impl DoubleEndedIterator<Item = &Position> {
        self.running.keys()
    }

    /// The node of all the other replicas of this revision, if they share one. Older revisions are
    /// about to go, so they do not count.
    pub fn only_node_beside(&self, replica: &Replica) -> Option<NodeId> {
        let others = self.running.iter().filter(|((revision, ..), group)| {
            *revision == replica.revision && (replica.group.is_none() || **group != replica.group)
        });
        let mut nodes = others.map(|((_, node, _), _)| *node);
        nodes.next().filter(|first| nodes.all(|node| node == *first))
    }
}
