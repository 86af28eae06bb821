//! Summarises why the nodes reject a pod.

use stowage_core::model::Exclusive;
use stowage_core::reason::{DeviceRejection, Gathering, Rejection, VolumeRejection};

use super::quota::over_quota;
use super::{Reader, amount, claims, counted, cpus, devices};
use crate::profile::Profile;

/// How many different rejections a message spells out.
const SPELLED_OUT: usize = 6;

/// A number of nodes, as the subject of a sentence.
#[derive(Clone, Copy)]
pub(super) struct Nodes(pub u32);

impl Nodes {
    /// A node that is named elsewhere, so the sentence has no subject.
    const UNDERSTOOD: Self = Self(0);

    pub fn verb(self, singular: &str, plural: &str) -> String {
        match self.0 {
            0 => singular.to_owned(),
            1 => format!("1 node {singular}"),
            nodes => format!("{} {plural}", counted(nodes, "node")),
        }
    }

    pub fn have(self, what: impl std::fmt::Display) -> String {
        format!("{} {what}", self.verb("has", "have"))
    }

    /// For a clause that is about the pod rather than the nodes.
    pub fn note(self, clause: impl std::fmt::Display) -> String {
        match self.0 {
            0 => clause.to_string(),
            nodes => format!("{clause} ({})", counted(nodes, "node")),
        }
    }
}

/// One rejection in words, to be shown beside the nodes that it applies to.
pub fn verdict(profiles: &[Profile], rejection: &Rejection) -> String {
    describe(Reader::Administrator, profiles, rejection, Nodes::UNDERSTOOD)
}

pub(super) fn describe_all(
    reader: Reader<'_>,
    profiles: &[Profile],
    rejections: &[(Rejection, u32)],
) -> String {
    let (spelled, rest) = rejections.split_at(rejections.len().min(SPELLED_OUT));
    let mut clauses: Vec<String> =
        spelled.iter().map(|(own, nodes)| describe(reader, profiles, own, Nodes(*nodes))).collect();
    if !rest.is_empty() {
        clauses.push(Nodes(rest.iter().map(|(_, nodes)| nodes).sum()).have("other reasons"));
    }
    clauses.join("; ")
}

fn describe(
    reader: Reader<'_>,
    profiles: &[Profile],
    rejection: &Rejection,
    nodes: Nodes,
) -> String {
    match rejection {
        Rejection::Cordoned => {
            nodes.verb("is cordoned (unschedulable)", "are cordoned (unschedulable)")
        }
        Rejection::Taint(taint) => nodes.have(format_args!("an untolerated taint ({})", taint.key)),
        Rejection::Feature(name) => {
            format!("{} not declare the feature {name}", nodes.verb("does", "do"))
        }
        Rejection::NodeAffinity => {
            nodes.verb("does", "do") + " not match its node selector or affinity"
        }
        Rejection::OutsideDomain(Gathering { label, value: Some(value) }) => {
            format!("{} outside {label} {value}, where its gang must stay", nodes.verb("is", "are"))
        }
        Rejection::OutsideDomain(Gathering { label, value: None }) => {
            nodes.have(format_args!("no {label} label, by which its gang must be gathered"))
        }
        Rejection::Reserved(other) => {
            nodes.note(format_args!("the free capacity is reserved for {}", reader.name(other)))
        }
        Rejection::Device(kind, rejection) => {
            devices::describe(reader, &profiles[kind.0], rejection, nodes)
        }
        Rejection::Resource { name, .. } if &**name == "pods" => {
            nodes.verb("is at its limit of pods", "are at their limit of pods")
        }
        Rejection::Resource { name, wanted, free } => nodes.note(format_args!(
            "needs {} {name}; the most free is {}",
            amount(name, *wanted),
            amount(name, *free)
        )),
        Rejection::Taken(Exclusive::Port { number, protocol, .. }) => {
            nodes.have(format_args!("host port {number}/{protocol} in use"))
        }
        Rejection::Taken(Exclusive::Disk { id, .. }) => nodes.have(format_args!("{id} in use")),
        Rejection::Claim(rejection) => claims::describe(rejection, nodes),
        Rejection::Cpus(rejection) => cpus::describe(*rejection, nodes),
        Rejection::SpreadLabel(label) => {
            nodes.have(format_args!("no {label} label for its topology spread"))
        }
        Rejection::Skew(label, skew) => nodes
            .note(format_args!("its topology spread over {label} would exceed a skew of {skew}")),
        Rejection::PodAffinity(label) => {
            nodes.note(format_args!("its pod affinity finds no match in the same {label}"))
        }
        Rejection::PodAntiAffinity(label) => {
            nodes.note(format_args!("its pod anti-affinity finds a match in the same {label}"))
        }
        Rejection::OthersAntiAffinity(label) => {
            nodes.note(format_args!("the anti-affinity of a pod in the same {label} keeps it away"))
        }
        Rejection::Volume(claim, VolumeRejection::Unreachable) => {
            format!("{} reach the volume of claim {}", nodes.verb("cannot", "cannot"), claim.name)
        }
        Rejection::Volume(claim, VolumeRejection::NoVolume) => nodes
            .have(format_args!("no free volume for claim {} and cannot provision one", claim.name)),
        Rejection::Volume(claim, VolumeRejection::NoCapacity) => {
            nodes.have(format_args!("too little storage capacity for claim {}", claim.name))
        }
        Rejection::AttachLimit(driver, limit) => nodes.note(format_args!(
            "it would exceed the attach limit of {} for {driver}",
            counted(*limit, "volume")
        )),
        Rejection::Quota(rejection) => nodes.note(over_quota(profiles, rejection)),
    }
}

pub(super) fn gist(rejection: &Rejection) -> String {
    match rejection {
        Rejection::Resource { name, .. } => name.to_string(),
        Rejection::Claim(rejection) => claims::gist(rejection),
        Rejection::Cpus(rejection) => cpus::gist(*rejection),
        Rejection::Quota(rejection) => format!("quota {}", rejection.quota),
        Rejection::Device(kind, DeviceRejection::Cards(_) | DeviceRejection::Count { .. }) => {
            format!("{kind:?} full")
        }
        without_figures => format!("{without_figures:?}"),
    }
}
