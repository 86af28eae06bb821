//! What is asked of the planner: a tree of groups, and the waiting pods in them.

use std::cmp::Reverse;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::holder::{EquivalenceClass, Holder, HolderId, NodeId, PodId, ReservationId};
use crate::intern::Interned;
use crate::ledger::Ledger;
use crate::model::{ObjectKey, Shape};
use crate::networks::{Level, Levels};
use crate::preemption::Preemptor;
use crate::reason::{Gathering, Other};

/// Pods to place at once. A single pod is one group with one member. A gang's roles,
/// subgroups and segments are its children, and linked gangs are the children of a group that has no
/// members of its own.
#[derive(Clone)]
pub(crate) struct Request {
    /// The root is first, and every group follows its parent.
    pub groups: SmallVec<[Group; 1]>,
    /// In the order in which they are tried.
    pub members: SmallVec<[Member; 1]>,
    /// The only nodes that may be used, in order of id. `None` for all.
    pub nodes: Option<Vec<NodeId>>,
    /// The gang runs well without these members, although they can only start together.
    pub is_optional: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Group {
    pub parent: Option<usize>,
    pub gang: Option<ObjectKey>,
    /// How many of its own members must be placed. The others are placed if they fit.
    pub minimum: usize,
    /// They hold for its own gathered members, its children's and the running ones.
    pub levels: Levels,
    /// The nodes of its gathered members that are running, and of its children's.
    pub running: Vec<NodeId>,
}

#[derive(Clone)]
pub(crate) struct Member {
    /// The id under which the pod is entered in the ledger.
    pub id: HolderId,
    /// The pod as a holder, with its place still to be filled in.
    pub holder: Holder,
    pub group: usize,
    /// Whether the levels hold for it. They do not for a launcher without devices beside workers
    /// that have some, because only the workers use the fast network.
    pub is_gathered: bool,
    /// Its position among the members in order of rank.
    pub rank: usize,
    pub reserved: Option<Reserved>,
    /// Members with the same number are interchangeable. [`Request::new`] fills this in.
    pub kind: usize,
}

/// The capacity that is already reserved for a member.
#[derive(Clone, Copy)]
pub(crate) struct Reserved {
    pub reservation: ReservationId,
    pub holder: HolderId,
    /// The member's position in the plan that made the reservation.
    pub position: usize,
    pub node: NodeId,
}

impl Member {
    pub fn pod(&self) -> PodId {
        self.holder.owner.pod()
    }

    pub fn class(&self) -> &Interned<EquivalenceClass> {
        &self.holder.class
    }

    /// Whether it could fit after another member has been placed although it did not fit before.
    pub fn depends_on_order(&self) -> bool {
        self.class().inter_pod.needs_other_pods()
    }

    /// Whether it has any hard rule that looks beyond its own node and its quota.
    pub fn looks_at_other_nodes(&self) -> bool {
        let class = self.class();
        self.depends_on_order()
            || !class.inter_pod.anti_affinity.is_empty()
            || !class.mounts.is_empty()
            || class.shape.claims.iter().any(|claim| claim.shared.is_some())
    }
}

/// Large members go first, while there is still a choice of places.
pub(crate) fn size(shape: &Shape) -> impl Ord + use<> {
    let asks = || shape.devices.iter().flat_map(|demand| &demand.asks);
    let cards: u32 = asks().map(|ask| ask.count).fold(0, u32::saturating_add);
    let memory = asks().map(|ask| ask.memory.on(1 << 20)).max();
    (cards, memory, shape.requests.cpu, shape.requests.memory)
}

impl Request {
    pub fn new(groups: SmallVec<[Group; 1]>, mut members: SmallVec<[Member; 1]>) -> Self {
        if members.len() > 1 {
            members.sort_by_cached_key(|member| {
                let position = member.reserved.map_or(usize::MAX, |reserved| reserved.position);
                (position, Reverse(size(&member.class().shape)))
            });
            number_kinds(&mut members);
        }
        Self { groups, members, nodes: None, is_optional: false }
    }

    /// The pod, or the gang whose attempt this is.
    pub fn name(&self) -> Other {
        let pod = || self.members.first().map(|member| member.holder.key.clone());
        let gang = self.gangs().next().cloned();
        gang.map_or_else(|| Other::Pod(pod().unwrap_or_default()), Other::Gang)
    }

    pub fn gangs(&self) -> impl Iterator<Item = &ObjectKey> {
        self.groups.iter().filter_map(|group| group.gang.as_ref())
    }

    /// How many members must be placed together.
    pub fn minimum(&self) -> usize {
        self.groups.iter().map(|group| group.minimum).sum()
    }

    /// Whether placing these members would do. A request with a minimum of zero still wants one.
    pub fn is_met_by(&self, members: impl Iterator<Item = usize>) -> bool {
        let mut counts: SmallVec<[usize; 4]> = smallvec::smallvec![0; self.groups.len()];
        members.for_each(|member| counts[self.members[member].group] += 1);
        counts.iter().any(|count| *count > 0)
            && self.groups.iter().zip(counts).all(|(group, count)| count >= group.minimum)
    }

    /// The same request with only as many members as it must have: those with reserved capacity,
    /// then the smallest of the highest priority. Nobody is evicted or kept waiting for the others.
    pub fn essential(&self) -> Self {
        let mut chosen: Vec<&Member> = self.members.iter().collect();
        chosen.sort_by_cached_key(|member| {
            (
                member.reserved.is_none(),
                Reverse(member.class().attributes.priority),
                size(&member.class().shape),
                member.holder.arrival,
            )
        });
        let mut groups = self.groups.clone();
        if let Some(first) = chosen.first().filter(|_| self.minimum() == 0) {
            groups[first.group].minimum = 1;
        }
        let mut missing: Vec<usize> = groups.iter().map(|group| group.minimum).collect();
        chosen.retain(|member| {
            let is_needed = missing[member.group] > 0;
            missing[member.group] -= usize::from(is_needed);
            is_needed
        });
        Self {
            nodes: self.nodes.clone(),
            ..Self::new(groups, chosen.into_iter().cloned().collect())
        }
    }

    pub fn preemptor(&self) -> Preemptor {
        let reserved = self.members.iter().filter_map(|member| member.reserved);
        let mut reservations: Vec<_> = reserved.map(|reserved| reserved.reservation).collect();
        reservations.sort_unstable();
        reservations.dedup();
        let arrival = self.members.iter().map(|member| member.holder.arrival).max();
        Preemptor { gangs: self.gangs().cloned().collect(), reservations, arrival }
    }

    pub fn has_levels(&self) -> bool {
        self.groups.iter().any(|group| !group.levels.is_empty())
    }

    /// Whether any gang has asked for some. Linked gangs are kept together without asking.
    pub fn has_preferred_levels(&self) -> bool {
        let mut groups =
            self.groups.iter().filter(|own| own.gang.is_some() || own.parent.is_some());
        groups.any(|group| !group.levels.preferred.is_empty())
    }

    /// The required levels that hold for a member, narrowest first, each with the domain of the
    /// running members.
    pub fn required_domains<'a>(
        &'a self,
        ledger: &'a Ledger,
        member: usize,
    ) -> impl Iterator<Item = (&'a Level, Gathering)> {
        let member = &self.members[member];
        self.path(member.group).filter(|_| member.is_gathered).filter_map(|group| {
            let Group { levels, running, .. } = &self.groups[group];
            let level = levels.required.as_ref()?;
            let value = running.iter().find_map(|node| ledger.domain_of(*node, level));
            Some((level, Gathering { label: level.name.clone(), value }))
        })
    }

    /// Whether the group's levels hold for the member.
    pub(super) fn gathers(&self, group: usize, member: usize) -> bool {
        let member = &self.members[member];
        member.is_gathered && self.path(member.group).any(|above| above == group)
    }

    /// `group` and its ancestors, upwards.
    pub(super) fn path(&self, group: usize) -> impl Iterator<Item = usize> + Clone {
        std::iter::successors(Some(group), |group| self.groups[*group].parent)
    }

    /// `group` and its descendants.
    pub(super) fn subtree(&self, group: usize) -> impl Iterator<Item = usize> + Clone {
        (group..self.groups.len())
            .filter(move |other| self.path(*other).any(|above| above == group))
    }

    /// Whether the members could fit the same places in one order and not in another. Beside rules
    /// about other pods, a slice without cores can join a card only before all its cores are taken.
    pub(super) fn order_matters(&self) -> bool {
        let demands = self.members.iter().flat_map(|member| &member.class().shape.devices);
        let mut slices = demands.filter(|demand| !demand.whole).flat_map(|demand| &demand.asks);
        self.members.iter().any(Member::depends_on_order)
            || (slices.clone().any(|ask| ask.cores == 0) && slices.any(|ask| ask.cores > 0))
    }

    pub(super) fn has_one_gathered_shape(&self) -> bool {
        let gathered = self.members.iter().filter(|member| member.is_gathered);
        let mut shapes = gathered.map(|member| &member.class().shape);
        shapes.next().is_none_or(|first| shapes.all(|shape| shape == first))
    }

    pub fn has_one_kind(&self) -> bool {
        self.members.iter().all(|member| member.kind == 0)
    }
}

/// The pods of an indexed Job all differ in a label, so labels count only where a rule reads them.
fn number_kinds(members: &mut [Member]) {
    let labels_matter = members.iter().any(|member| {
        member.depends_on_order() || !member.class().inter_pod.anti_affinity.is_empty()
    });
    let mut numbers = HashMap::default();
    let kinds: Vec<usize> = (members.iter())
        .map(|member| {
            let EquivalenceClass { shape, inter_pod, mounts, attributes } = &**member.class();
            let key = (member.group, shape, labels_matter.then_some(inter_pod), mounts, attributes);
            let next = numbers.len();
            *numbers.entry(key).or_insert(next)
        })
        .collect();
    members.iter_mut().zip(kinds).for_each(|(member, kind)| member.kind = kind);
}
