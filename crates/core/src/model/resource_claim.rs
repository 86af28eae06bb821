//! ResourceClaims and DeviceClasses: what pods ask of DRA drivers, and what they are given.

use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use super::{
    Amount, Device, DeviceTaintRule, Name, NodeSelector, ObjectKey, PoolId, ResourceSlice,
    Toleration,
};
use crate::device::KindId;

/// A change to one of DRA's objects. `None` means that it is gone.
#[derive(Clone, Debug, PartialEq)]
pub enum DraChange {
    /// The ResourceSlice of this name.
    Slice(Name, Option<ResourceSlice>),
    /// The DeviceClass of this name.
    Class(Name, Option<DeviceClass>),
    /// A ResourceClaim.
    Claim(ObjectKey, Option<ResourceClaim>),
    /// A DeviceTaintRule, under an id that is unique among them.
    TaintRule(Name, Option<DeviceTaintRule>),
}

/// An expression that picks devices. It is compiled and evaluated outside the core.
pub trait DeviceSelector: Debug + Send + Sync {
    /// The expression as it was written. Selectors with equal text are equal.
    fn text(&self) -> &Name;
    /// Fails with the cause if the expression cannot be evaluated for this device.
    fn matches(&self, device: &Device) -> Result<bool, Name>;
}

impl PartialEq for dyn DeviceSelector {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl Eq for dyn DeviceSelector {}

impl Hash for dyn DeviceSelector {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text().hash(state);
    }
}

/// A DeviceClass.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceClass {
    /// Its name.
    pub name: Name,
    /// A device of the class passes all of these.
    pub selectors: Vec<Arc<dyn DeviceSelector>>,
    /// The JSON of each opaque configuration.
    pub config: Vec<Name>,
    /// The extended resource for which it stands in on nodes that do not offer that.
    pub extended_resource: Option<Name>,
    /// When it was created, in seconds. Of two classes for one extended resource, the newer counts.
    pub created: i64,
    /// The kind of device that it is known to stand for.
    pub kind: Option<KindId>,
    /// The kind of device that its extended resource counts.
    pub stands_in_for: Option<KindId>,
    /// Why it cannot be used.
    pub problem: Option<Name>,
}

/// A ResourceClaim.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceClaim {
    /// Tells it from every other claim, also from an earlier one of its name.
    pub id: Name,
    /// What it asks for.
    pub spec: Arc<ClaimSpec>,
    /// The uid of the pod that controls it, if a pod does.
    pub owner: Option<Name>,
    /// The name of the PodGroup that controls it, if one does.
    pub owner_group: Option<Name>,
    /// It is being deleted.
    pub is_terminating: bool,
    /// What it has been given.
    pub allocation: Option<Arc<ClaimAllocation>>,
    /// The uids in its `status.reservedFor`.
    pub reserved_for: Vec<Name>,
    /// Why it cannot be allocated as it is written.
    pub problem: Option<Name>,
}

/// The claim that is made for a pod's extended resources. Its id is this key as text.
pub fn extended_resource_claim(pod: &ObjectKey, uid: &str) -> ObjectKey {
    let stem = pod.name[..pod.name.floor_char_boundary(200)].trim_end_matches(['-', '.']);
    let suffix = String::from_iter(uid.chars().filter(char::is_ascii_alphanumeric).take(8));
    ObjectKey::new(pod.namespace.clone(), format!("{stem}-extended-resources-{suffix}"))
}

/// Why a pod cannot use one of its claims on any node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClaimBlocker {
    /// It is still to be made from its template.
    NotGenerated,
    /// It does not exist.
    Missing,
    /// It was to be made for this pod, and belongs to something else.
    NotOwned,
    /// It is being deleted.
    Terminating,
    /// It has as many pods as Kubernetes allows.
    Full,
    /// Pods have been evicted for another of its pods, and are still there.
    AwaitsVictims,
    /// With it, the pod's claims have more than this many requests and alternatives.
    TooManyRequests(usize),
    /// It cannot be allocated as it is written, for this reason.
    Invalid(Name),
    /// It names this class, which does not exist.
    NoSuchClass(Name),
    /// It names this class, which cannot be used for this reason.
    InvalidClass(Name, Name),
}

/// A claim's `spec.devices`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClaimSpec {
    /// All of these must be met.
    pub requests: Vec<DeviceRequest>,
    /// Rules about the devices that different requests get.
    pub constraints: Vec<DeviceConstraint>,
    /// Each opaque configuration as JSON, after the requests that it is for. No request means all.
    pub config: Vec<(Vec<Name>, Name)>,
    /// The claim stands in for its pod's extended resources.
    pub is_for_extended_resources: bool,
    /// How often a search for its devices has been given up.
    pub failed_searches: FailedSearches,
}

/// A count that is no part of the identity of whatever holds it.
#[derive(Clone, Debug, Default)]
pub struct FailedSearches(pub(crate) Arc<AtomicU32>);

impl PartialEq for FailedSearches {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for FailedSearches {}

impl Hash for FailedSearches {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl ClaimSpec {
    /// The alternatives of all its requests.
    pub fn alternatives(&self) -> impl Iterator<Item = &Alternative> + Clone {
        self.requests.iter().flat_map(|request| &request.alternatives)
    }

    /// The alternative that an allocation's result names.
    pub fn alternative(&self, name: &str) -> Option<&Alternative> {
        self.alternatives().find(|own| *own.name == *name)
    }
}

/// One request of a claim.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceRequest {
    /// The ways to meet it, best first. A request with `exactly` has one.
    pub alternatives: Vec<Alternative>,
    /// It is needed only on nodes that do not offer this extended resource.
    pub instead_of: Option<Name>,
}

/// One way to meet a request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Alternative {
    /// `REQUEST`, or `REQUEST/ALTERNATIVE` for one of `firstAvailable`.
    pub name: Name,
    /// The name of its DeviceClass.
    pub class: Name,
    /// What a device must pass beside the class's selectors.
    pub selectors: Vec<Arc<dyn DeviceSelector>>,
    /// How many devices. `None` for all that match.
    pub count: Option<u32>,
    /// It gets devices that are in use, and takes nothing from others.
    pub admin_access: bool,
    /// The taints of devices that it ignores.
    pub tolerations: Vec<Toleration>,
    /// What it needs of each device's capacities, in thousandths.
    pub capacities: Vec<(Name, Amount)>,
    /// A JSON object of the fields that each of its results must repeat.
    pub result_fields: Name,
}

impl Alternative {
    /// Whether a constraint or a configuration for these requests applies to it.
    pub fn is_among(&self, requests: &[Name]) -> bool {
        let request = self.name.split('/').next().unwrap_or_default();
        requests.is_empty() || requests.iter().any(|own| *own == self.name || **own == *request)
    }
}

/// A `matchAttribute` or a `distinctAttribute`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceConstraint {
    /// The requests that it covers. No request means all.
    pub requests: Vec<Name>,
    /// `DOMAIN/NAME` of an attribute that all their devices must have.
    pub attribute: Name,
    /// Its values must all differ. Otherwise they must all be equal.
    pub is_distinct: bool,
}

/// What a claim has been given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClaimAllocation {
    /// One for each device or share of one.
    pub results: Vec<DeviceResult>,
    /// The nodes on which it can be used. `None` for all.
    pub nodes: Option<NodeSelector>,
}

impl ClaimAllocation {
    /// Whether both take the same of the same devices.
    pub fn takes_the_same_as(&self, other: &Self) -> bool {
        let theirs = other.results.iter().map(DeviceResult::taken);
        self.results.iter().map(DeviceResult::taken).eq(theirs)
    }
}

/// A device, or a share of one, that a request has been given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceResult {
    /// The name of the alternative that it meets.
    pub request: Name,
    /// The device's pool.
    pub pool: PoolId,
    /// The device's name.
    pub device: Name,
    /// For a share, what it takes of each capacity, in order of name. `None` for the whole device.
    pub consumed: Option<Vec<(Name, Amount)>>,
    /// It takes nothing from others.
    pub admin_access: bool,
}

impl DeviceResult {
    pub(crate) fn taken(&self) -> impl PartialEq {
        (&self.pool, &self.device, &self.consumed, self.admin_access)
    }
}

/// The claims that a pod names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodClaims {
    /// One for each entry of its `spec.resourceClaims` that needs a claim.
    pub entries: Vec<PodClaim>,
    /// A further claim may be made for extended resources that its node does not offer.
    pub allows_extended_resources: bool,
}

/// An entry of a pod's `spec.resourceClaims`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodClaim {
    /// The entry's name.
    pub name: Name,
    /// The name of its ResourceClaim. `None` until one has been made from its template.
    pub claim: Option<Name>,
    /// The claim is made for the pod or its PodGroup, which must therefore control it.
    pub is_generated: bool,
    /// A scheduler has made the claim for the pod's extended resources, as the pod's status says.
    pub is_for_extended_resources: bool,
}

/// A claim as a part of a pod's shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClaimDemand {
    /// The name of the entry in the pod's `spec.resourceClaims`.
    pub name: Name,
    /// What it asks for.
    pub spec: Arc<ClaimSpec>,
    /// The classes that its requests name.
    pub classes: Vec<Arc<DeviceClass>>,
    /// Set if the claim is allocated already, or other pods use it too. A claim that is the pod's
    /// own and still to be allocated is left unnamed, so that replicas have equal shapes.
    pub shared: Option<ObjectKey>,
}

impl ClaimDemand {
    /// Whether a node holds the same number of such claims whichever devices each is given.
    pub(crate) fn is_simple(&self) -> bool {
        self.shared.is_none()
            && self.spec.constraints.is_empty()
            && self.spec.alternatives().count() <= 1
    }

    /// The class that one of its alternatives names.
    pub fn class_of(&self, alternative: &Alternative) -> Option<&DeviceClass> {
        self.classes.iter().find(|class| class.name == alternative.class).map(Arc::as_ref)
    }
}

/// A claim, with the allocation that a pod holds of it.
#[derive(Clone, Debug, PartialEq)]
pub struct HeldClaim {
    /// Its namespace and name.
    pub key: ObjectKey,
    /// See [`ResourceClaim::id`].
    pub id: Name,
    /// Empty while the pod has no place.
    pub allocation: Arc<ClaimAllocation>,
}

/// One claim of a pod that has been placed.
#[derive(Clone, Debug, PartialEq)]
pub struct PlacedClaim {
    /// Which claim it is, and what it gets.
    pub held: HeldClaim,
    /// What it asks for.
    pub demand: ClaimDemand,
    /// The device of each result, unless that is no longer published.
    pub devices: Vec<Option<Arc<Device>>>,
}
