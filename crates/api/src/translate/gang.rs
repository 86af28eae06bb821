//! The ways in which pods and pod groups declare a gang.

use stowage_core::model::{GangSpec, MatchPolicy, Name, ObjectKey};

use crate::objects::{Meta, Pod, PodGroup};
use crate::protocol::list;
use crate::{keys, limits};

const NAME: &str = "gang.scheduling.koordinator.sh/name";
const MINIMUM: &str = "gang.scheduling.koordinator.sh/min-available";
const GROUPS: &str = "gang.scheduling.koordinator.sh/groups";
const MATCH_POLICY: &str = "gang.scheduling.koordinator.sh/match-policy";
const NETWORK_TOPOLOGY: &str = "gang.scheduling.koordinator.sh/network-topology-spec";
const OLD_MINIMUM: &str = "pod-group.scheduling.sigs.k8s.io/min-available";
const OLD_MATCH_POLICY: &str = "pod-group.scheduling.sigs.k8s.io/match-policy";

/// The gang that a pod belongs to. A name that is too long counts as none.
pub fn gang_of(pod: &Pod) -> Option<ObjectKey> {
    let name = name_in(&pod.metadata).filter(|name| name.len() <= limits::GANG_NAME.most)?;
    Some(ObjectKey::new(pod.metadata.namespace.0.clone(), name))
}

fn name_in(Meta { labels, annotations, .. }: &Meta) -> Option<&str> {
    let names = [
        labels.get("pod-group.scheduling.sigs.k8s.io"),
        labels.get("pod-group.scheduling.sigs.k8s.io/name"),
        annotations.get(NAME),
        labels.get("scheduling.x-k8s.io/pod-group"),
        annotations.get("scheduling.k8s.io/group-name"),
        annotations.get("scheduling.volcano.sh/group-name"),
    ];
    names.into_iter().flatten().find(|name| !name.is_empty())
}

/// Checks the limits on what a pod or a pod group says about its gang.
pub(super) fn check_limits(meta: &Meta) -> Result<(), String> {
    let annotation = |key: &str| meta.annotations.get(key).unwrap_or_default();
    limits::GANG_NAME.check(name_in(meta).map_or(0, str::len))?;
    limits::LINKS.check(list(annotation(GROUPS)).count())?;
    limits::LEVELS.check(list(annotation(keys::GATHER_PREFERRED)).count())?;
    let mut levels =
        list(annotation(keys::GATHER_PREFERRED)).chain([annotation(keys::GATHER_REQUIRED)]);
    levels.try_for_each(|level| limits::LEVEL_NAME.check(level.len()))
}

/// The settings of a gang that has no object of its own.
pub(super) fn from_pod(meta: &Meta) -> Option<GangSpec> {
    let text = meta.labels.get(OLD_MINIMUM).or(meta.annotations.get(MINIMUM))?;
    let minimum = text.trim().parse().map_err(|_| {
        let start = &text[..text.floor_char_boundary(limits::GANG_NAME.most)];
        format!("its minimum {start:?} is not a whole number")
    });
    Some(minimum.and_then(|minimum| spec(meta, minimum)).unwrap_or_else(invalid))
}

pub(super) fn from_group(group: &PodGroup) -> GangSpec {
    let own = &group.spec;
    if own.network_topology.as_ref().is_some_and(|topology| &*topology.mode != "soft") {
        return invalid(format!(
            "a hard networkTopology is not supported; use {}",
            keys::GATHER_REQUIRED
        ));
    }
    spec(&group.metadata, own.min_member).unwrap_or_else(invalid)
}

fn invalid(problem: String) -> GangSpec {
    GangSpec { problem: Some(problem.into()), ..GangSpec::default() }
}

fn spec(meta: &Meta, minimum: u32) -> Result<GangSpec, String> {
    check_limits(meta)?;
    let annotation =
        |key: &str| meta.annotations.get(key).map(str::trim).filter(|text| !text.is_empty());
    let policy = match annotation(MATCH_POLICY).or(annotation(OLD_MATCH_POLICY)) {
        Some("only-waiting") => MatchPolicy::OnlyWaiting,
        Some("waiting-and-running") => MatchPolicy::WaitingAndRunning,
        _ => MatchPolicy::OnceSatisfied,
    };
    let linked: Vec<String> =
        annotation(GROUPS).map_or(Ok(Vec::new()), serde_json::from_str).map_err(|_| {
            format!("{GROUPS} is not a JSON list such as [\"ns/master\",\"ns/worker\"]")
        })?;
    let key = |id: &String| {
        let (namespace, name) = id.split_once('/').unwrap_or((&meta.namespace, id));
        limits::GANG_NAME.check(namespace.len().max(name.len()))?;
        Ok(ObjectKey::new(namespace, name))
    };
    let required = annotation(keys::GATHER_REQUIRED);
    if required.is_none()
        && annotation(NETWORK_TOPOLOGY).is_some_and(|spec| spec.contains("MustGather"))
    {
        return Err(format!("{NETWORK_TOPOLOGY} is not supported; use {}", keys::GATHER_REQUIRED));
    }
    let preferred = list(annotation(keys::GATHER_PREFERRED).unwrap_or_default());
    Ok(GangSpec {
        minimum,
        linked: linked.iter().map(key).collect::<Result<_, String>>()?,
        policy,
        required_level: required.map(Name::from),
        preferred_levels: preferred.map(Name::from).collect(),
        problem: None,
    })
}
