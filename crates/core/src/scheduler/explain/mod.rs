//! Explains one pod. Every answer comes from the planner that places pods, and leaves no trace.

mod blocking_pods;
mod groups;
mod remedies;
mod smaller;
mod what_if;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use self::what_if::WhatIf;
use super::pods::SchedulingState;
use super::reservation_objects::owners;
use super::state::State;
use super::{order, report, requests, reserved_for_others, snapshot};
use crate::holder::{EquivalenceClass, Holder, NodeId, PodId};
use crate::ledger::Ledger;
use crate::model::{Moment, Name, ObjectKey, Shape};
use crate::quota::QuotaCheck;
use crate::reason::{Cause, Reason, Rejection};
use crate::search::{NodeResult, Query, Search};
use crate::settings::Settings;
use crate::snapshot::explanation::{Explanation, Finding, Restate, Review};

pub(super) struct Explainer<'a> {
    state: &'a mut State,
    search: &'a mut Search,
    settings: Settings,
    now: Moment,
}

impl<'a> Explainer<'a> {
    pub fn new(
        state: &'a mut State,
        search: &'a mut Search,
        settings: Settings,
        now: Moment,
    ) -> Self {
        state.ledger.update_quotas();
        order::update(state, &settings);
        Self { state, search, settings, now }
    }

    pub fn pod(
        &mut self,
        key: &ObjectKey,
        written: Option<Shape>,
        restate: Restate<'_>,
    ) -> Option<Explanation> {
        let (id, pod) = self.state.pods.iter().find(|(_, pod)| {
            pod.key == *key
                && !matches!(pod.state, SchedulingState::Gone | SchedulingState::Placeholder)
        })?;
        let (finding, results) = match (&pod.state, self.state.holder_of(id).cloned()) {
            (SchedulingState::Succeeded, _) => (Finding::Succeeded, Vec::new()),
            (SchedulingState::Blocked(blocker), _) => {
                (without_remedies(Cause::Blocked(blocker.clone()).into()), Vec::new())
            }
            (SchedulingState::BackingOff(reason), _) => {
                (without_remedies((**reason).clone()), Vec::new())
            }
            (_, Some(held)) => self.placed_pod(id, &held, written),
            (_, None) => self.queued_pod(id, restate),
        };
        let groups = groups::group_nodes(&self.state.ledger, results);
        let pod = snapshot::pod_view(self.state, id);
        let gang = pod.attributes().gang.as_ref().and_then(|key| self.state.gangs.get(key));
        let gang_levels =
            gang.map(|gang| snapshot::levels_of(self.state, gang)).unwrap_or_default();
        Some(Explanation { pod, gang_levels, finding, groups })
    }

    pub fn would_place(&mut self, uid: &Name) -> Option<Result<Name, Box<Reason>>> {
        let id = self.state.pods.find(uid)?;
        let cause = match &self.state.pods[id].state {
            SchedulingState::Blocked(blocker) => Cause::Blocked(blocker.clone()),
            SchedulingState::Queued(_) => {
                if let Some(result) = self.place_in_reservation_object(id) {
                    return Some(result);
                }
                match WhatIf::about(self.state, self.search, id, self.now) {
                    Ok(mut what_if) => return Some(what_if.result()),
                    Err(cause) => cause,
                }
            }
            _ => return None,
        };
        Some(Err(Box::new(cause.into())))
    }

    pub fn gang(&mut self, key: &ObjectKey) -> Option<Reason> {
        let entry = self.state.entry_of_gang(key)?;
        report::reason_of_entry(self.state, self.search, entry, self.now)
    }

    fn placed_pod(
        &mut self,
        id: PodId,
        held: &Holder,
        written: Option<Shape>,
    ) -> (Finding, Vec<NodeResult>) {
        let node = self.state.ledger.node(held.node).object.name.clone();
        let assigned = snapshot::assigned_pod(self.state, held);
        let pod = &self.state.pods[id];
        let known = if pod.state == SchedulingState::Binding {
            Some(&pod.class.shape)
        } else {
            pod.placed_as.as_ref()
        };
        let Some(shape) = written.or(known.map(|shape| (**shape).clone())) else {
            return (Finding::Placed { node, assigned, review: None }, Vec::new());
        };
        let named =
            held.class.shape.claims.iter().filter(|own| !own.spec.is_for_extended_resources);
        let shape = if shape.claims.is_empty() {
            Shape { claims: named.cloned().collect(), ..shape }
        } else {
            shape
        };
        let class = self.state.classes.with_shape(&held.class, shape);
        let results = self.node_results(id, &class);
        let mut trial = self.state.ledger.trial();
        trial.release(self.state.pods[id].holder);
        let choice = self.search.best(&trial, Query::anywhere(&class)).ok();
        let review = Review {
            choice: choice.map(|allocation| trial.node(allocation.node).object.name.clone()),
            policy: class.shape.node_policy,
            has_preferences: self.search.has_preferences(&trial, Query::anywhere(&class)),
        };
        (Finding::Placed { node, assigned, review: Some(review) }, results)
    }

    fn queued_pod(&mut self, id: PodId, restate: Restate<'_>) -> (Finding, Vec<NodeResult>) {
        let class = self.state.pods[id].class.clone();
        let results = self.node_results(id, &class);
        match self.place_in_reservation_object(id) {
            Some(Ok(node)) => return (Finding::Fits { node }, Vec::new()),
            Some(Err(reason)) => return (without_remedies(*reason), Vec::new()),
            None => {}
        }
        let told = self.state.pods[id].told.as_ref().and_then(|told| told.outlook.clone());
        let ahead = self.pods_ahead_of(id);
        // One node that takes it is enough for a single pod, so then something else is in its way.
        let has_a_node =
            class.attributes.gang.is_none() && matches!(results.first(), Some((_, None)));
        let nearest = if has_a_node {
            Vec::new()
        } else {
            groups::nearest(&self.state.ledger, &class.shape, &results)
        };
        let mut what_if = match WhatIf::about(self.state, self.search, id, self.now) {
            Ok(what_if) => what_if,
            Err(cause) => return (without_remedies(cause.into()), results),
        };
        let finding = match what_if.result() {
            Ok(node) => Finding::Fits { node },
            Err(reason) => {
                let remedies = remedies::remedies(&mut what_if, &reason.cause, &results, restate);
                let reason = Reason { outlook: reason.outlook.or(told), cause: reason.cause };
                Finding::Waiting { reason, ahead, nearest, remedies }
            }
        };
        (finding, results)
    }

    /// What each node says, closest first. If the pod's quota refuses it whatever the node, they
    /// say what else would be in its way.
    fn node_results(&mut self, id: PodId, class: &EquivalenceClass) -> Vec<NodeResult> {
        let reserved = self.state.reservations.holder_of(id).map(|(holder, _)| holder);
        let request = requests::for_pod(self.state, id, self.now);
        let mut trial = self.state.ledger.trial();
        trial.release(reserved.unwrap_or(self.state.pods[id].holder));
        let mut ask = |ledger: &Ledger, within: Option<&[NodeId]>| {
            let mut ask = |quota| self.search.results(ledger, Query { class, quota, within });
            ask(QuotaCheck::Max).or_else(|_| ask(QuotaCheck::Skip)).unwrap_or_default()
        };
        let mut results: BTreeMap<_, _> = ask(&trial, None).into_iter().collect();

        let reserved: Vec<_> =
            reserved_for_others::reserved_nodes(&trial, &[class], |pod| pod == id).collect();
        reserved.iter().flat_map(|node| &node.holders).for_each(|holder| trial.release(*holder));
        for node in reserved {
            if let ([(_, None)], Some(Some(rejection))) =
                (&ask(&trial, Some(&[node.node]))[..], results.get_mut(&node.node))
            {
                *rejection = Rejection::Reserved(node.reserved_for);
            }
        }
        for (level, gathering) in request.required_domains(&trial, 0) {
            for (node, rejection) in &mut results {
                let own = trial.domain_of(*node, level);
                if own.is_none() || (gathering.value.is_some() && gathering.value != own) {
                    *rejection = Some(Rejection::OutsideDomain(gathering.clone()));
                }
            }
        }
        let mut results = Vec::from_iter(results);
        results.sort_by_cached_key(|(_, rejection)| Reverse(groups::closeness(rejection.as_ref())));
        results
    }

    /// `None` if the pod does without a Reservation.
    fn place_in_reservation_object(&mut self, id: PodId) -> Option<Result<Name, Box<Reason>>> {
        let request = match self.state.pods[id].class.attributes.gang {
            Some(_) => requests::for_entry(self.state, self.state.entry_of(id)?, self.now).ok()?,
            None => requests::for_pod(self.state, id, self.now),
        };
        let placements =
            owners::plan(self.state, self.search, &request).map(|(plan, _)| plan.placements);
        let own = placements
            .into_iter()
            .flatten()
            .find(|(member, _)| request.members[*member].pod() == id);
        match own {
            Some((_, place)) => Some(Ok(self.state.ledger.node(place.node).object.name.clone())),
            None => {
                owners::requires_one(&request).then(|| Err(Box::new(Cause::NoReservation.into())))
            }
        }
    }

    fn pods_ahead_of(&self, id: PodId) -> usize {
        order::places(self.state, &self.settings)
            .into_iter()
            .find(|(pod, _)| *pod == id)
            .map_or(0, |(_, ahead)| ahead)
    }
}

/// For a pod that no change to its size or to the nodes would help.
fn without_remedies(reason: Reason) -> Finding {
    Finding::Waiting { reason, ahead: 0, nearest: Vec::new(), remedies: Vec::new() }
}
