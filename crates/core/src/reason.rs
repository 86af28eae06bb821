//! Why a pod waits, as typed values with their figures. They become text only at the edge.

use crate::cpu::CpuRejection;
use crate::device::{CardCheck, CardFilter, CardRejections, KindId};
pub use crate::dra::{ClaimRejection, Shortfall};
use crate::model::{Amount, Exclusive, Name, ObjectKey, Taint, WallTime};
pub use crate::model::{Blocker, ClaimBlocker};
use crate::quota_resource::{QuotaResource, Unmeasurable};

/// Why a pod waits.
#[derive(Clone, Debug, PartialEq)]
pub struct Reason {
    /// Why it cannot be scheduled.
    pub cause: Cause,
    /// What is being done about it, or why nothing can be.
    pub outlook: Option<Outlook>,
}

impl From<Cause> for Reason {
    fn from(cause: Cause) -> Self {
        Self { cause, outlook: None }
    }
}

/// A pod or gang other than the one that a message is about. It may be another team's, so the
/// message shows its name only to those who may read it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Other {
    /// A pod.
    Pod(ObjectKey),
    /// A gang.
    Gang(ObjectKey),
    /// A Reservation object, which has no namespace.
    Reservation(ObjectKey),
}

impl Other {
    /// Its namespace and name.
    pub fn key(&self) -> &ObjectKey {
        let (Self::Pod(key) | Self::Gang(key) | Self::Reservation(key)) = self;
        key
    }
}

/// Why a pod cannot be scheduled.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// Something in the pod itself.
    Blocked(Blocker),
    /// One of its volume claims cannot be used on any node.
    Claim(ObjectKey, ClaimProblem),
    /// It would exceed its quota on any node.
    Quota(QuotaRejection),
    /// Its quota, named here, is not valid.
    InvalidQuota(Name, QuotaProblem),
    /// It names this quota, which does not exist.
    UnknownQuota(Name),
    /// It names a quota that its namespace may not use.
    ClosedQuota(Box<ClosedQuota>),
    /// It would fit, were the free capacity not reserved for another.
    Reserved {
        /// For whom.
        holder: Other,
        /// One of the nodes that it could use.
        node: Name,
    },
    /// Every node rejects it. Each rejection comes with its number of nodes, closest to fitting
    /// first.
    NoNode(Vec<(Rejection, u32)>),
    /// The API server refused to bind it.
    BindRefused {
        /// Where it was to go.
        node: Name,
        /// What the API server said.
        message: Name,
    },
    /// What is free of its quota is reserved for this pod or gang of its team, which has waited long.
    QuotaReserved(Other),
    /// Placing it now would break the pod affinity or the spread of this pod, for which other pods
    /// are being preempted.
    NominationFirst(ObjectKey),
    /// It requires a Reservation, and none can take it.
    NoReservation,
    /// Its gang, or one linked to it, cannot start.
    Gang(ObjectKey, GangWait),
}

/// A quota that is not open to a namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClosedQuota {
    /// The id under which it was given to the scheduler.
    pub id: Name,
    /// The namespace and name of its object.
    pub key: ObjectKey,
    /// The namespaces to which it has been opened.
    pub open_to: Vec<Name>,
    /// The namespace of the pod that names it.
    pub namespace: Name,
}

/// Why a gang cannot start.
#[derive(Clone, Debug, PartialEq)]
pub enum GangWait {
    /// Nothing says how many members it needs.
    Undefined,
    /// Its settings cannot be used, for the reason given here.
    Invalid(Name),
    /// It is linked to this gang of another namespace, which does not link back or does not exist.
    LinkNotReturned(ObjectKey),
    /// Following its links leads to more gangs than can start together.
    TooManyLinks,
    /// It is divided into more subgroups and segments than one gang may have.
    TooManySubgroups,
    /// It names this priority class, which does not exist.
    UnknownPriorityClass(Name),
    /// A level that it requires cannot be looked up.
    Network(NetworkProblem),
    /// Its members ask for different topologies.
    ConflictingTopologies,
    /// Too few members exist.
    Incomplete {
        /// What there are too few of.
        counted: Counted,
        /// How many count towards the minimum.
        present: u32,
        /// The minimum.
        minimum: u32,
        /// A setting that keeps, or may keep, the others from being created until some run.
        delayed_by: Option<Name>,
    },
    /// Too few members fit.
    DoesNotFit {
        /// How many members would fit.
        fit: u32,
        /// How many members must fit.
        needed: u32,
        /// The number of linked gangs whose members are counted in both figures too.
        linked: u32,
        /// The level at which the members must be gathered.
        within: Option<Gathering>,
        /// Why the first member that did not fit was rejected.
        cause: Box<Cause>,
    },
}

/// What a minimum of a gang counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Counted {
    /// All its members.
    Members,
    /// The members that have this role.
    Role(Name),
    /// The members of this subgroup.
    Subgroup(Name),
    /// The complete subgroups of this subgroup or, with `None`, of the gang.
    Subgroups(Option<Name>),
}

/// Why a required level cannot be looked up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NetworkProblem {
    /// No network has this id.
    Missing(Name),
    /// The network with this id cannot be used, for this reason.
    Invalid(Name, Name),
    /// The network with this id has no level of this name.
    NoSuchLevel(Name, Name),
    /// The level is a tier of switches, and no switch is known.
    NoSwitches,
    /// No switch has this name for its tier.
    NoSuchTier(Name),
}

/// Why a switch that another lists does not count as being below it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SwitchProblem {
    /// This member's tier is not lower.
    NotBelow(Name),
    /// This member is below that other switch already.
    HasParent(Name, Name),
}

/// A required level of a gang or of one of its parts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gathering {
    /// The level, such as a node label, of which all members' nodes must share one domain.
    pub label: Name,
    /// That domain, if some members run already.
    pub value: Option<Name>,
}

/// What a pod's owner has set up to keep it from being evicted. Reclaim gets past either, but
/// prefers the victims that come first in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Safeguard {
    /// A disruption budget that allows no further eviction.
    Budget,
    /// A protective label.
    Label,
}

/// What is being done for a waiting pod, or why nothing can be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outlook {
    /// Capacity is reserved for it while preempted pods shut down.
    AwaitingEvictions,
    /// It has waited long, so capacity is reserved for it as other pods end. If preemption was tried,
    /// this is why that does not help.
    Reserving(Option<Box<Outlook>>),
    /// It is the first new pod of a rollout, and no old pod goes until it runs.
    RolloutStuck,
    /// Its gang would not fit even if the cluster were empty.
    ExceedsCluster {
        /// The resource that the cluster has too little of.
        resource: QuotaResource,
        /// What the gang needs.
        needs: Amount,
        /// What all nodes have.
        has: Amount,
    },
    /// It would not fit even if every pod that it may preempt were gone. There may be a node on
    /// which only a safeguard keeps it from evicting enough.
    PreemptionFutile(Option<(Name, Safeguard)>),
    /// Its `preemptionPolicy` is `Never`.
    NeverPreempts,
    /// It could evict pods on this node, but these are within their minimum runtime until then.
    MinimumRuntime(Name, WallTime),
    /// Preemption would free enough, but this waiting pod or gang could then reclaim the capacity.
    Contested(Other),
}

/// Why a claim cannot be used on any node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimProblem {
    /// It does not exist.
    Missing,
    /// It is being deleted.
    Terminating,
    /// Its volume does not exist.
    Lost,
    /// It has an ephemeral volume's name but belongs to something else.
    NotOwned,
    /// It is not bound, and does not wait for a node to be chosen.
    Unbound,
    /// It allows one pod, and another has it.
    InUse,
}

/// What is wrong with an elastic quota. Unless a variant says otherwise, all its pods wait. Other
/// quotas are not disturbed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QuotaProblem {
    /// Its object cannot be read, for the reason given here.
    Unreadable(Name),
    /// Its guarantee of this resource is above its cap.
    MinAboveMax(Name),
    /// Another quota has its name.
    DuplicateName,
    /// This parent does not exist.
    MissingParent(Name),
    /// It is its own ancestor.
    Cycle,
    /// This ancestor has a problem.
    InvalidAncestor(Name),
    /// It has child quotas, so it takes no pods itself.
    TakesNoPods,
    /// No node has a resource that it names, and some have one with nearly that name. If this is a
    /// cap, the pods that ask for the latter wait.
    Misspelt {
        /// The name in the quota.
        written: Name,
        /// The name that nodes have.
        meant: Name,
    },
    /// It takes no new pods, for the reason given here.
    Closed(Name),
    /// It has the setting described here, which has no effect. No pod waits for that.
    NotRead(Name),
    /// Its `open-to` setting cannot be read, for this reason. Only pods that need the setting wait.
    OpenToNobody(Name),
    /// No node has this resource just now. No pod waits for that.
    NoNodeHas(Name),
    /// Not every guarantee of a resource can be met at once. No pod waits for that.
    GuaranteesExceedCluster {
        /// The resource, as the quota names it.
        resource: Name,
        /// The two amounts are thousandths of a card.
        is_in_thousandths: bool,
        /// The sum of the guarantees at the top of the tree.
        guaranteed: Amount,
        /// What all nodes have.
        has: Amount,
    },
    /// Its running pods hold more of this resource than its cap, as after that was lowered.
    AboveCap(Name),
}

impl QuotaProblem {
    /// Whether some pods may be waiting for it to be put right.
    pub(crate) fn keeps_pods_waiting(&self) -> bool {
        !matches!(
            self,
            Self::NotRead(_)
                | Self::NoNodeHas(_)
                | Self::AboveCap(_)
                | Self::GuaranteesExceedCluster { .. }
        )
    }
}

/// Which limit of a quota a pod would exceed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuotaBound {
    /// The cap of an elastic quota.
    Max,
    /// Its share of a contended cluster. The pod is tried again after everyone else.
    Share,
    /// Its guarantee, within which pods that cannot be evicted must stay.
    Guarantee,
    /// What is left once the quotas that do not lend have their guarantees.
    Unlent,
    /// A namespace's resource quota.
    Namespace,
}

/// A quota that a pod would exceed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaRejection {
    /// The quota's name, or `NAMESPACE/NAME` for a namespace's resource quota.
    pub quota: Name,
    /// Which of its limits.
    pub bound: QuotaBound,
    /// The resource, as the quota names it.
    pub resource: Name,
    /// What is taken already.
    pub used: Amount,
    /// What the pod would add, if that can be told.
    pub asked: Result<Amount, Unmeasurable>,
    /// The amount at which that limit lies.
    pub cap: Amount,
}

/// Why one node cannot take a pod. The variants are in the order in which they are checked.
#[derive(Clone, Debug, PartialEq)]
pub enum Rejection {
    /// It is cordoned.
    Cordoned,
    /// It has a taint that the pod does not tolerate.
    Taint(Taint),
    /// The pod's node selector or affinity excludes it.
    NodeAffinity,
    /// Its kubelet does not declare this feature, which the pod needs.
    Feature(Name),
    /// It is outside the domain in which the pod's gang must stay.
    OutsideDomain(Gathering),
    /// Its devices of one kind cannot serve the pod.
    Device(KindId, DeviceRejection),
    /// Its published devices cannot serve one of the pod's ResourceClaims.
    Claim(Box<ClaimRejection>),
    /// It has too little of a resource.
    Resource {
        /// Such as `cpu` or `memory`.
        name: Name,
        /// What the pod needs.
        wanted: Amount,
        /// What is free.
        free: Amount,
    },
    /// A port or a disk is taken.
    Taken(Exclusive),
    /// Its CPUs and NUMA nodes cannot serve the pod.
    Cpus(CpuRejection),
    /// It lacks this label, over which the pod must be spread.
    SpreadLabel(Name),
    /// The pod would make the skew over this topology key exceed this `maxSkew`.
    Skew(Name, u32),
    /// The pod's affinity with this topology key is not met.
    PodAffinity(Name),
    /// The pod's anti-affinity with this topology key is not met.
    PodAntiAffinity(Name),
    /// Another pod's anti-affinity with this topology key excludes the pod.
    OthersAntiAffinity(Name),
    /// A claim cannot be met there.
    Volume(ObjectKey, VolumeRejection),
    /// This storage driver already has its limit of volumes attached.
    AttachLimit(Name, u32),
    /// What the pod would get there exceeds its quota.
    Quota(QuotaRejection),
    /// It could take the pod, but its free capacity is reserved for another.
    Reserved(Other),
}

/// Why a node's devices of one kind cannot serve a pod.
#[derive(Clone, Debug, PartialEq)]
pub enum DeviceRejection {
    /// It has none.
    Absent,
    /// They are closed, for the reason given here.
    Closed(Name),
    /// This pod uses some of them, and nothing says which.
    Unaccounted(ObjectKey),
    /// ResourceClaims use some of them, and nothing says which.
    Claimed,
    /// The node reports only their number, so they cannot be sliced or chosen.
    OnlyCounted,
    /// The node reports only their number, and too few are free.
    Count {
        /// What the pod needs.
        wanted: u32,
        /// What is free.
        free: u32,
    },
    /// The pod's own filter rules them all out, at this check.
    Filtered(CardCheck, Box<CardFilter>),
    /// Too few cards pass.
    Cards(CardRejections),
}

/// Why a claim cannot be met on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VolumeRejection {
    /// Its volume cannot be reached from there.
    Unreachable,
    /// No free volume suits it there, and none can be made.
    NoVolume,
    /// The driver reports too little free storage there to provision one.
    NoCapacity,
}

impl Rejection {
    /// Whether `other` is the same rejection but for its figures. If so, this keeps the better
    /// ones.
    pub(crate) fn absorb(&mut self, other: &Self) -> bool {
        match (self, other) {
            (Self::Resource { name, free, .. }, Self::Resource { name: same, free: more, .. })
                if name == same =>
            {
                *free = (*free).max(*more);
                true
            }
            (Self::Device(kind, why), Self::Device(same, other)) => {
                kind == same && why.absorb(other)
            }
            (Self::Quota(why), Self::Quota(other))
                if (&why.quota, &why.resource, why.asked.err())
                    == (&other.quota, &other.resource, other.asked.err()) =>
            {
                why.asked = why.asked.and_then(|own| Ok(own.min(other.asked?)));
                true
            }
            (Self::Claim(own), Self::Claim(other)) => {
                (&own.claim, &own.request) == (&other.claim, &other.request)
                    && own.why.absorb(&other.why)
            }
            (Self::Cpus(why), Self::Cpus(other)) => why.absorb(other),
            (Self::Taint(taint), Self::Taint(other)) => taint.key == other.key,
            (own, other) => own == other,
        }
    }

    /// How close the node came to taking the pod.
    pub(crate) fn nearness(&self) -> (u8, u8) {
        match self {
            Self::Cordoned
            | Self::Taint(_)
            | Self::NodeAffinity
            | Self::Feature(_)
            | Self::OutsideDomain(_) => (0, 0),
            Self::Device(_, DeviceRejection::Absent | DeviceRejection::OnlyCounted) => (1, 0),
            Self::Device(_, DeviceRejection::Filtered(..)) => (1, 1),
            Self::Device(
                _,
                DeviceRejection::Closed(_)
                | DeviceRejection::Unaccounted(_)
                | DeviceRejection::Claimed,
            ) => (2, 0),
            Self::Claim(own) => (3, own.why.nearness()),
            Self::Device(_, DeviceRejection::Cards(rejections)) => {
                (3, rejections.nearest().map_or(0, |check| check as u8))
            }
            Self::Device(_, DeviceRejection::Count { .. }) => (3, u8::MAX),
            Self::Resource { .. } | Self::Taken(_) => (4, 0),
            Self::Cpus(why) => why.nearness(),
            Self::Reserved(_) => (6, 0),
            _ => (5, 0),
        }
    }
}

impl DeviceRejection {
    fn absorb(&mut self, other: &Self) -> bool {
        match (self, other) {
            (Self::Count { free, .. }, Self::Count { free: more, .. }) => {
                *free = (*free).max(*more);
                true
            }
            (Self::Cards(own), Self::Cards(other))
                if (own.ask, own.nearest()) == (other.ask, other.nearest()) =>
            {
                own.found = own.found.max(other.found);
                own.free_memory = own.free_memory.max(other.free_memory);
                own.free_cores = own.free_cores.max(other.free_cores);
                true
            }
            (Self::Unaccounted(_), Self::Unaccounted(_)) => true,
            (own, other) => own == other,
        }
    }
}
