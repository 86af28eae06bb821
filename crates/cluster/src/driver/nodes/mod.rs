//! The node cache. It tells the core about each node, with the devices closed that cannot be used:
//! those whose agent or device plugin is silent, or whose lock queue has stalled.

mod agents;
mod handshake;

use std::collections::BTreeMap;
use std::sync::Arc;

use stowage_api::objects::{self, Lease};
use stowage_api::protocol::agent;
use stowage_core::Event;
use stowage_core::model::{Moment, Name, Node, ObjectKey, Taint, TaintEffect};
use tracing::warn;

use self::agents::AgentLeases;
pub use self::agents::Liveness;
pub(crate) use self::agents::node_of_lease;
use self::handshake::Handshakes;
use super::binder::Binder;
use super::handle::Handle;
use super::work_queue::{Job, Step};
use crate::protocol::{Call, ObjectRef, Outcome, WatchEvent};

const UNREADABLE_POD_TAINT: &str = "stowage.dev/unreadable-pod";

struct CachedNode {
    object: ObjectRef,
    /// The node as its object describes it. Unless something is closed, the core shares this copy.
    described: Arc<Node>,
    handshakes: Handshakes,
    /// Why pods that need the node's lock should not be placed on it.
    lock_stall: Option<Name>,
    /// The warnings about the object that have been logged already.
    warnings: Vec<String>,
}

#[derive(Default)]
pub(super) struct Nodes {
    by_name: BTreeMap<Name, CachedNode>,
    /// By node and uid, the bound pods whose requests cannot be read. Nothing on their nodes is
    /// known to be free. A pod can name a node that does not exist.
    unreadable_pods: BTreeMap<Name, BTreeMap<Name, ObjectKey>>,
    agents: AgentLeases,
    has_agents: bool,
}

impl Nodes {
    pub fn update(&mut self, object: &objects::Node, binder: &Binder, handle: &mut Handle) {
        let (translator, meta) = (handle.translator(), &object.metadata);
        let (described, warnings) = translator.node(object);
        let name = described.name.clone();
        self.has_agents |= described.inventories.iter().any(agent::serves);
        let previous = self.by_name.remove(&name);
        let previous = previous.map(|node| (node.handshakes, node.lock_stall, node.warnings));
        let (mut handshakes, lock_stall, logged) = previous.unwrap_or_default();
        for warning in warnings.iter().filter(|warning| !logged.contains(warning)) {
            warn!(node = %name, "{warning}");
        }
        handshakes.update(translator.profiles(), &described, meta, handle.now().moment);
        let has_handshakes = !handshakes.is_empty();

        let (object, described) = (ObjectRef::of(meta), Arc::new(described));
        let node = CachedNode { object, described, handshakes, lock_stall, warnings };
        self.by_name.insert(name.clone(), node);
        self.sync(&name, binder, handle);
        if has_handshakes {
            handle.enqueue(Job::Handshake(name));
        }
    }

    pub fn remove(&mut self, name: &Name) {
        self.by_name.remove(name);
    }

    /// Notes that a pod on the node cannot be read or, with `None`, that it can or is gone.
    pub fn set_unreadable_pod(
        &mut self,
        node: &Name,
        uid: &Name,
        pod: Option<ObjectKey>,
        binder: &Binder,
        handle: &mut Handle,
    ) {
        let changed = if let Some(key) = pod {
            self.unreadable_pods.entry(node.clone()).or_default().insert(uid.clone(), key).is_none()
        } else {
            let Some(pods) = self.unreadable_pods.get_mut(node) else { return };
            let was_unreadable = pods.remove(uid).is_some();
            if pods.is_empty() {
                self.unreadable_pods.remove(node);
            }
            was_unreadable
        };
        if changed {
            self.sync(node, binder, handle);
        }
    }

    pub fn set_lock_stall(
        &mut self,
        name: &Name,
        stall: Option<&Name>,
        binder: &Binder,
        handle: &mut Handle,
    ) {
        if let Some(node) = self.by_name.get_mut(name).filter(|it| it.lock_stall.as_ref() != stall)
        {
            node.lock_stall = stall.cloned();
            self.sync(name, binder, handle);
        }
    }

    /// Tells the core about the node if it has changed, and then has the binds to it checked again.
    pub fn sync(&mut self, name: &Name, binder: &Binder, handle: &mut Handle) {
        let Some(cached) = self.by_name.get_mut(name) else { return };
        let (mut node, now) = (Node::clone(&cached.described), handle.now().moment);
        let unreadable = self.unreadable_pods.get(name).and_then(|pods| pods.values().next());
        // Other teams read why the node is closed. The log has the pod's name.
        let unreadable = unreadable.map(|pod| &pod.namespace);
        for inventory in &mut node.inventories {
            let has_agent = agent::serves(inventory);
            let needs_lock =
                !has_agent && handle.translator().profiles()[inventory.kind.0].lock.is_some();
            let agent_down = has_agent.then(|| self.agents.why_closed(name, now)).flatten();
            inventory.closed = (agent_down.or(inventory.closed.take()))
                .or_else(|| {
                    unreadable.map(|own| format!("a pod of namespace {own} cannot be read").into())
                })
                .or_else(|| cached.handshakes.why_closed(inventory.kind, now))
                .or_else(|| cached.lock_stall.clone().filter(|_| needs_lock));
        }
        node.taints.extend(unreadable.map(|namespace| Taint {
            key: UNREADABLE_POD_TAINT.into(),
            value: namespace.clone(),
            effect: TaintEffect::NoSchedule,
        }));
        if handle.core().node(name).is_none_or(|in_core| **in_core != node) {
            handle.notify_core(Event::Node(node));
            binder.recheck_node(name, handle);
        }
        if let Some(in_core) = handle.core().node(name).filter(|it| **it == cached.described) {
            cached.described = in_core.clone();
        }
    }

    /// The handshake job of every node.
    pub fn jobs(&self) -> impl Iterator<Item = Job> {
        self.by_name.keys().cloned().map(Job::Handshake)
    }

    pub fn advance_handshake(
        &mut self,
        name: &Name,
        binder: &Binder,
        handle: &mut Handle,
    ) -> Option<Step> {
        // This job also runs when a request expires, which closes the cards.
        self.sync(name, binder, handle);
        let node = self.by_name.get(name)?;
        Some(node.handshakes.advance(&node.object, handle.now()))
    }

    pub fn handshake_reply(&mut self, name: &Name, call: &Call, outcome: &Outcome, now: Moment) {
        if let Some(node) = self.by_name.get_mut(name) {
            node.handshakes.reply(call, outcome, now);
        }
    }

    pub fn check_agent_liveness(&mut self, liveness: Liveness) {
        self.agents.configure(liveness);
    }

    pub fn has_agents(&self) -> bool {
        self.has_agents
    }

    pub fn observe_lease(
        &mut self,
        event: WatchEvent<Lease>,
        binder: &Binder,
        handle: &mut Handle,
    ) {
        let list_ended = matches!(event, WatchEvent::ListEnds(_));
        let changed = self.agents.observe(event, handle.now().moment);
        let nodes: Vec<Name> = if list_ended {
            self.by_name.keys().cloned().collect()
        } else {
            changed.into_iter().collect()
        };
        nodes.iter().for_each(|node| self.sync(node, binder, handle));
    }

    pub fn next_agent_expiry(&self) -> Option<Moment> {
        self.agents.next_expiry()
    }

    /// Closes the cards of the nodes whose agents have stopped renewing their Leases.
    pub fn expire_agents(&mut self, binder: &Binder, handle: &mut Handle) {
        while let Some(node) = self.agents.pop_expired(handle.now().moment) {
            self.sync(&node, binder, handle);
        }
    }

    pub fn footprint(&self) -> usize {
        self.by_name.len() + self.unreadable_pods.len()
    }
}
