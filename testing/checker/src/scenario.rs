//! The input of one run. Times are seconds from the start.
//!
//! The default of every field turns its feature off, which is how `shrink` makes a scenario simpler.

// The fields carry the names of the manifests' fields that they become.
#![allow(missing_docs)]

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

macro_rules! parts {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        $item
    )*};
}

parts! {
    pub struct Scenario {
        pub policy: Policy,
        /// Decide many pods in one step, as the live scheduler does.
        pub batches: bool,
        pub order: Order,
        /// The config has [`MINIMUM_RUNTIME`].
        pub has_minimum_runtime: bool,
        pub consolidates: bool,
        pub nodes: Vec<Node>,
        pub quotas: Vec<Quota>,
        /// They are written as Volcano's queues.
        pub quotas_are_queues: bool,
        /// A DRA driver publishes the cards, and pods ask for them with ResourceClaims.
        pub uses_claims: bool,
        pub namespace_caps: Vec<NamespaceCap>,
        pub budgets: Vec<Budget>,
        pub gangs: Vec<Gang>,
        pub workloads: Vec<Workload>,
    }

    pub struct Node {
        pub name: String,
        pub zone: Option<u32>,
        /// Rack numbers repeat in every zone.
        pub rack: Option<u32>,
        pub tainted: bool,
        pub cpu: u32,
        pub cards: Vec<Card>,
        /// The node only has a count of cards, as with NVIDIA's own device plugin.
        pub only_counts: bool,
        /// It has two NUMA nodes with half of the CPUs each.
        pub has_numa: bool,
        /// GiB for new volumes.
        pub storage: u32,
        pub joins_at: u64,
        pub leaves_after: Option<u64>,
        /// How long after the node has joined its first card becomes unhealthy.
        pub card_fails_after: Option<u64>,
        /// The node then says that the card needs a reset.
        pub card_needs_reset: bool,
    }

    pub struct Card {
        pub is_large: bool,
        pub on_second_numa_node: bool,
    }

    pub struct Quota {
        /// Also the namespace of its pods.
        pub name: String,
        pub parent: Option<String>,
        pub min: BTreeMap<Resource, u64>,
        pub max: BTreeMap<Resource, u64>,
        pub does_not_lend: bool,
        pub minimum_runtime: Option<u64>,
    }

    /// A ResourceQuota on card memory.
    pub struct NamespaceCap {
        pub namespace: String,
        pub memory: u64,
    }

    pub struct Budget {
        pub namespace: String,
        pub app: u32,
        pub min_available: usize,
    }

    pub struct Gang {
        pub name: String,
        pub namespace: String,
        pub minimum: usize,
        pub policy: MatchPolicy,
        pub required: Option<Level>,
        pub preferred: Option<Level>,
        /// It starts together with this gang, and that gang with it.
        pub linked: Option<String>,
        /// When the minimum goes up by one.
        pub raised_at: Option<u64>,
        pub api: GroupApi,
        /// For Volcano's group: a workload, and how many of its pods must be among the minimum.
        pub role: Option<(String, usize)>,
        /// The group's priority class stands in for its pods' priority, which they must all share.
        pub has_priority_class: bool,
        /// So many neighbouring ranks share a rack. The gang must be one workload of bare pods.
        pub segment_size: Option<usize>,
    }

    pub struct Workload {
        pub name: String,
        pub namespace: String,
        pub kind: Kind,
        pub replicas: usize,
        pub app: u32,
        pub gang: Option<String>,
        pub cpu: u32,
        pub cards: usize,
        /// Without this it asks for whole cards.
        pub slice: Option<Slice>,
        pub needs_large_cards: bool,
        /// CPUs of its own, on one NUMA node with its cards.
        pub is_pinned: bool,
        pub volume: Option<Volume>,
        pub zone: Option<u32>,
        pub tolerates: bool,
        pub affinity: Option<Term>,
        pub anti_affinity: Option<Term>,
        /// Its own app is spread over this level, with a skew of one.
        pub spread: Option<Level>,
        /// It has an anti-affinity to its own app, for which each card is a domain.
        pub keeps_cards_apart: bool,
        pub priority: i32,
        pub never_preempts: bool,
        pub protection: Option<Protection>,
        /// Its label names the quota of this other team, which has not opened that quota to it.
        pub names_quota: Option<String>,
        /// A Reservation of the size of one pod is there from the start, for the pods of its app.
        pub reservation: Option<ReservationUse>,
        pub arrives_at: u64,
        pub runs_for: Option<u64>,
        /// It says in `activeDeadlineSeconds` when it will end.
        pub has_deadline: bool,
        pub stops_in: u64,
    }

    pub struct Slice {
        pub memory: u64,
        pub cores: u64,
    }

    pub struct Term {
        pub app: u32,
        pub level: Level,
    }
}

macro_rules! choices {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        $item
    )*};
}

choices! {
    pub enum Policy { #[default] Fragmentation, Binpack, Spread }
    pub enum Order { #[default] Age, Fair, Shortest }
    /// Cards are counted in thousandths.
    pub enum Resource { #[default] Cards, CardMemory, Cpu }
    pub enum MatchPolicy { #[default] OnceSatisfied, WaitingAndRunning, OnlyWaiting }
    /// With Volcano's or KAI's group, a rack is known by its zone too.
    pub enum GroupApi { #[default] SchedulerPlugins, Volcano, Kai }
    pub enum Level { #[default] Zone, Rack, Node }
    pub enum Kind { #[default] Pod, Deployment, Job }
    pub enum ReservationUse { #[default] Once, Reusable, Restricted }
    pub enum Protection { #[default] Always, WithinGuarantee }
    pub enum Volume {
        /// Each pod has a claim of its own.
        #[default]
        Own,
        /// The workload's pods share a claim that one node can mount.
        OneNode,
        /// They share one that all nodes can mount.
        ManyNodes,
    }
}

/// The size of every volume, in GiB.
pub const VOLUME_SIZE: u32 = 10;
/// In seconds.
pub const MINIMUM_RUNTIME: u64 = 120;
pub const WHOLE_CARD: u64 = 1000;
/// How many pods can share a card.
pub const SLOTS_PER_CARD: usize = 3;

impl Card {
    /// In MiB.
    pub fn memory(&self) -> u64 {
        if self.is_large { 16_000 } else { 8_000 }
    }
}

impl Workload {
    /// The pod that its Reservation stands for.
    pub fn as_reserved(&self) -> Self {
        let Self {
            name,
            namespace,
            cpu,
            cards,
            slice,
            needs_large_cards,
            is_pinned,
            zone,
            tolerates,
            ..
        } = self.clone();
        Self {
            name,
            namespace,
            cpu,
            cards,
            slice,
            needs_large_cards,
            is_pinned,
            zone,
            tolerates,
            ..Self::default()
        }
    }
}

impl Gang {
    /// Whether it has a level that it prefers. KAI's group prefers all below the one that it names.
    pub fn has_preferences(&self) -> bool {
        self.preferred.is_some()
            || self.segment_size.is_some()
            || (self.api == GroupApi::Kai && self.required.is_some())
    }
}

impl Scenario {
    pub fn gang(&self, name: &str) -> Option<&Gang> {
        self.gangs.iter().find(|gang| gang.name == name)
    }

    /// The gang that this one names, or that names this one.
    pub fn linked_to(&self, gang: &Gang) -> Option<&Gang> {
        let names = |one: &Gang, other: &Gang| one.linked.as_ref() == Some(&other.name);
        self.gangs.iter().find(|other| names(gang, other) || names(other, gang))
    }

    pub fn workloads_of<'a>(
        &'a self,
        gang: &'a Gang,
    ) -> impl Iterator<Item = &'a Workload> + Clone {
        self.workloads.iter().filter(|own| own.gang.as_ref() == Some(&gang.name))
    }

    /// Whether the gang has the members that its role, priority class and segments presume.
    fn has_suitable_members(&self, gang: &Gang) -> bool {
        let members = Vec::from_iter(self.workloads_of(gang));
        let has_role = |(name, count): &(String, usize)| {
            let is_named = members.iter().any(|own| own.name == *name);
            gang.api == GroupApi::Volcano && is_named && (1..=gang.minimum).contains(count)
        };
        let shares_priority =
            members.iter().all(|own| own.priority == members[0].priority && own.priority < 1000);
        let is_one_series =
            matches!(members[..], [own] if own.kind == Kind::Pod && own.replicas == gang.minimum);
        gang.role.as_ref().is_none_or(has_role)
            && (!gang.has_priority_class
                || (gang.api != GroupApi::SchedulerPlugins && shares_priority))
            && gang.segment_size.is_none_or(|size| size > 0 && is_one_series)
    }

    pub fn quota(&self, name: &str) -> Option<&Quota> {
        self.quotas.iter().find(|quota| quota.name == name)
    }

    /// Whether everything has a name, all names refer to something, and no object would be refused.
    pub fn is_valid(&self) -> bool {
        let node = |node: &Node| {
            !node.name.is_empty()
                && node.cpu > 0
                && (!node.has_numa || node.cpu.is_multiple_of(4))
                && ![node.leaves_after, node.card_fails_after].contains(&Some(0))
                && node.card_fails_after.is_none_or(|_| !node.cards.is_empty() && !node.only_counts)
                && node.card_fails_after.zip(node.leaves_after).is_none_or(|(a, b)| a < b)
        };
        let quota = |quota: &Quota| {
            !quota.name.is_empty()
                && quota.parent.as_ref().is_none_or(|parent| self.quota(parent).is_some())
                && quota
                    .min
                    .iter()
                    .all(|(own, min)| quota.max.get(own).is_none_or(|max| min <= max))
        };
        let gang = |gang: &Gang| {
            !gang.name.is_empty()
                && !gang.namespace.is_empty()
                && gang.minimum > 0
                && gang.raised_at != Some(0)
                && self.has_suitable_members(gang)
                && gang.linked.as_ref().is_none_or(|other| self.gang(other).is_some())
        };
        let workload = |own: &Workload| {
            let is_beside = |gang: &Gang| gang.namespace == own.namespace;
            !own.name.is_empty()
                && !own.namespace.is_empty()
                && own.replicas > 0
                && own.runs_for != Some(0)
                && own
                    .names_quota
                    .as_ref()
                    .is_none_or(|name| !name.is_empty() && *name != own.namespace)
                && (own.cpu > 0 || !own.is_pinned)
                && (own.cards > 0 || (own.slice.is_none() && !own.needs_large_cards))
                && own.slice.as_ref().is_none_or(|slice| slice.memory > 0)
                && own.gang.as_ref().is_none_or(|gang| self.gang(gang).is_some_and(is_beside))
        };
        let suits_claims = |own: &Workload| {
            !own.keeps_cards_apart
                && own.reservation.is_none()
                && (own.cards == 0 || !own.is_pinned)
                && own.slice.as_ref().is_none_or(|slice| slice.cores > 0)
        };
        !self.nodes.is_empty()
            && (!self.uses_claims
                || (self.workloads.iter().all(suits_claims)
                    && !self.nodes.iter().any(|own| own.only_counts)))
            && self.nodes.iter().all(node)
            && self.quotas.iter().all(quota)
            && self.gangs.iter().all(gang)
            && self.workloads.iter().all(workload)
            && self.budgets.iter().all(|budget| !budget.namespace.is_empty())
            && self.namespace_caps.iter().all(|cap| !cap.namespace.is_empty() && cap.memory > 0)
    }
}
