//! Converts the driver's plain reports into the values that the metrics take.

use stowage_observe::metrics::{Milestone, PendingWork};

use crate::{InProgress, PodProgress};

pub(super) fn milestone(progress: PodProgress) -> Milestone {
    match progress {
        PodProgress::Pending { scheduler, gated, placing } => {
            Milestone::Seen { scheduler, gated, placing }
        }
        PodProgress::Unschedulable(reason) => Milestone::Unschedulable(reason),
        PodProgress::Placed => Milestone::Placed,
        PodProgress::VolumeFailed => Milestone::VolumeFailed,
        PodProgress::BindingSent => Milestone::Sent,
        PodProgress::BindFailed(_) => Milestone::Refused,
        PodProgress::Bound => Milestone::Bound,
        PodProgress::NoLongerPending => Milestone::Gone,
        PodProgress::Evicted { cause, for_gang } => Milestone::Evicted { cause, for_gang },
    }
}

pub(super) fn pending_work(
    InProgress { backlog, binds, evictions, requests }: InProgress,
) -> PendingWork {
    PendingWork { backlog, binds, evictions, requests }
}
