//! Maps the reasons for which pods wait to a few fixed label values.

use stowage_core::reason::{
    Blocker, Cause, ClaimBlocker, DeviceRejection, GangWait, Outlook, Reason, Rejection,
};

/// The values of the label `reason`.
pub(super) const REASON_LABELS: [&str; 13] = [
    "devices",
    "devices_unavailable",
    "resources",
    "constraints",
    "volumes",
    "quota",
    "gang_incomplete",
    "gang_no_room",
    "evictions",
    "reserved",
    "bind_refused",
    "gated",
    "invalid",
];

/// The label value under which a waiting pod is counted. If nodes differ, the one that came closest
/// decides.
pub(super) fn reason_label(reason: &Reason) -> &'static str {
    match &reason.cause {
        _ if reason.outlook == Some(Outlook::AwaitingEvictions) => "evictions",
        Cause::Blocked(Blocker::Gates(_)) => "gated",
        Cause::Blocked(Blocker::Claim(_, ClaimBlocker::NotGenerated | ClaimBlocker::Full)) => {
            "devices_unavailable"
        }
        Cause::Blocked(_)
        | Cause::InvalidQuota(..)
        | Cause::UnknownQuota(_)
        | Cause::ClosedQuota(_)
        | Cause::Gang(
            _,
            GangWait::Invalid(_)
            | GangWait::TooManyLinks
            | GangWait::TooManySubgroups
            | GangWait::UnknownPriorityClass(_)
            | GangWait::Network(_)
            | GangWait::ConflictingTopologies,
        ) => "invalid",
        Cause::Reserved { .. } | Cause::NoReservation => "reserved",
        Cause::QuotaReserved(_) => "quota",
        Cause::NominationFirst(_) => "constraints",
        Cause::Claim(..) => "volumes",
        Cause::Quota(_) => "quota",
        Cause::BindRefused { .. } => "bind_refused",
        Cause::Gang(_, GangWait::DoesNotFit { .. }) => "gang_no_room",
        Cause::Gang(..) => "gang_incomplete",
        Cause::NoNode(unschedulable_pods) => {
            match unschedulable_pods.first().map(|(nearest, _)| nearest) {
                Some(Rejection::Device(
                    _,
                    DeviceRejection::Closed(_) | DeviceRejection::Unaccounted(_),
                )) => "devices_unavailable",
                Some(Rejection::Device(..) | Rejection::Claim(_)) => "devices",
                Some(Rejection::Resource { .. } | Rejection::Cpus(_)) | None => "resources",
                Some(Rejection::Volume(..) | Rejection::AttachLimit(..)) => "volumes",
                Some(Rejection::Quota(_)) => "quota",
                Some(_) => "constraints",
            }
        }
    }
}

/// The plugins of kube-scheduler and Koordinator that would have rejected the pod for this cause,
/// each once.
pub(super) fn plugins(cause: &Cause) -> Vec<&'static str> {
    let mut names = match cause {
        Cause::Blocked(Blocker::Gates(_)) => vec!["SchedulingGates"],
        Cause::Blocked(Blocker::Claim(..)) => vec!["DynamicResources"],
        Cause::Blocked(_) => vec!["PodTranslation"],
        Cause::Claim(..) => vec!["VolumeBinding"],
        Cause::Quota(_)
        | Cause::InvalidQuota(..)
        | Cause::UnknownQuota(_)
        | Cause::QuotaReserved(_)
        | Cause::ClosedQuota(_) => vec!["ElasticQuota"],
        Cause::Reserved { .. } | Cause::NoReservation => vec!["Reservation"],
        Cause::NominationFirst(_) => vec!["InterPodAffinity"],
        Cause::BindRefused { .. } => vec!["DefaultBinder"],
        Cause::Gang(_, GangWait::DoesNotFit { cause, .. }) => {
            [plugins(cause), vec!["Coscheduling"]].concat()
        }
        Cause::Gang(..) => vec!["Coscheduling"],
        Cause::NoNode(unschedulable_pods) => {
            unschedulable_pods.iter().map(|(it, _)| plugin(it)).collect()
        }
    };
    names.sort_unstable();
    names.dedup();
    names
}

fn plugin(rejection: &Rejection) -> &'static str {
    match rejection {
        Rejection::Cordoned => "NodeUnschedulable",
        Rejection::Taint(_) => "TaintToleration",
        Rejection::NodeAffinity => "NodeAffinity",
        Rejection::Feature(_) => "NodeDeclaredFeatures",
        Rejection::Device(..) => "DeviceShare",
        Rejection::Claim(_) => "DynamicResources",
        Rejection::Taken(_) => "NodePorts",
        Rejection::Cpus(_) => "NodeNUMAResource",
        Rejection::SpreadLabel(_) | Rejection::Skew(..) => "PodTopologySpread",
        Rejection::PodAffinity(_)
        | Rejection::PodAntiAffinity(_)
        | Rejection::OthersAntiAffinity(_) => "InterPodAffinity",
        Rejection::Volume(..) => "VolumeBinding",
        Rejection::AttachLimit(..) => "NodeVolumeLimits",
        Rejection::Quota(_) => "ElasticQuota",
        _ => "NodeResourcesFit",
    }
}
