//! Finds out whether a Deployment's rollout waits for itself.

use super::state::State;
use crate::plan::{self, Request};
use crate::quota::QuotaCheck;
use crate::search::Search;

/// How many old pods are tried. They are all of one size, and differ only in their places.
const MOST_OLD_PODS: usize = 4;

/// Whether the request is for a new pod that would fit in the place of an old one, while no new pod
/// runs and no old pod goes.
pub(super) fn is_stuck(state: &mut State, search: &mut Search, request: &Request) -> bool {
    let [member] = &request.members[..] else { return false };
    let replica = member.class().inter_pod.replica.as_ref().filter(|own| own.revision.is_some());
    let Some((replica, service)) =
        replica.and_then(|own| Some((own, state.ledger.services.get(&own.service)?)))
    else {
        return false;
    };
    if service.terminating > 0 || service.pods().any(|(revision, ..)| *revision == replica.revision)
    {
        return false;
    }
    let old = Vec::from_iter(service.pods().map(|(.., id)| *id).take(MOST_OLD_PODS));
    old.into_iter().any(|id| {
        let mut trial = state.ledger.trial();
        trial.release(id);
        plan::place(trial.ledger(), search, request, QuotaCheck::Max).is_ok()
    })
}
