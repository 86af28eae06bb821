//! Koordinator's Reservation, and the two annotations by which pods refer to one.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use stowage_core::Event;
use stowage_core::model::{
    self, Blocker, Controller, NodeTerm, OwnerRule, PodState, ReservationAffinity,
    ReservationObject, ReservationRef, Selector, Test,
};

use super::{Context, Translator, node, pod, selector};
use crate::keys::RESERVATION_AFFINITY as AFFINITY;
use crate::objects::{
    Meta, NodeSelectorTerm, Pod, Reservation, ReservationOwner, Text, TextMap, Toleration,
};
use crate::{duration, limits};

const ALLOCATED: &str = "scheduling.koordinator.sh/reservation-allocated";
const ORDER: &str = "scheduling.koordinator.sh/reservation-order";
const PRIORITY: &str = "koordinator.sh/priority";
/// The CRD's default.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Affinity {
    name: Text,
    reservation_selector: TextMap,
    required_during_scheduling_ignored_during_execution: Option<Terms>,
    tolerations: Vec<Toleration>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Terms {
    reservation_selector_terms: Vec<NodeSelectorTerm>,
}

impl Translator {
    /// The event for a Reservation that exists. To the core, one that has ended is gone.
    pub fn reservation(&self, object: &Reservation, is_ours: bool) -> Event {
        let Reservation { metadata: meta, spec, status } = object;
        let (name, phase) = (meta.name.0.clone(), status["phase"].as_str().unwrap_or_default());
        if matches!(phase, "Succeeded" | "Failed") || meta.deletion_timestamp.is_some() {
            return Event::Reservation(name, None);
        }
        let lifetime = spec.ttl.filled().map_or(Ok(LIFETIME), |text| duration::parse(&text));
        let mut template = self.template_of(object);
        let problem = match &lifetime {
            Err(cause) => Some(Blocker::Invalid(format!("ttl: {cause}").into())),
            _ if spec.owners.is_empty() => Some(Blocker::Invalid("it has no owners".into())),
            _ if spec.pre_allocation => Some(Blocker::Unsupported("preAllocation".into())),
            _ if !spec.template.spec.resource_claims.is_empty() => {
                Some(Blocker::Unsupported("ResourceClaims in a Reservation".into()))
            }
            _ => None,
        };
        template.state = problem.map_or(template.state, PodState::Blocked);
        // As in Koordinator, a lifetime of zero also turns `expires` off.
        let lifetime = lifetime.ok().filter(|time| !time.is_zero());
        let order =
            meta.labels.get(ORDER).and_then(|text| text.parse().ok()).filter(|order| *order != 0);
        let own = ReservationObject {
            uid: meta.uid.filled().unwrap_or_else(|| name.clone()),
            labels: meta.labels.to_labels(),
            template,
            owners: spec.owners.iter().map(owner_rule).collect(),
            is_used_once: spec.allocate_once.unwrap_or(true),
            is_restricted: &*spec.allocate_policy == "Restricted",
            unschedulable: spec.unschedulable,
            taints: spec.taints.iter().filter_map(node::taint).collect(),
            order: order.unwrap_or(i64::MAX),
            lifetime,
            expires_at: lifetime.and(spec.expires).map(Timestamp::as_millisecond),
            is_ours,
            node: status["nodeName"]
                .as_str()
                .filter(|node| phase == "Available" && !node.is_empty())
                .map(Into::into),
        };
        Event::Reservation(name, Some(Box::new(own)))
    }

    fn template_of(&self, Reservation { metadata: meta, spec, .. }: &Reservation) -> model::Pod {
        let mut pod = Pod { status: Default::default(), ..spec.template.clone() };
        let own = &mut pod.metadata;
        (own.name, own.creation_timestamp) = (meta.name.clone(), meta.creation_timestamp);
        own.namespace = Text(own.namespace.filled().unwrap_or_else(|| "default".into()));
        meta.labels.iter().for_each(|(key, value)| own.labels.insert(key, value.clone()));
        meta.annotations.iter().for_each(|(key, value)| own.annotations.insert(key, value.clone()));
        let labelled = own.labels.get(PRIORITY).and_then(|text| text.parse().ok());
        pod.spec.priority = pod.spec.priority.or(labelled).or(Some(i32::MAX));
        let pinned_to = std::mem::take(&mut pod.spec.node_name).filled();
        // No webhook has seen the template, so it is read like a pod in a file.
        let context = Context { ours: true, epoch: Timestamp::UNIX_EPOCH, offline: true };
        let mut own = match self.pod(&pod, context) {
            Event::Pod(own) => *own,
            _ => model::Pod {
                state: PodState::Blocked(Blocker::Invalid("its template is being deleted".into())),
                ..model::Pod::default()
            },
        };
        if let Some(node) = pinned_to {
            let terms = own
                .shape
                .node_affinity
                .get_or_insert_with(|| model::NodeSelector(vec![NodeTerm::default()]));
            terms.0.iter_mut().for_each(|term| term.name.push(Test::In(vec![node.clone()])));
        }
        let attributes = &mut own.attributes;
        (attributes.gang, attributes.reservation_affinity, own.inter_pod.replica) =
            (None, None, None);
        (attributes.is_reservation_template, attributes.is_system) = (true, false);
        own
    }
}

fn owner_rule(
    ReservationOwner { object, controller, label_selector }: &ReservationOwner,
) -> OwnerRule {
    let pod = object.clone().unwrap_or_default();
    OwnerRule {
        namespaces: object.iter().chain(controller).map(|own| own.namespace.0.clone()).collect(),
        name: pod.name.0,
        uid: pod.uid.0,
        controller: controller.as_ref().map(|own| Controller {
            kind: own.kind.0.clone(),
            name: own.name.0.clone(),
            uid: own.uid.0.clone(),
        }),
        labels: label_selector.as_ref().map(|own| selector::labels(Some(own))).unwrap_or_default(),
    }
}

/// The Reservations of which the pod must use one, if it says so.
pub(super) fn affinity(meta: &Meta) -> Result<Option<Box<ReservationAffinity>>, String> {
    let Some(text) = meta.annotations.get(AFFINITY) else { return Ok(None) };
    limits::RESERVATION_AFFINITY.check(text.len())?;
    let own: Affinity =
        serde_json::from_str(text).map_err(|error| format!("{AFFINITY}: {error}"))?;
    let common = Selector::all_of(&own.reservation_selector.to_labels());
    let selectors = match own.required_during_scheduling_ignored_during_execution {
        Some(terms) => {
            let with_common =
                |term| Selector([selector::node_term(term).labels.0, common.0.clone()].concat());
            terms.reservation_selector_terms.iter().map(with_common).collect()
        }
        None => vec![common],
    };
    let tolerations = own.tolerations.iter().filter_map(pod::toleration).collect();
    Ok(Some(Box::new(ReservationAffinity { name: own.name.0, selectors, tolerations })))
}

/// The Reservation in which a bound pod was placed.
pub fn reservation_of(pod: &Pod) -> Option<ReservationRef> {
    #[derive(Deserialize)]
    struct Record {
        name: Text,
        uid: Text,
    }
    let text =
        pod.metadata.annotations.get(ALLOCATED).filter(|_| !pod.spec.node_name.is_empty())?;
    serde_json::from_str(text)
        .ok()
        .map(|Record { name, uid }| ReservationRef { name: name.0, uid: uid.0 })
}

/// The annotation for the pod's Binding. It clears one that the pod was created with.
pub(super) fn record(pod: &Pod, used: Option<&ReservationRef>) -> Option<(String, String)> {
    let text = used.map(|own| json!({"name": &*own.name, "uid": &*own.uid}).to_string());
    let cleared = pod.metadata.annotations.get(ALLOCATED).map(|_| String::new());
    text.or(cleared).map(|text| (ALLOCATED.to_owned(), text))
}
