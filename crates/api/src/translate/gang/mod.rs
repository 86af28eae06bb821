//! The ways in which pods, pod groups and workloads declare a gang.
//!
//! A gang that only a workload reveals is called `KIND/NAME`. No object's name has a slash, so it
//! cannot clash with a pod group.

mod member;
mod owner;
mod pod_group;
mod topology;

use stowage_core::model::{GangSpec, MatchPolicy, ObjectKey};

pub use self::member::gang_of;
pub(super) use self::member::read_member;
pub(super) use self::owner::{from_owner, key_of_owner};
pub(super) use self::pod_group::from_group;
use crate::objects::Meta;
use crate::protocol::list;
use crate::{keys, limits};
pub(super) use member::{LWS_NAME, LWS_REPLICA};

const GROUPS: &str = "gang.scheduling.koordinator.sh/groups";
const MATCH_POLICY: &str = "gang.scheduling.koordinator.sh/match-policy";
const OLD_MATCH_POLICY: &str = "pod-group.scheduling.sigs.k8s.io/match-policy";

/// Checks the limits on what a pod or a pod group says about its gang.
pub(super) fn check_limits(meta: &Meta) -> Result<(), String> {
    let annotation = |key: &str| meta.annotations.get(key).unwrap_or_default();
    limits::GANG_NAME.check(member::name_in(meta).map_or(0, str::len))?;
    limits::LINKS.check(list(annotation(GROUPS)).count())?;
    limits::LEVELS.check(list(annotation(keys::GATHER_PREFERRED)).count())?;
    let mut levels =
        list(annotation(keys::GATHER_PREFERRED)).chain([annotation(keys::GATHER_REQUIRED)]);
    levels.try_for_each(|level| limits::LEVEL_NAME.check(level.len()))
}

pub(super) fn invalid(problem: String) -> GangSpec {
    GangSpec { problem: Some(problem.into()), ..GangSpec::default() }
}

/// An annotation that is not blank.
fn annotation<'a>(meta: &'a Meta, key: &str) -> Option<&'a str> {
    meta.annotations.get(key).map(str::trim).filter(|text| !text.is_empty())
}

/// `what` names the number in the error.
fn whole_number(text: &str, what: &str) -> Result<u32, String> {
    text.trim().parse().map_err(|_| {
        let start = &text[..text.floor_char_boundary(limits::GANG_NAME.most)];
        format!("{what} {start:?} is not a whole number")
    })
}

/// The settings that annotations make, on a pod group or on a pod that stands for one.
fn from_annotations(meta: &Meta, minimum: u32) -> Result<GangSpec, String> {
    check_limits(meta)?;
    let policy = match annotation(meta, MATCH_POLICY).or(annotation(meta, OLD_MATCH_POLICY)) {
        Some("only-waiting") => MatchPolicy::OnlyWaiting,
        Some("waiting-and-running") => MatchPolicy::WaitingAndRunning,
        _ => MatchPolicy::OnceSatisfied,
    };
    let linked: Vec<String> =
        annotation(meta, GROUPS).map_or(Ok(Vec::new()), serde_json::from_str).map_err(|_| {
            format!("{GROUPS} is not a JSON list such as [\"ns/master\",\"ns/worker\"]")
        })?;
    let key = |id: &String| {
        let (namespace, name) = id.split_once('/').unwrap_or((&meta.namespace, id));
        limits::GANG_NAME.check(namespace.len().max(name.len()))?;
        Ok(ObjectKey::new(namespace, name))
    };
    let (topology, segments) = topology::of_gang(meta)?;
    Ok(GangSpec {
        minimum,
        linked: linked.iter().map(key).collect::<Result<_, String>>()?,
        policy,
        topology,
        segments,
        ..GangSpec::default()
    })
}
