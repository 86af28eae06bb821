//! Tracks which node agents are alive.
//!
//! Nodes' clocks may be wrong, so no time in a Lease is ever read. An agent is alive while its
//! Lease keeps changing, as measured by our own clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stowage_api::objects::{Lease, Meta};
use stowage_api::protocol::agent::MARK;
use stowage_core::model::{Moment, Name, ObjectKey};

use crate::protocol::{ResourceVersion, WatchEvent};

/// How to tell whether the node agents are alive.
#[derive(Clone, Debug)]
pub struct Liveness {
    /// Where their Leases are. Whoever may write Leases there can make any agent look alive.
    pub namespace: Name,
    /// How long a Lease may stay unchanged.
    pub timeout: Duration,
}

/// What was last seen of one agent's Lease.
struct ObservedLease {
    key: ObjectKey,
    version: ResourceVersion,
    /// `None` if the agent has released the Lease.
    expiry: Option<Moment>,
    /// The latest list, or the watch since, has shown it.
    is_listed: bool,
}

#[derive(Default)]
pub(super) struct AgentLeases {
    liveness: Option<Liveness>,
    /// The Leases have been listed. Until then no agent is known to be alive.
    are_readable: bool,
    by_node: BTreeMap<Name, ObservedLease>,
    expiries: BTreeSet<(Moment, Name)>,
}

impl AgentLeases {
    pub fn configure(&mut self, liveness: Liveness) {
        self.liveness = Some(liveness);
    }

    /// Why the cards that the node's agent serves may not be allocated.
    pub fn why_closed(&self, node: &Name, now: Moment) -> Option<Name> {
        let Liveness { namespace, timeout } = self.liveness.as_ref()?;
        let reason = match self.by_node.get(node).map(|lease| lease.expiry) {
            Some(Some(expiry)) if now < expiry => return None,
            Some(Some(_)) => format!("the node's agent has not reported for {timeout:?}"),
            Some(None) => "the node's agent has stopped, or has lost its kubelet".to_owned(),
            None if !self.are_readable => {
                format!("the scheduler cannot list the agents' Leases in {namespace}")
            }
            None => format!("the node has {MARK}, but no agent's Lease in {namespace}"),
        };
        Some(reason.into())
    }

    /// Returns the node whose cards the event may open or close. The end of a list may affect all.
    pub fn observe(&mut self, event: WatchEvent<Lease>, now: Moment) -> Option<Name> {
        match event {
            WatchEvent::Present(lease) => return self.updated(&lease, now),
            WatchEvent::Deleted(meta) => return self.deleted(&meta),
            WatchEvent::Unreadable(stub, _) => return self.deleted(&stub.metadata),
            WatchEvent::Bookmark(_) => {}
            WatchEvent::ListBegins => self.by_node.values_mut().for_each(|it| it.is_listed = false),
            WatchEvent::ListEnds(version) => {
                self.are_readable = version != ResourceVersion::default();
                self.by_node.retain(|_, lease| lease.is_listed);
                self.expiries.retain(|(_, node)| self.by_node.contains_key(node));
            }
        }
        None
    }

    pub fn next_expiry(&self) -> Option<Moment> {
        self.expiries.first().map(|(expiry, _)| *expiry)
    }

    /// A node whose Lease has expired since the last call.
    pub fn pop_expired(&mut self, now: Moment) -> Option<Name> {
        self.next_expiry().filter(|expiry| *expiry <= now)?;
        self.expiries.pop_first().map(|(_, node)| node)
    }

    fn updated(&mut self, lease: &Lease, now: Moment) -> Option<Name> {
        let (node, version) =
            (node_of_lease(&lease.metadata)?, ResourceVersion::of(&lease.metadata));
        if let Some(unchanged) = self.by_node.get_mut(&node).filter(|it| it.version == version) {
            unchanged.is_listed = true;
            return None;
        }
        let timeout = self.liveness.as_ref()?.timeout;
        let was_alive = self.by_node.get(&node).is_some_and(|lease| lease.expiry > Some(now));
        let expiry = lease.spec.holder_identity.filled().map(|_| now + timeout);
        self.remove(&node);
        self.expiries.extend(expiry.map(|expiry| (expiry, node.clone())));
        let key = lease.metadata.key();
        self.by_node.insert(node.clone(), ObservedLease { key, version, expiry, is_listed: true });
        (!was_alive || expiry.is_none()).then_some(node)
    }

    fn deleted(&mut self, lease: &Meta) -> Option<Name> {
        let node = node_of_lease(lease)?;
        self.by_node.get(&node).filter(|observed| observed.key == lease.key())?;
        self.remove(&node);
        Some(node)
    }

    fn remove(&mut self, node: &Name) {
        if let Some(expiry) = self.by_node.remove(node).and_then(|lease| lease.expiry) {
            self.expiries.remove(&(expiry, node.clone()));
        }
    }
}

/// The node that owns an agent's Lease. The owner reference is used because a node's name can be
/// too long for a label, or for a Lease's name with a prefix.
pub(crate) fn node_of_lease(lease: &Meta) -> Option<Name> {
    lease.owner_references.iter().find(|owner| &*owner.kind == "Node")?.name.filled()
}
