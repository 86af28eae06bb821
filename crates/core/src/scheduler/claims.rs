//! Joins a pod to its ResourceClaims.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::pods::{SchedulingState, TrackedPod};
use super::state::State;
use crate::holder::{EquivalenceClass, PodId};
use crate::intern::Interned;
use crate::ledger::Ledger;
use crate::model::{
    Alternative, Amount, Blocker, ClaimBlocker, ClaimDemand, ClaimSpec, DeviceClass, DeviceRequest,
    HeldClaim, Name, ObjectKey, ResourceClaim, Shape, extended_resource_claim,
};

/// With a class's name after it, this is an extended resource that stands for the class.
const IMPLICIT_RESOURCE: &str = "deviceclass.resource.kubernetes.io/";

/// Of all of one pod's claims. Each is held against every device of every node.
const MOST_ALTERNATIVES: usize = 128;

/// The pods that name each claim.
#[derive(Default)]
pub(super) struct ClaimUsers(HashMap<ObjectKey, BTreeSet<PodId>>);

impl ClaimUsers {
    pub fn of(&self, claim: &ObjectKey) -> impl ExactSizeIterator<Item = PodId> + use<'_> {
        static NOBODY: BTreeSet<PodId> = BTreeSet::new();
        self.0.get(claim).unwrap_or(&NOBODY).iter().copied()
    }

    pub fn add(&mut self, claim: ObjectKey, pod: PodId) {
        self.0.entry(claim).or_default().insert(pod);
    }

    pub fn remove(&mut self, claim: &ObjectKey, pod: PodId) {
        if self.0.get_mut(claim).is_some_and(|users| users.remove(&pod) && users.is_empty()) {
            self.0.remove(claim);
        }
    }
}

/// A pod's class with its claims in the shape, and those claims in the same order.
pub(super) struct Resolved {
    pub class: Interned<EquivalenceClass>,
    pub claims: Vec<HeldClaim>,
}

impl Resolved {
    fn new(
        state: &mut State,
        mut class: Interned<EquivalenceClass>,
        found: Vec<(ClaimDemand, HeldClaim)>,
    ) -> Self {
        let (demands, claims): (Vec<_>, _) = found.into_iter().unzip();
        if class.shape.claims != demands {
            class = state
                .classes
                .with_shape(&class, Shape { claims: demands, ..Shape::clone(&class.shape) });
        }
        Self { class, claims }
    }
}

/// The claims that the pod names, as far as they have names yet.
pub(super) fn named_by(pod: &TrackedPod) -> Vec<ObjectKey> {
    let names = pod.named_claims.entries.iter().filter_map(|entry| entry.claim.clone());
    names.map(|name| ObjectKey::new(pod.key.namespace.clone(), name)).collect()
}

/// For a pod that waits.
pub(super) fn resolve_pending(
    state: &mut State,
    id: PodId,
    class: Interned<EquivalenceClass>,
) -> Result<Resolved, Blocker> {
    let (pod, ledger) = (&state.pods[id], &state.ledger);
    let mut found: Vec<(ClaimDemand, HeldClaim)> = Vec::new();
    for entry in &pod.named_claims.entries {
        let name = entry.claim.as_ref().unwrap_or(&entry.name);
        let blocked = |why| Blocker::Claim(name.clone(), why);
        let key =
            ObjectKey::new(pod.key.namespace.clone(), entry.claim.clone().unwrap_or_default());
        let missing =
            if entry.is_generated { ClaimBlocker::NotGenerated } else { ClaimBlocker::Missing };
        let claim = ledger.claims.objects.get(&key).ok_or_else(|| blocked(missing))?;
        let group = class.attributes.gang.as_ref().map(|gang| &gang.name);
        let is_own = claim.owner.as_ref() == Some(&pod.uid)
            || (claim.owner_group.is_some() && claim.owner_group.as_ref() == group);
        if entry.is_generated && !is_own {
            return Err(blocked(ClaimBlocker::NotOwned));
        }
        check(ledger, claim).map_err(blocked)?;
        let specs = found.iter().map(|(own, _)| &own.spec).chain([&claim.spec]);
        if specs.flat_map(|own| own.alternatives()).count() > MOST_ALTERNATIVES {
            return Err(blocked(ClaimBlocker::TooManyRequests(MOST_ALTERNATIVES)));
        }
        if found.iter().all(|(_, known)| known.id != claim.id) {
            let is_shared = claim.allocation.is_some() || state.claim_users.of(&key).len() > 1;
            let demand = ClaimDemand {
                shared: is_shared.then(|| key.clone()),
                ..demand(ledger, &entry.name, &claim.spec)
            };
            found.push((
                demand,
                HeldClaim { key, id: claim.id.clone(), allocation: Arc::default() },
            ));
        }
    }
    if pod.named_claims.allows_extended_resources
        && let Some(spec) = for_extended_resources(ledger, &class.shape)
    {
        let key = extended_resource_claim(&pod.key, &pod.uid);
        let held = HeldClaim { id: key.to_string().into(), key, allocation: Arc::default() };
        found.push((demand(ledger, &"extended-resources".into(), &Arc::new(spec)), held));
    }
    Ok(Resolved::new(state, class, found))
}

/// For a pod that is on a node. The claim's watch may be behind the pod's or ahead of it, so an
/// allocation that the pod holds stands until the claim shows another.
pub(super) fn resolve_bound(
    state: &mut State,
    id: PodId,
    class: Interned<EquivalenceClass>,
) -> Resolved {
    let (pod, ledger) = (&state.pods[id], &state.ledger);
    let holding = state.holder_of(id).map_or(&[][..], |holder| &holder.claims);
    let mut found: Vec<(ClaimDemand, HeldClaim)> = Vec::new();
    for entry in &pod.named_claims.entries {
        let key =
            ObjectKey::new(pod.key.namespace.clone(), entry.claim.clone().unwrap_or_default());
        let Some(claim) = ledger.claims.objects.get(&key) else { continue };
        let known = holding.iter().find(|own| own.id == claim.id).map(|own| &own.allocation);
        if found.iter().all(|(_, other)| other.id != claim.id) {
            let allocation = claim.allocation.as_ref().or(known).cloned().unwrap_or_default();
            let mut spec = claim.spec.clone();
            if entry.is_for_extended_resources {
                Arc::make_mut(&mut spec).is_for_extended_resources = true;
            }
            found.push((
                demand(ledger, &entry.name, &spec),
                HeldClaim { key, id: claim.id.clone(), allocation },
            ));
        }
    }
    Resolved::new(state, class, found)
}

fn check(ledger: &Ledger, claim: &ResourceClaim) -> Result<(), ClaimBlocker> {
    if claim.is_terminating {
        return Err(ClaimBlocker::Terminating);
    }
    if claim.allocation.is_some() {
        return Ok(());
    }
    claim.problem.clone().map_or(Ok(()), |problem| Err(ClaimBlocker::Invalid(problem)))?;
    claim.spec.alternatives().try_for_each(|Alternative { class: name, .. }| {
        let class = ledger.claims.classes.get(name);
        let problem = &class.ok_or_else(|| ClaimBlocker::NoSuchClass(name.clone()))?.problem;
        problem
            .clone()
            .map_or(Ok(()), |problem| Err(ClaimBlocker::InvalidClass(name.clone(), problem)))
    })
}

/// A class that has been deleted keeps its name, by which running pods are still charged.
fn demand(ledger: &Ledger, name: &Name, spec: &Arc<ClaimSpec>) -> ClaimDemand {
    let names = BTreeSet::from_iter(spec.alternatives().map(|own| &own.class));
    let class = |name: &Name| {
        let deleted = || Arc::new(DeviceClass { name: name.clone(), ..DeviceClass::default() });
        ledger.claims.classes.get(name).cloned().unwrap_or_else(deleted)
    };
    ClaimDemand {
        name: name.clone(),
        spec: spec.clone(),
        classes: names.into_iter().map(class).collect(),
        shared: None,
    }
}

/// One request for each of the pod's extended resources that a class can stand in for.
fn for_extended_resources(ledger: &Ledger, shape: &Shape) -> Option<ClaimSpec> {
    let classes = Some(&ledger.claims.classes).filter(|classes| !classes.is_empty())?;
    let whole = shape.devices.iter().filter(|demand| demand.whole);
    let cards =
        whole.map(|own| (&ledger.catalog[own.kind].count_resource, Amount::from(own.count)));
    let others = shape.requests.others().iter().map(|(name, amount)| (name, *amount));
    let request = |(resource, amount): (&Name, Amount)| {
        let named =
            classes.values().filter(|class| class.extended_resource.as_ref() == Some(resource));
        let newest = named.min_by_key(|class| (Reverse(class.created), &class.name));
        let class = newest.or_else(|| classes.get(resource.strip_prefix(IMPLICIT_RESOURCE)?))?;
        let alternative = Alternative {
            name: resource.replace('/', ":").into(),
            class: class.name.clone(),
            count: Some(amount.try_into().unwrap_or(u32::MAX)),
            ..Alternative::default()
        };
        let request =
            DeviceRequest { alternatives: vec![alternative], instead_of: Some(resource.clone()) };
        (amount > 0 && class.problem.is_none()).then_some(request)
    };
    let requests = Vec::from_iter(cards.chain(others).filter_map(request));
    (!requests.is_empty()).then(|| ClaimSpec {
        requests,
        is_for_extended_resources: true,
        ..ClaimSpec::default()
    })
}

/// Whether a claim that the pod holds is still reserved for it, and so cannot be given to another.
pub(super) fn is_reserved_for(state: &State, id: PodId) -> bool {
    let mut held = state.holder_of(id).into_iter().flat_map(|holder| &holder.claims);
    held.any(|own| {
        let claim = state.ledger.claims.objects.get(&own.key);
        claim.is_some_and(|claim| claim.reserved_for.contains(&state.pods[id].uid))
    })
}

/// Pins the claim's allocation, unless it will end with pods that are bound and in the ledger. A pod
/// that is only being bound does not count: it can lose its place while the allocation stays.
pub(super) fn update_pin(state: &mut State, key: &ObjectKey) {
    let Some(claim) = state.ledger.claims.objects.get(key) else { return };
    let is_this = |own: &HeldClaim| {
        own.id == claim.id
            && claim.allocation.iter().all(|it| it.takes_the_same_as(&own.allocation))
    };
    let holds_it = |uid: &Name| {
        use SchedulingState::{Bound, Gone, Succeeded};
        let pod = state
            .pods
            .find(uid)
            .filter(|pod| matches!(state.pods[*pod].state, Bound | Succeeded | Gone));
        pod.and_then(|pod| state.holder_of(pod)).is_some_and(|own| own.claims.iter().any(is_this))
    };
    let ends_with_pods = !claim.reserved_for.is_empty() && claim.reserved_for.iter().all(holds_it);
    let (id, pinned) = (claim.id.clone(), claim.allocation.clone().filter(|_| !ends_with_pods));
    state.pin_claim(&id, pinned);
}
