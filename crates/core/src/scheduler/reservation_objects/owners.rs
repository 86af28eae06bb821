//! Which pods own a Reservation object, and where in it they go.

use foldhash::HashMap;

use super::{Tracked, remainder};
use crate::holder::{Holder, HolderId, NodeId, PodId};
use crate::ledger::{Ledger, Trial};
use crate::model::{Name, OwnerRule, ReservationObject, ReservationRef, TaintEffect};
use crate::plan::{Member, Plan, Request};
use crate::quota::QuotaCheck;
use crate::scheduler::pods::TrackedPod;
use crate::scheduler::state::State;
use crate::search::{Choice, Query, Search};

pub(in crate::scheduler) fn requires_one(request: &Request) -> bool {
    request.members.iter().any(|member| member.class().attributes.reservation_affinity.is_some())
}

/// A plan in which some members use Reservations, and which of them uses which.
pub(in crate::scheduler) fn plan(
    state: &mut State,
    search: &mut Search,
    request: &Request,
) -> Option<(Plan, Vec<(PodId, ReservationRef)>)> {
    let State { ledger, pods, classes, reservations, reservation_objects: objects, .. } = state;
    request.members.iter().find(|member| objects.has_any_for(&pods[member.pod()]))?;
    let mut available =
        Vec::from_iter(objects.all.iter().filter_map(|(name, own)| {
            Some((name, own, reservations.holder_of(own.placeholder)?.0))
        }));
    available.sort_by_key(|(_, own, _)| own.object.order);
    let mut trial = ledger.trial();
    request
        .members
        .iter()
        .filter_map(|member| member.reserved)
        .for_each(|own| trial.release(own.holder));
    let (mut plan, mut uses, mut others) = (Plan::default(), Vec::new(), Vec::new());
    let mut joined: HashMap<&Name, Vec<HolderId>> = HashMap::default();
    for (position, member) in request.members.iter().enumerate() {
        let mut usable = available.iter().filter(|(name, own, _)| {
            let is_taken =
                own.object.is_used_once && (!own.owners.is_empty() || joined.contains_key(name));
            !is_taken && may_use(&pods[member.pod()], &own.object)
        });
        let found = usable.find_map(|&(name, own, id)| {
            Some((name, own, id, place_in(&mut trial, search, (own, id), member)?))
        });
        let Some((name, own, id, placed)) = found else {
            others.extend(
                member.class().attributes.reservation_affinity.is_none().then_some(position),
            );
            continue;
        };
        plan.placements.push((position, placed.allocation()));
        trial.hold(member.id, placed);
        let new_owners = joined.entry(name).or_default();
        plan.overlapped.extend(new_owners.is_empty().then_some(id));
        new_owners.push(member.id);
        let inside = own
            .owners
            .iter()
            .filter_map(|pod| Some(pods.get(*pod)?.holder))
            .chain(new_owners.iter().copied());
        let inside = Vec::from_iter(inside.filter_map(|id| trial.holder(id)));
        let left = Holder {
            owner: trial.holder(id)?.owner,
            ..remainder::of(own.whole.as_ref()?, &inside, &trial, classes)
        };
        trial.hold(id, left);
        uses.push((
            member.pod(),
            ReservationRef { name: name.clone(), uid: own.object.uid.clone() },
        ));
    }
    uses.first()?;
    for position in others {
        let member = &request.members[position];
        if let Ok(place) = search.best(&trial, Query::anywhere(member.class())) {
            trial.hold(member.id, member.holder.clone().at(place.clone()));
            plan.placements.push((position, place));
        }
    }
    request.is_met_by(plan.placements.iter().map(|(member, _)| *member)).then_some((plan, uses))
}

/// The member as it would be in a Reservation, whose remainder is the holder with this id.
fn place_in(
    trial: &mut Trial<'_>,
    search: &mut Search,
    (tracked, id): (&Tracked, HolderId),
    member: &Member,
) -> Option<Holder> {
    let (whole, left) = (tracked.whole.as_ref()?, trial.holder(id)?.clone());
    remainder::is_of_use(whole, &left, &member.class().shape).then_some(())?;
    let cards = trial.node(left.node).object.cards().map(|card| &card.id);
    let mut closed =
        Vec::from_iter(cards.filter(|card| !left.device_names().any(|own| own == *card)).cloned());
    let before = trial.mark();
    trial.release(id);
    let place = search.filter(trial, member.class(), QuotaCheck::Max).ok().and_then(|filter| {
        let apart = Vec::from_iter(
            closed.iter().cloned().chain(cards_of_replicas(trial, left.node, member)),
        );
        if apart.len() > closed.len()
            && let Ok(place) = filter.check(left.node, Choice::Except(&apart))
        {
            return Some(place);
        }
        // The reserved cards come first, and other cards are opened one by one.
        loop {
            match filter.check(left.node, Choice::Except(&closed)) {
                Ok(place) => break Some(place),
                Err(_) => closed.pop()?,
            };
        }
    });
    trial.rewind(before);
    Some(member.holder.clone().at(place?))
        .filter(|placed| !tracked.object.is_restricted || remainder::covers(whole, &left, placed))
}

/// The cards of the node that have another replica of the member's service.
fn cards_of_replicas<'a>(
    ledger: &'a Ledger,
    node: NodeId,
    member: &'a Member,
) -> impl Iterator<Item = Name> + 'a {
    let service =
        |holder: &'a Holder| holder.class.inter_pod.replica.as_ref().map(|own| &own.service);
    let replicas = ledger
        .holders_on(node)
        .filter(move |(_, own)| service(own).is_some() && service(own) == service(&member.holder));
    replicas.flat_map(|(_, own)| own.device_names().cloned())
}

pub(super) fn may_use(pod: &TrackedPod, object: &ReservationObject) -> bool {
    let affinity = pod.class.attributes.reservation_affinity.as_deref();
    let is_wanted = affinity.is_none_or(|own| {
        allows(&own.name, &object.template.key.name)
            && own.selectors.iter().any(|selector| selector.matches(&object.labels))
    });
    let tolerations = || affinity.into_iter().flat_map(|own| &own.tolerations);
    let mut taints =
        object.taints.iter().filter(|taint| taint.effect != TaintEffect::PreferNoSchedule);
    is_wanted
        && !object.unschedulable
        && object.owners.iter().any(|rule| meets(pod, rule))
        && taints.all(|taint| {
            tolerations().any(|own| own.covers(&taint.key, &taint.value, taint.effect))
        })
}

/// Whether the pod is an owner by something that identical pods do not share.
pub(super) fn is_singled_out(pod: &TrackedPod, object: &ReservationObject) -> bool {
    object.owners.iter().any(|rule| singles_out(rule) && meets(pod, rule))
}

/// Gives those of the waiting pods a queue entry of their own.
pub(super) fn separate_singled_out(state: &mut State, object: &ReservationObject) {
    if object.owners.iter().any(singles_out) {
        let pods = state.pods.iter().filter(|(_, pod)| is_singled_out(pod, object));
        for pod in Vec::from_iter(pods.map(|(id, _)| id)) {
            state.entry_of(pod).inspect(|entry| _ = state.separate(pod, *entry));
        }
    }
}

fn singles_out(rule: &OwnerRule) -> bool {
    !(rule.name.is_empty() && rule.uid.is_empty()) || rule.controller.is_some()
}

fn meets(pod: &TrackedPod, rule: &OwnerRule) -> bool {
    let has_controller = rule.controller.as_ref().is_none_or(|wanted| {
        pod.controller.as_ref().is_some_and(|own| {
            allows(&wanted.kind, &own.kind)
                && allows(&wanted.name, &own.name)
                && allows(&wanted.uid, &own.uid)
        })
    });
    has_controller && meets_but_for_its_controller(pod, rule)
}

/// Whether to believe a running pod's annotation, which its tenant can write. Its controller is not known.
pub(super) fn could_have_owned(pod: &TrackedPod, object: &ReservationObject) -> bool {
    object.owners.iter().any(|rule| meets_but_for_its_controller(pod, rule))
}

fn meets_but_for_its_controller(pod: &TrackedPod, rule: &OwnerRule) -> bool {
    rule.namespaces.iter().all(|namespace| allows(namespace, &pod.key.namespace))
        && allows(&rule.name, &pod.key.name)
        && allows(&rule.uid, &pod.uid)
        && rule.labels.matches(&pod.class.inter_pod.labels)
}

fn allows(wanted: &str, actual: &str) -> bool {
    wanted.is_empty() || wanted == actual
}
