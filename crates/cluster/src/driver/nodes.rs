//! The node table, and what the core is told of a node: its object, less the devices we close.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stowage_api::protocol::agent;
use stowage_api::{objects, translate};
use stowage_core::Event;
use stowage_core::model::{Name, Node, ObjectKey, Placement, Taint, TaintEffect};
use tracing::warn;

use super::Driver;
use super::agenda::Job;
use super::handshake::Handshake;
use super::locks::Turnstile;
use crate::protocol::Target;

const UNREADABLE_POD_TAINT: &str = "stowage.dev/unreadable-pod";

/// All that is kept under one node's name. Pods can name a node that does not exist.
#[derive(Default)]
pub(super) struct Site {
    pub known: Option<Known>,
    pub turnstile: Turnstile,
    /// The pods that are being bound to it.
    pub binds: BTreeSet<Name>,
    /// Pods on it whose needs cannot be read, so that nothing is known to be free.
    unreadable: BTreeMap<Name, ObjectKey>,
}

/// A node that exists.
pub(super) struct Known {
    pub target: Target,
    pub handshakes: Vec<Handshake>,
    /// As its object describes it. Unless we close something, this is the core's own copy.
    described: Arc<Node>,
    warnings: Vec<String>,
}

impl Driver {
    pub(super) fn node_present(&mut self, object: &objects::Node) {
        let (described, warnings) = self.translator.node(object);
        let name = described.name.clone();
        self.agents.are_present |= described.inventories.iter().any(agent::serves);
        let site = self.nodes.entry(name.clone()).or_default();
        let former = site.known.take().map(|it| (it.handshakes, it.warnings));
        let (handshakes, warned) = former.unwrap_or_default();
        for warning in warnings.iter().filter(|warning| !warned.contains(warning)) {
            warn!(node = %name, "{warning}");
        }

        let (profiles, meta, now) = (self.translator.profiles(), &object.metadata, self.now.moment);
        let handshakes = Handshake::follow(handshakes, profiles, &described, meta, now);
        let shakes_hands = !handshakes.is_empty();
        site.turnstile.follow(profiles, meta, now);
        let is_busy = !site.turnstile.is_idle();
        let (target, described) = (Target::of(meta), Arc::new(described));
        site.known = Some(Known { target, handshakes, described, warnings });

        self.offer(&name);
        if is_busy {
            self.wake(Job::Lock(name.clone()));
        }
        if shakes_hands {
            self.wake(Job::Handshake(name));
        }
    }

    pub(super) fn topology_present(&mut self, object: &objects::Topology) {
        let name = &object.metadata.name.0;
        let layout = translate::layout(object).unwrap_or_else(|cause| {
            warn!(node = %name, "its NodeResourceTopology is not used: {cause}");
            None
        });
        self.tell(Event::Layout(name.clone(), layout));
        self.offer(name);
        self.wake_binds_to(name);
    }

    pub(super) fn node_gone(&mut self, name: &Name) {
        if let Some(site) = self.nodes.get_mut(name) {
            site.known = None;
            site.turnstile.node_gone();
        }
        self.wake_binds_to(name);
        self.prune_site(name);
    }

    pub(super) fn pod_unreadable_on(&mut self, node: &Name, uid: &Name, pod: Option<&ObjectKey>) {
        let changed = match pod {
            Some(key) => {
                let site = self.nodes.entry(node.clone()).or_default();
                site.unreadable.insert(uid.clone(), key.clone()).is_none()
            }
            None => self.nodes.get_mut(node).is_some_and(|it| it.unreadable.remove(uid).is_some()),
        };
        if changed {
            self.offer(node);
            self.prune_site(node);
        }
    }

    /// Tells the core of the node, if that would be news.
    pub(super) fn offer(&mut self, name: &Name) {
        let Some(site @ Site { known: Some(known), .. }) = self.nodes.get(name) else { return };
        let mut node = Node::clone(&known.described);
        let unreadable = site.unreadable.values().next();
        for inventory in &mut node.inventories {
            let handshake = known.handshakes.iter().find(|it| it.kind == inventory.kind);
            let has_agent = agent::serves(inventory);
            let locks = !has_agent && self.translator.profiles()[inventory.kind.0].lock.is_some();
            let silence = has_agent.then(|| self.agents.objection(name, self.now.moment));
            inventory.closed = (silence.flatten().or(inventory.closed.take()))
                .or_else(|| unreadable.map(|pod| format!("pod {pod} cannot be read").into()))
                .or_else(|| handshake?.objection(self.now.moment))
                .or_else(|| site.turnstile.jam().filter(|_| locks));
        }
        node.taints.extend(unreadable.map(|pod| Taint {
            key: UNREADABLE_POD_TAINT.into(),
            value: pod.to_string().into(),
            effect: TaintEffect::NoSchedule,
        }));
        if self.core.node(name).is_none_or(|offered| **offered != node) {
            self.tell(Event::Node(node));
            self.wake_binds_to(name);
        }
        if let Some(Site { known: Some(known), .. }) = self.nodes.get_mut(name)
            && let Some(offered) = self.core.node(name).filter(|it| **it == known.described)
        {
            known.described = offered.clone();
        }
    }

    pub(super) fn wake_binds_to(&mut self, node: &Name) {
        for uid in self.nodes.get(node).into_iter().flat_map(|site| &site.binds) {
            self.agenda.wake(Job::Bind(uid.clone()));
        }
    }

    pub(super) fn prune_site(&mut self, name: &Name) {
        let is_empty = |site: &Site| {
            site.known.is_none()
                && site.turnstile.is_empty()
                && site.binds.is_empty()
                && site.unreadable.is_empty()
        };
        if self.nodes.get(name).is_some_and(is_empty) {
            self.nodes.remove(name);
        }
    }

    /// How the node has changed for the worse since `placement` was decided, if it has.
    pub(super) fn staleness(&self, placement: &Placement) -> Option<Name> {
        let then = &*placement.node;
        let Some(now) = self.core.node(&then.name).map(Arc::as_ref) else {
            return Some("the node is gone".into());
        };

        for grant in &placement.grants {
            let inventory = |node| Node::inventory(node, grant.kind).map(|(_, found)| found);
            let card = |node| inventory(node)?.cards.iter().find(|card| card.id == grant.card);
            if let Some(reason) = inventory(now).and_then(|inventory| inventory.closed.clone()) {
                return Some(reason);
            }
            if inventory(now).map(agent::serves) != inventory(then).map(agent::serves) {
                return Some("the node has another device plugin".into());
            }
            if card(now).is_none() || card(now) != card(then) {
                return Some(format!("card {} has changed or is gone", grant.card).into());
            }
        }
        if let Some(grant) = &placement.cpus
            && !self.core.layout(&then.name).is_some_and(|layout| layout.offers(grant))
        {
            return Some("its CPUs have been reserved or are gone".into());
        }
        let mut larger = now.allocatable.clone();
        larger.raise_to(&then.allocatable);
        let is_new_bar = |taint: &Taint| {
            taint.effect != TaintEffect::PreferNoSchedule && !then.taints.contains(taint)
        };
        let change = if now.unschedulable && !then.unschedulable {
            "the node has been cordoned"
        } else if now.taints.iter().any(is_new_bar) {
            "the node has a new taint"
        } else if larger != now.allocatable {
            "the node has shrunk"
        } else if then.labels.iter().any(|(key, value)| now.labels.get(key) != Some(value)) {
            "the node's labels have changed"
        } else {
            return None;
        };
        Some(change.into())
    }
}
