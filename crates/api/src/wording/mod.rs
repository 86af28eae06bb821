//! Turns the core's reasons into sentences.

mod advice;
mod cpus;
mod devices;
mod figure;
mod nodes;
mod pod;

use stowage_core::Eviction;
use stowage_core::quota::{Measure, QuotaProblem, QuotaResource};
use stowage_core::reason::{
    Blocker, Cause, ClaimProblem, GangWait, Outlook, QuotaBound, QuotaRejection, Reason,
};

pub use advice::{remedy, restate, settings, taint};
pub use figure::{Figure, amount, counted, listed, quota_amount};
pub use nodes::verdict;
pub use pod::{needs, placement};

use crate::profile::Profile;

/// A condition's message must stay readable, and an event's must stay under 1,024 bytes.
const LONGEST_MESSAGE: usize = 1000;

/// Why a pod waits, with the figures.
pub fn describe(profiles: &[Profile], reason: &Reason) -> String {
    let mut text = cause(profiles, &reason.cause);
    if let Some(own) = &reason.outlook {
        text = format!("{text}; {}", outlook(profiles, own));
    }
    if text.len() > LONGEST_MESSAGE {
        text.truncate(text.floor_char_boundary(LONGEST_MESSAGE - 3));
        text.push_str("...");
    }
    text
}

/// A key that stays the same while only the figures of a reason move.
pub fn gist(reason: &Reason) -> String {
    let outlook = reason.outlook.as_ref().map(std::mem::discriminant);
    format!("{} {outlook:?}", cause_gist(&reason.cause))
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
        Cause::Gang(gang, GangWait::Incomplete { .. }) => format!("{gang} incomplete"),
        Cause::Gang(gang, GangWait::DoesNotFit { cause, .. }) => {
            format!("{gang} {}", cause_gist(cause))
        }
        without_figures => format!("{without_figures:?}"),
    }
}

/// Why a pod is evicted.
pub fn eviction(Eviction { beneficiary, for_gang, reclaimed, .. }: &Eviction) -> String {
    let who = if *for_gang { "gang" } else { "pod" };
    let why = if *reclaimed {
        "whose quota takes back what it lent"
    } else {
        "which has a higher priority"
    };
    format!("preempted by {who} {beneficiary}, {why}")
}

/// What is wrong with a quota.
pub fn quota_problem(problem: &QuotaProblem) -> String {
    match problem {
        QuotaProblem::Unreadable(cause) => format!("it cannot be read: {cause}"),
        QuotaProblem::MinAboveMax(resource) => format!("its min of {resource} is above its max"),
        QuotaProblem::DuplicateName => "another quota has the same name".to_owned(),
        QuotaProblem::MissingParent(parent) => format!("its parent {parent} does not exist"),
        QuotaProblem::Cycle => "its parents form a cycle".to_owned(),
        QuotaProblem::InvalidAncestor(ancestor) => format!("its ancestor {ancestor} is not valid"),
        QuotaProblem::TakesNoPods => {
            "it is a parent, so pods must name one of its children".to_owned()
        }
    }
}

fn cause(profiles: &[Profile], own: &Cause) -> String {
    match own {
        Cause::Blocked(Blocker::Gates(gates)) => {
            format!("held by scheduling gates: {}", gates.join(", "))
        }
        Cause::Blocked(Blocker::Unsupported(feature)) => {
            format!("needs {feature}, which Stowage does not support yet")
        }
        Cause::Blocked(Blocker::Invalid(cause)) => cause.to_string(),
        Cause::Claim(claim, problem) => {
            format!("its volume claim {} {}", claim.name, claim_problem(*problem))
        }
        Cause::Quota(rejection) => over_quota(profiles, rejection),
        Cause::InvalidQuota(name, problem) => {
            format!("quota {name} cannot be used: {}", quota_problem(problem))
        }
        Cause::NoNode(rejections) if rejections.is_empty() => "there is no node for it".to_owned(),
        Cause::NoNode(rejections) => nodes::describe_all(profiles, rejections),
        Cause::BindRefused { node, message } => {
            format!("binding to {node} was refused and will be tried again: {message}")
        }
        Cause::NominationFirst(pod) => format!(
            "it waits until {pod} is bound: pods are being preempted for that pod, and placing \
             this one first would break that pod's affinity or spread"
        ),
        Cause::Gang(gang, GangWait::Undefined) => {
            format!("gang {gang} has no PodGroup, and no member states its minimum")
        }
        Cause::Gang(gang, GangWait::Invalid(cause)) => {
            format!("gang {gang} cannot be used: {cause}")
        }
        Cause::Gang(gang, GangWait::Incomplete { present, minimum }) => {
            format!(
                "gang {gang} has {} of {} members",
                Figure::from(*present),
                Figure::from(*minimum)
            )
        }
        Cause::Gang(gang, GangWait::DoesNotFit { fit, needed, linked, within, cause: root }) => {
            let others = if *linked > 0 { " and the gangs linked to it" } else { "" };
            let within =
                within.as_ref().map(|label| format!(" in the best {label}")).unwrap_or_default();
            let (fit, needed, root) =
                (Figure::from(*fit), Figure::from(*needed), cause(profiles, root));
            format!(
                "gang {gang}{others} can place only {fit} of {needed} members{within}; \
                 for the next: {root}"
            )
        }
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

fn over_quota(profiles: &[Profile], rejection: &QuotaRejection) -> String {
    let QuotaRejection { quota, bound, resource, used, asked, cap } = rejection;
    let [used, asked, cap] = [used, asked, cap].map(|it| quota_amount(profiles, resource, *it));
    let (kind, bound) = match bound {
        QuotaBound::Max => ("quota", format!("its cap is {cap}")),
        QuotaBound::Namespace => ("resource quota", format!("its cap is {cap}")),
        QuotaBound::Share => ("quota", format!("its share of the cluster is {cap}")),
        QuotaBound::Guarantee => {
            ("quota", format!("pods that cannot be preempted must fit in its min of {cap}"))
        }
        QuotaBound::Unlent => ("quota", format!("quotas that do not lend leave it {cap}")),
    };
    format!(
        "{kind} {quota} has used {used} of {resource} and the pod asks for {asked}, but {bound}"
    )
}

fn outlook(profiles: &[Profile], outlook: &Outlook) -> String {
    const RESERVING: &str = "it has waited long, so capacity is reserved for it as pods end";
    const FUTILE: &str =
        "preemption cannot help, as the pods that may be evicted would not free enough";
    match outlook {
        Outlook::AwaitingEvictions => {
            "capacity is reserved for it while preempted pods shut down".to_owned()
        }
        Outlook::Reserving { preemption_futile: false } => RESERVING.to_owned(),
        Outlook::Reserving { preemption_futile: true } => format!("{FUTILE}; {RESERVING}"),
        Outlook::PreemptionFutile => FUTILE.to_owned(),
        Outlook::Contested(competitor) => {
            format!("preemption cannot help, as {competitor} would then evict it in turn")
        }
        Outlook::ExceedsCluster { resource, needs, has } => {
            let (resource, unit) = match resource {
                QuotaResource::Plain(name) => (&**name, name.to_string()),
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
