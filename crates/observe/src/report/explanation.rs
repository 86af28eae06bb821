//! One pod's explanation, in words.

use std::collections::BTreeMap;

use serde::Serialize;
use stowage_api::protocol::cpus::CpuSet;
use stowage_api::translate::quota_resource;
use stowage_api::{Profile, wording};
use stowage_core::Scheduler;
use stowage_core::model::{Name, ObjectKey, Shape};
use stowage_core::snapshot::AssignmentState;
use stowage_core::snapshot::explanation::{Change, Explanation, Finding, NodeGroup, Remedy};

use super::quotas::QuotaAmount;
use super::{ClaimRow, LevelRow, SliceRow};

/// Why a pod waits or is where it is: the JSON of `stowage explain`.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodExplanation {
    /// The pod's `metadata.namespace`.
    pub namespace: Name,
    /// The pod's `metadata.name`.
    pub name: Name,
    /// Whether the pod waits, runs or has ended.
    pub state: PodState,
    /// Why the pod waits, or why it was placed where it is.
    pub message: Option<String>,
    /// The message of its `PodScheduled` condition, if the pod was read from a cluster.
    pub condition: Option<Name>,
    /// The pod's requests, in words.
    pub needs: String,
    /// The pod's priority. Higher ones are scheduled first.
    pub priority: i32,
    /// The elastic quota that the pod is charged to.
    pub quota: Option<Name>,
    /// Its gang, as `NAMESPACE/NAME`.
    pub gang: Option<String>,
    /// The domains in which its gang runs, at each level that the gang requires or prefers.
    pub gang_levels: Vec<LevelRow>,
    /// The node that the pod is on, or would be placed on.
    pub node: Option<Name>,
    /// The slices of cards that are allocated to it.
    pub slices: Vec<SliceRow>,
    /// What is the matter with one of those cards, if it is out of service.
    pub card_fault: Option<String>,
    /// Its ResourceClaims with their devices, once it is on a node.
    pub claims: Vec<ClaimRow>,
    /// Its exclusive CPUs, as a list such as `0-3,8-11`.
    pub cpus: Option<String>,
    /// How many waiting pods are tried before it.
    pub pods_ahead: usize,
    /// For a reader of one namespace: its place in the queue and its quota, as the scheduler has written them.
    pub queue: Option<Name>,
    /// The nodes, grouped by whether and why they reject the pod.
    pub groups: Vec<Group>,
    /// The nodes that came closest.
    pub nearest: Vec<NearestNode>,
    /// Changes of which any one would let the pod be scheduled.
    pub remedies: Vec<Advice>,
    /// For a pod that waits and has no remedy: why not, and what to do instead.
    pub why_no_remedy: Option<String>,
}

/// The state of an explained pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PodState {
    /// It cannot be scheduled now.
    #[default]
    Waiting,
    /// It is unbound, although it fits on a node.
    Fits,
    /// It is on a node.
    Placed,
    /// It is on a node, and is shutting down.
    Leaving,
    /// It has ended.
    Finished,
    /// It was evicted.
    Evicted,
    /// In a simulation: admission refused it.
    Refused,
}

impl PodState {
    /// The word for this state in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Fits => "fits",
            Self::Placed => "placed",
            Self::Leaving => "leaving",
            Self::Finished => "finished",
            Self::Evicted => "evicted",
            Self::Refused => "refused",
        }
    }
}

/// Nodes that have the same model of card, and accept or reject the pod for the same reason.
#[derive(Clone, Debug, Serialize)]
pub struct Group {
    /// Whether the pod fits on them.
    pub fits: bool,
    /// The model of their cards.
    pub model: Option<Name>,
    /// Why they accept or reject the pod, in words.
    pub verdict: String,
    /// The nodes' names, starting with the one that comes closest to fitting the pod.
    pub nodes: Vec<Name>,
}

/// A node that nearly fits the pod.
#[derive(Clone, Debug, Serialize)]
pub struct NearestNode {
    /// The node's name.
    pub node: Name,
    /// What the node lacks, in words.
    pub verdict: String,
}

/// A change with which the pod could be scheduled in a dry run.
#[derive(Clone, Debug, Serialize)]
pub struct Advice {
    /// The change as structured data.
    #[serde(flatten)]
    pub action: Action,
    /// The change in words.
    pub text: String,
    /// The nodes on which the pod fitted after the change.
    pub nodes: Vec<Name>,
}

/// What to do.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "action", rename_all = "camelCase")]
#[allow(missing_docs)]
pub enum Action {
    SetResources { resources: BTreeMap<String, String> },
    Tolerate { taints: Vec<String> },
    Uncordon,
    DropNodeAffinity,
    DropCardFilter,
    DropPodAffinity,
    RaiseQuota { caps: Vec<RaisedCap> },
    WaitForPods { pods: Vec<String> },
    LowerMinimum { gang: String, minimum: u32 },
}

/// A quota's `max`, raised far enough for the pod.
#[derive(Clone, Debug, Serialize)]
pub struct RaisedCap {
    quota: Name,
    resource: Name,
    max: QuotaAmount,
}

/// The core's part of an explanation, which must run on the scheduler's thread.
pub fn explanation_of(
    scheduler: &mut Scheduler,
    profiles: &[Profile],
    pod: &ObjectKey,
    written: Option<Shape>,
) -> Option<Explanation> {
    let restate = |kind, before, wanted| wording::restate(profiles, kind, before, wanted);
    scheduler.explain(pod, written, &restate)
}

/// Puts an explanation into words.
pub fn explain(
    profiles: &[Profile],
    Explanation { pod, gang_levels, finding, groups }: Explanation,
) -> PodExplanation {
    let mut own = PodExplanation {
        namespace: pod.key.namespace.clone(),
        name: pod.key.name.clone(),
        needs: wording::needs(profiles, pod.shape()),
        priority: pod.attributes().priority,
        quota: pod.quota.clone(),
        gang: pod.attributes().gang.as_ref().map(ObjectKey::to_string),
        gang_levels: gang_levels.iter().map(LevelRow::from).collect(),
        ..PodExplanation::default()
    };
    match finding {
        Finding::Succeeded => own.state = PodState::Finished,
        Finding::Fits { node } => {
            let message = format!("it fits on {node}, and has not been bound yet");
            (own.state, own.message, own.node) = (PodState::Fits, Some(message), Some(node));
        }
        Finding::Placed { node, assigned, review } => {
            let fitting = groups.iter().filter(|group| group.rejection.is_none());
            let fitting: Vec<&str> = fitting.flat_map(|g| &g.nodes).map(|name| &**name).collect();
            let is_terminating = assigned.state == AssignmentState::Terminating;
            own.state = if is_terminating { PodState::Leaving } else { PodState::Placed };
            own.card_fault = assigned.card_fault.as_ref().map(wording::card_fault);
            let placement = review.map(|review| wording::placement(&node, &review, &fitting));
            own.message = own.card_fault.as_ref().map(|fault| format!("its {fault}")).or(placement);
            if assigned.is_being_bound {
                (own.state, own.message) = (
                    PodState::Fits,
                    Some(format!("it has a place on {node}, and is {}", super::BEING_BOUND)),
                );
            }
            own.slices = assigned.held().map(|grant| SliceRow::new(&pod, grant)).collect();
            let claim = |held| ClaimRow {
                pods: vec![pod.key.name.clone()],
                nodes: vec![node.clone()],
                ..ClaimRow::new(held)
            };
            own.claims = assigned.claims.iter().map(claim).collect();
            let cpus = assigned.cpus.filter(|grant| !grant.cpus.is_empty());
            own.cpus = cpus.map(|grant| CpuSet::from_iter(grant.cpus.clone()).to_string());
            own.node = Some(node);
        }
        Finding::Waiting { reason, ahead, nearest, remedies } => {
            (own.message, own.pods_ahead) = (Some(wording::describe(profiles, &reason)), ahead);
            let miss = |(node, lacks): (Name, Vec<_>)| NearestNode {
                node,
                verdict: Vec::from_iter(lacks.iter().map(|why| wording::verdict(profiles, why)))
                    .join("; and it "),
            };
            let lacks_several = nearest.first().is_some_and(|(_, lacks)| lacks.len() > 1);
            own.why_no_remedy =
                remedies.is_empty().then(|| wording::why_no_remedy(&reason.cause, lacks_several));
            own.nearest = nearest.into_iter().map(miss).collect();
            own.remedies = remedies.into_iter().map(|remedy| advice(profiles, remedy)).collect();
        }
    }
    // A node may have no objection to a pod that its quota or its gang keeps waiting.
    let waits = own.state == PodState::Waiting;
    let accepted = if waits { "no objection; it waits for the reason above" } else { "fits" };
    let group = |NodeGroup { model, rejection, nodes }| Group {
        fits: rejection.is_none() && !waits,
        verdict: rejection.map_or(accepted.to_owned(), |why| wording::verdict(profiles, &why)),
        model,
        nodes,
    };
    own.groups = groups.into_iter().map(group).collect();
    own
}

fn advice(profiles: &[Profile], remedy: Remedy) -> Advice {
    let text = wording::remedy(profiles, &remedy);
    let action = match remedy.change {
        Change::Slice { .. } | Change::Cards(..) | Change::Request(..) => {
            Action::SetResources { resources: wording::settings(profiles, &remedy.change) }
        }
        Change::Tolerate(taints) => {
            Action::Tolerate { taints: taints.iter().map(wording::taint).collect() }
        }
        Change::Uncordon => Action::Uncordon,
        Change::AnyNode => Action::DropNodeAffinity,
        Change::AnyCard => Action::DropCardFilter,
        Change::NoInterPodRules => Action::DropPodAffinity,
        Change::Caps(shortages) => {
            let caps = shortages.into_iter().map(|own| RaisedCap {
                max: QuotaAmount {
                    amount: own.cap + own.lacking,
                    is_in_thousandths: quota_resource(profiles, &own.resource).is_in_thousandths(),
                },
                quota: own.quota,
                resource: own.resource,
            });
            Action::RaiseQuota { caps: caps.collect() }
        }
        Change::WaitForPods(pods) => {
            Action::WaitForPods { pods: pods.iter().map(ObjectKey::to_string).collect() }
        }
        Change::Minimum(gang, minimum) => Action::LowerMinimum { gang: gang.to_string(), minimum },
    };
    Advice { action, text, nodes: remedy.nodes }
}
