//! Chooses cards for a pod that kube-scheduler is placing.
//!
//! kube-scheduler has checked the pod's other requests, selectors, tolerations, affinity and
//! volumes. They are left out of the request, so its plan is checked for devices and quota alone.

use super::apply::{Applied, Applier, Intent, placement_of};
use super::context::Context;
use super::pods::SchedulingState;
use super::requests;
use super::state::State;
use crate::holder::NodeId;
use crate::model::{
    Blocker, InterPod, Name, Placement, Pod, PodState, SchedulingAttributes, Shape, Toleration,
};
use crate::plan::{self, Request};
use crate::quota::QuotaCheck;
use crate::reason::{Cause, Reason};

/// The pod without the constraints that kube-scheduler checks. Fails if no cards can be held for it.
pub(super) fn devices_only(state: &State, pod: Pod) -> Result<Pod, Cause> {
    let Pod { uid, key, shape, inter_pod, attributes, state: reported, .. } = pod;
    let is_bound =
        state.pods.find(&uid).is_some_and(|id| state.pods[id].state == SchedulingState::Bound);
    let blocker = match reported {
        PodState::Blocked(blocker) => Some(blocker),
        PodState::Pending { .. } if shape.cpus.is_special() => Some(Blocker::Unsupported(
            "exclusive CPUs or NUMA alignment beside another scheduler".into(),
        )),
        PodState::Pending { .. } if !is_bound => None,
        _ => Some(Blocker::Invalid("it is bound already".into())),
    };
    if let Some(blocker) = blocker {
        return Err(Cause::Blocked(blocker));
    }
    let Shape { devices, node_policy, .. } = shape;
    Ok(Pod {
        uid,
        key,
        shape: Shape {
            devices,
            node_policy,
            tolerations: vec![Toleration::default()],
            ..Shape::default()
        },
        inter_pod: InterPod {
            namespace: inter_pod.namespace,
            labels: inter_pod.labels,
            ..InterPod::default()
        },
        // The extender reads neither pod groups nor elastic quotas.
        attributes: SchedulingAttributes { gang: None, quota: None, ..attributes },
        ..Pod::default()
    })
}

/// Gives the queued pod with this uid a place on the best of `nodes`, or says why each refuses it.
pub(super) fn hold(
    context: &mut Context<'_>,
    applier: &mut Applier,
    uid: &str,
    nodes: &[Name],
) -> Result<Placement, Vec<(Name, Reason)>> {
    let state = &mut *context.state;
    state.ledger.update_quotas();
    let Some((pod, entry)) = state.pods.find(uid).and_then(|pod| Some((pod, state.entry_of(pod)?)))
    else {
        return Err(Vec::new());
    };
    let mut ids: Vec<NodeId> =
        nodes.iter().filter_map(|node| state.ledger.find_node(node)).collect();
    ids.sort_unstable();
    let mut request = Request { nodes: Some(ids), ..requests::for_pod(state, pod, context.now) };
    if let Ok(plan) = plan::place(&mut state.ledger, context.search, &request, QuotaCheck::Max)
        && let Applied::Placed = applier.apply(context, (entry, &request), &plan, Intent::Hold)
        && let Some(placement) = placement_of(context.state, pod)
    {
        return Ok(placement);
    }
    let reason_of = |name: &Name| {
        request.nodes = Some(Vec::from_iter(context.state.ledger.find_node(name)));
        let shortfall = plan::diagnose(&mut context.state.ledger, context.search, &request);
        (
            name.clone(),
            shortfall.map_or(Cause::NoNode(Vec::new()), |shortfall| shortfall.cause).into(),
        )
    };
    Err(nodes.iter().map(reason_of).collect())
}
