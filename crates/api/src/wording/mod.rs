//! Turns the core's reasons into sentences.

mod advice;
mod claims;
mod cpus;
mod devices;
mod figure;
mod gang;
mod nodes;
mod pod;
mod quota;
mod reader;

use stowage_core::quota::{Measure, QuotaResource};
use stowage_core::reason::{
    Blocker, Cause, ClaimProblem, GangWait, Other, Outlook, Reason, Safeguard,
};
use stowage_core::{Eviction, EvictionCause};

pub use advice::{remedy, restate, settings, taint, why_no_remedy};
pub use claims::capacity;
pub use figure::{Figure, QuotaUnit, amount, cards, counted, listed, quota_amount, time};
pub use gang::{gang_level, switch_problem};
pub use nodes::verdict;
pub use pod::{card_fault, needs, placement};
pub use quota::{place_in_queue, quota_problem};
pub use reader::{Reader, printable};

use crate::profile::Profile;

/// A condition's message must stay readable, and an event's must stay under 1,024 bytes.
const LONGEST_MESSAGE: usize = 1000;

/// Why a pod waits, with the figures, for somebody who may read all pods.
pub fn describe(profiles: &[Profile], reason: &Reason) -> String {
    describe_to(Reader::Administrator, profiles, reason)
}

pub(crate) fn describe_to(reader: Reader<'_>, profiles: &[Profile], reason: &Reason) -> String {
    let mut text = cause(reader, profiles, &reason.cause);
    if let Some(own) = &reason.outlook {
        text = format!("{text}; {}", outlook(reader, profiles, own));
    }
    let mut text = printable(&text).into_owned();
    if text.len() > LONGEST_MESSAGE {
        text.truncate(text.floor_char_boundary(LONGEST_MESSAGE - 3));
        text.push_str("...");
    }
    text
}

/// A key that stays the same while only the figures of a reason move.
pub fn gist(reason: &Reason) -> String {
    let inner =
        if let Some(Outlook::Reserving(why)) = &reason.outlook { why.as_deref() } else { None };
    let outlooks = [reason.outlook.as_ref(), inner].map(|own| match own {
        Some(Outlook::MinimumRuntime(_, until)) => until.to_string(),
        other => format!("{:?}", other.map(std::mem::discriminant)),
    });
    format!("{} {outlooks:?}", cause_gist(&reason.cause))
}

fn cause_gist(cause: &Cause) -> String {
    match cause {
        Cause::Quota(rejection) => {
            format!("quota {} {:?} {}", rejection.quota, rejection.bound, rejection.resource)
        }
        Cause::NoNode(rejections) => {
            rejections.first().map(|(own, _)| nodes::gist(own)).unwrap_or_default()
        }
        Cause::BindRefused { .. } => "refused".to_owned(),
        Cause::Reserved { .. } => "reserved".to_owned(),
        Cause::Gang(gang, GangWait::Incomplete { .. }) => format!("{gang} incomplete"),
        Cause::Gang(gang, GangWait::DoesNotFit { cause, .. }) => {
            format!("{gang} {}", cause_gist(cause))
        }
        without_figures => format!("{without_figures:?}"),
    }
}

/// Why a pod is evicted.
pub fn eviction(reader: Reader<'_>, Eviction { beneficiary, cause, .. }: &Eviction) -> String {
    let other = reader.name(beneficiary);
    let other = printable(&other);
    match cause {
        EvictionCause::Priority => format!("preempted by {other}, which has a higher priority"),
        EvictionCause::Reclaim => {
            format!("preempted by {other}, whose quota takes back what it lent")
        }
        EvictionCause::Share => {
            format!(
                "preempted by {other}, whose quota has less than its share of the cluster while this one has more"
            )
        }
        EvictionCause::BrokenGang => {
            format!("preempted by {other}, as its gang has long been below its minimum")
        }
        EvictionCause::Card => "evicted because one of its cards is out of service".to_owned(),
        EvictionCause::Consolidation => {
            format!("moved so that {other} fits; another place is reserved for its replacement")
        }
    }
}

fn cause(reader: Reader<'_>, profiles: &[Profile], own: &Cause) -> String {
    match own {
        Cause::Blocked(Blocker::Gates(gates)) => {
            format!("held by scheduling gates: {}", gates.join(", "))
        }
        Cause::Blocked(Blocker::Unsupported(feature)) => {
            format!("needs {feature}, which Stowage does not support yet")
        }
        Cause::Blocked(Blocker::Invalid(cause)) => cause.to_string(),
        Cause::Blocked(Blocker::Claim(claim, why)) => claims::blocker(claim, why),
        Cause::Claim(claim, problem) => {
            format!("its volume claim {} {}", claim.name, claim_problem(*problem))
        }
        Cause::Quota(rejection) => quota::over_quota(profiles, rejection),
        Cause::UnknownQuota(name) => quota::unknown(name),
        Cause::ClosedQuota(closed) => quota::closed(closed),
        Cause::Reserved { holder, node } => format!(
            "it would fit on {node}, but the free capacity there is reserved for {}",
            reader.name(holder)
        ),
        Cause::QuotaReserved(first) => {
            format!(
                "its quota is reserved for {}, which is larger and has waited long",
                reader.name(first)
            )
        }
        Cause::InvalidQuota(name, problem) => {
            format!("quota {name} cannot be used: {}", quota_problem(problem))
        }
        Cause::NoNode(rejections) if rejections.is_empty() => "there is no node for it".to_owned(),
        Cause::NoNode(rejections) => nodes::describe_all(reader, profiles, rejections),
        Cause::BindRefused { node, message } => {
            format!("binding to {node} was refused and will be tried again: {message}")
        }
        Cause::NominationFirst(pod) => format!(
            "it waits until {} is bound: pods are being preempted for that pod, and the \
             affinity or spread of one of the two depends on what becomes of the other",
            reader.name(&Other::Pod(pod.clone()))
        ),
        Cause::NoReservation => "it requires a Reservation, and no matching one that names it as an owner is available, \
             has room for it and keeps it within its quota".to_owned(),
        Cause::Gang(gang, wait) => gang::gang_wait(reader, profiles, gang, wait),
    }
}

fn claim_problem(problem: ClaimProblem) -> &'static str {
    match problem {
        ClaimProblem::Missing => "does not exist",
        ClaimProblem::Terminating => "is being deleted",
        ClaimProblem::Lost => "is bound to a volume that does not exist",
        ClaimProblem::NotOwned => "belongs to something other than this pod",
        ClaimProblem::Unbound => "is not bound yet",
        ClaimProblem::InUse => "is ReadWriteOncePod, and another pod has it",
    }
}

fn outlook(reader: Reader<'_>, profiles: &[Profile], outlook: &Outlook) -> String {
    const RESERVING: &str = "it has waited long, so capacity is reserved for it as pods end";
    const FUTILE: &str =
        "preemption cannot help, as the pods that may be evicted would not free enough";
    match outlook {
        Outlook::AwaitingEvictions => {
            "capacity is reserved for it while preempted pods shut down".to_owned()
        }
        Outlook::RolloutStuck => {
            "the rollout is stuck, as it would fit in the place of an old pod and none \
            goes until it runs: set the Deployment's `maxUnavailable` to at least 1"
                .to_owned()
        }
        Outlook::Reserving(None) => RESERVING.to_owned(),
        Outlook::Reserving(Some(why)) => {
            format!("{}; {RESERVING}", self::outlook(reader, profiles, why))
        }
        Outlook::MinimumRuntime(node, until) => format!(
            "the pods that it could evict on {node} are within their minimum runtime until {}",
            time(*until)
        ),
        Outlook::NeverPreempts => {
            "its `preemptionPolicy` is `Never`, so no pod is evicted for it".to_owned()
        }
        Outlook::PreemptionFutile(None) => FUTILE.to_owned(),
        Outlook::PreemptionFutile(Some((node, safeguard))) => {
            let safeguard = match safeguard {
                Safeguard::Budget => "a disruption budget",
                Safeguard::Label => "a protective label",
            };
            format!(
                "{FUTILE}; on {node}, {safeguard} keeps it from evicting pods of lower priority"
            )
        }
        Outlook::Contested(other) => {
            format!("preemption cannot help, as {} would then evict it in turn", reader.name(other))
        }
        Outlook::ExceedsCluster { resource, needs, has } => {
            let (resource, unit) = match resource {
                QuotaResource::Plain(name) => (&**name, name.to_string()),
                QuotaResource::Claimed { class, .. } => ("", format!("of {class}")),
                QuotaResource::Device { kind, measure: Measure::Memory, .. } => {
                    ("", format!("MiB on {} cards", profiles[kind.0].word))
                }
                QuotaResource::Device { kind, .. } => {
                    ("", format!("{} cards", profiles[kind.0].word))
                }
            };
            let (needs, has) = (amount(resource, *needs), amount(resource, *has));
            format!("it needs more than the cluster has: {needs} {unit} against {has}")
        }
    }
}
