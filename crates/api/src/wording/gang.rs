//! Why a gang waits, and what is wrong with the network that it asks for.

use stowage_core::model::{MOST_LINKED_GANGS, MOST_SUBGROUPS, Name, ObjectKey};
use stowage_core::reason::{Counted, GangWait, Gathering, NetworkProblem, Other, SwitchProblem};
use stowage_core::snapshot::LevelView;

use super::{Figure, Reader, cause, counted};
use crate::profile::Profile;

/// How many domains of one level are named.
const MOST_DOMAINS_NAMED: usize = 8;

/// Through links, a pod can wait for a gang of another namespace.
pub(super) fn gang_wait(
    reader: Reader<'_>,
    profiles: &[Profile],
    gang: &ObjectKey,
    wait: &GangWait,
) -> String {
    let is_of_workload = gang.name.contains('/');
    let is_own = reader.may_read(&gang.namespace);
    let gang = reader.name(&Other::Gang(gang.clone()));
    match wait {
        GangWait::Undefined if is_of_workload => {
            format!("{gang} waits for its workload to be read")
        }
        GangWait::Undefined => format!("{gang} has no PodGroup, and no member states its minimum"),
        GangWait::Invalid(cause) if is_own => format!("{gang} cannot be used: {cause}"),
        GangWait::LinkNotReturned(other) if is_own => format!(
            "{gang} is linked to {other} in another namespace, and waits until a gang of that name \
             links back to it"
        ),
        GangWait::UnknownPriorityClass(name) if is_own => {
            format!("{gang} names the priority class {name}, which does not exist")
        }
        GangWait::Network(problem) if is_own => {
            format!("{gang} requires a level of the network, but {}", network_problem(problem))
        }
        GangWait::Invalid(_)
        | GangWait::LinkNotReturned(_)
        | GangWait::UnknownPriorityClass(_)
        | GangWait::Network(_) => format!("{gang} cannot be used"),
        GangWait::ConflictingTopologies => {
            format!("{gang} cannot be used: its pods require different levels of the network")
        }
        GangWait::TooManySubgroups => {
            format!(
                "{gang} cannot be used: it has more than {MOST_SUBGROUPS} subgroups and segments"
            )
        }
        GangWait::TooManyLinks => {
            format!("{gang} cannot be used: its links lead to more than {MOST_LINKED_GANGS} gangs")
        }
        GangWait::Incomplete { counted: what, present, minimum, delayed_by } => {
            let what = match what {
                Counted::Role(role) if is_own => format!("members with the role {role}"),
                Counted::Subgroup(name) if is_own => format!("members in subgroup {name}"),
                Counted::Subgroups(Some(name)) if is_own => format!("complete subgroups in {name}"),
                Counted::Subgroups(_) => "complete subgroups".to_owned(),
                _ => "members".to_owned(),
            };
            let delay = delayed_by.as_ref().map(|setting| {
                format!(
                    "; with `{setting}` the others are created only after these run, so if its \
                     workload has that setting, change it or lower the minimum"
                )
            });
            let (present, minimum) = (Figure::from(*present), Figure::from(*minimum));
            format!("{gang} has {present} of {minimum} {what}{}", delay.unwrap_or_default())
        }
        GangWait::DoesNotFit { fit, needed, linked, within, cause: root } => {
            let others = if *linked > 0 { " and the gangs linked to it" } else { "" };
            let within = match within {
                Some(Gathering { label, value: Some(value) }) => {
                    format!(" in {label} {value}, where it must stay with its running members")
                }
                Some(Gathering { label, value: None }) => format!(" in the best {label}"),
                None => String::new(),
            };
            let (fit, needed, root) =
                (Figure::from(*fit), Figure::from(*needed), cause(reader, profiles, root));
            format!(
                "{gang}{others} can place only {fit} of {needed} members{within}; \
                 for the next: {root}"
            )
        }
    }
}

fn network_problem(problem: &NetworkProblem) -> String {
    match problem {
        NetworkProblem::Missing(id) => format!("{id} does not exist"),
        NetworkProblem::Invalid(id, cause) => format!("{id} cannot be used: {cause}"),
        NetworkProblem::NoSuchLevel(id, level) => format!("{id} has no level {level}"),
        NetworkProblem::NoSwitches => "the cluster has no HyperNodes".to_owned(),
        NetworkProblem::NoSuchTier(name) => format!("no HyperNode has the tierName {name}"),
    }
}

/// Why a member of a HyperNode does not count as one.
pub fn switch_problem(problem: &SwitchProblem) -> String {
    match problem {
        SwitchProblem::NotBelow(member) => {
            format!("its member {member} is passed over, because that one's tier is not lower")
        }
        SwitchProblem::HasParent(member, parent) => {
            format!("its member {member} is passed over, because {parent} lists that one too")
        }
    }
}

/// Where a gang runs at one level, such as `rack: 8 pods in r1, 4 pods in r2`.
pub fn gang_level(LevelView { name, is_required, domains }: &LevelView) -> String {
    let level = format!("{name}{}", if *is_required { " (required)" } else { "" });
    let domain = |(name, pods): &(Option<Name>, u32)| {
        format!("{} in {}", counted(*pods, "pod"), name.as_deref().unwrap_or("none"))
    };
    let mut named: Vec<String> = domains.iter().take(MOST_DOMAINS_NAMED).map(domain).collect();
    if let Some(more @ 1..) = domains.len().checked_sub(MOST_DOMAINS_NAMED) {
        named.push(format!("and {}", counted(more as u32, "more domain")));
    }
    if named.is_empty() { level } else { format!("{level}: {}", named.join(", ")) }
}
