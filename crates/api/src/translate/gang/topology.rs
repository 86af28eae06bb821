//! The ways of asking for a gang's members to be close together.

use std::num::NonZeroU32;

use serde::Deserialize;
use stowage_core::model::{Name, NetworkRef, Segments, TopologyConstraint};

use super::{annotation, whole_number};
use crate::objects::{KaiTopologyConstraint, Meta, NetworkApi, NetworkTopology};
use crate::protocol::list;
use crate::translate::network::{ROOT_LAYER, network_id};
use crate::{keys, limits};

const KOORDINATOR: &str = "gang.scheduling.koordinator.sh/network-topology-spec";
const KUEUE_REQUIRED: &str = "kueue.x-k8s.io/podset-required-topology";
const KUEUE_PREFERRED: &str = "kueue.x-k8s.io/podset-preferred-topology";
const KUEUE_SLICE_LEVEL: &str = "kueue.x-k8s.io/podset-slice-required-topology";
const KUEUE_SLICE_SIZE: &str = "kueue.x-k8s.io/podset-slice-size";
const KUEUE_NESTED_SLICES: &str = "kueue.x-k8s.io/podset-slice-required-topology-constraints";
const KAI_TOPOLOGY: &str = "kai.scheduler/topology";
const KAI_REQUIRED: &str = "kai.scheduler/topology-required-placement";
const KAI_PREFERRED: &str = "kai.scheduler/topology-preferred-placement";
const KAI_SEGMENT_SIZE: &str = "kai.scheduler/segment-size";
const KAI_SEGMENT_REQUIRED: &str = "kai.scheduler/segment-topology-required-placement";
const KAI_SEGMENT_PREFERRED: &str = "kai.scheduler/segment-topology-preferred-placement";
const VOLCANO_MODE: &str = "volcano.sh/network-topology-mode";
const VOLCANO_TIER: &str = "volcano.sh/network-topology-highest-tier";

/// What is asked for a whole gang, and for its segments.
pub(super) type Wish = (TopologyConstraint, Option<Segments>);

/// The first of several wishes that requires a level or, failing that, the first that says anything.
pub(super) fn strongest(wishes: impl IntoIterator<Item = Wish>) -> Wish {
    let (topologies, segments): (Vec<_>, Vec<_>) = wishes.into_iter().unzip();
    let stated = topologies.into_iter().filter(TopologyConstraint::is_stated);
    let topology = stated.min_by_key(|own| own.required.is_empty()).unwrap_or_default();
    (topology, segments.into_iter().flatten().next())
}

/// Our annotations and Koordinator's.
pub(super) fn of_gang(meta: &Meta) -> Result<Wish, String> {
    let preferred = list(annotation(meta, keys::GATHER_PREFERRED).unwrap_or_default());
    let ours = TopologyConstraint {
        network: NetworkRef::NodeLabels,
        required: annotation(meta, keys::GATHER_REQUIRED).map(Name::from).into_iter().collect(),
        preferred: preferred.map(Name::from).collect(),
    };
    // Ours was once the only way to get a gang with Koordinator's `MustGather` placed.
    let theirs = if ours.required.is_empty() { koordinator(meta)? } else { Wish::default() };
    Ok(strongest([(ours, None), theirs]))
}

fn koordinator(meta: &Meta) -> Result<Wish, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec {
        #[serde(default)]
        gather_strategy: Vec<Strategy>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Strategy {
        layer: String,
        strategy: String,
        pod_count_multiple: u32,
    }
    let Some(json) = annotation(meta, KOORDINATOR) else { return Ok(Wish::default()) };
    let spec: Spec = serde_json::from_str(json)
        .map_err(|_| format!("{KOORDINATOR} is not a JSON object with a gatherStrategy list"))?;
    limits::LEVELS.check(spec.gather_strategy.len())?;
    let network = NetworkRef::Id(network_id(NetworkApi::Koordinator, "default"));
    let mut topology = TopologyConstraint { network: network.clone(), ..Default::default() };
    let mut segments = None;
    for own in spec.gather_strategy.iter().filter(|own| own.layer != ROOT_LAYER) {
        match &*own.strategy {
            "MustGather" => topology.required.push(level(&own.layer)?),
            "PreferGather" | "" => {}
            _ => {
                return Err(format!(
                    "a strategy in {KOORDINATOR} is neither MustGather nor PreferGather"
                ));
            }
        }
        if let Some(size) = NonZeroU32::new(own.pod_count_multiple).filter(|size| size.get() > 1) {
            let topology = constraint(network.clone(), Some(&own.layer), None)?;
            if segments.replace(Segments { size, topology }).is_some() {
                return Err(format!(
                    "{KOORDINATOR} has podCountMultiple for several layers, and only one is supported"
                ));
            }
        }
    }
    Ok((topology, segments))
}

pub(super) fn kueue(meta: &Meta) -> Result<Wish, String> {
    if annotation(meta, KUEUE_NESTED_SLICES).is_some() {
        return Err(format!("{KUEUE_NESTED_SLICES} is supported only where Kueue admits the pod"));
    }
    let network = || NetworkRef::AnyOf(network_id(NetworkApi::Kueue, ""));
    let level = |key| annotation(meta, key);
    let slice = constraint(network(), level(KUEUE_SLICE_LEVEL), None)?;
    let topology = constraint(network(), level(KUEUE_REQUIRED), level(KUEUE_PREFERRED))?;
    Ok((topology, segments(meta, KUEUE_SLICE_SIZE, slice)?))
}

/// KAI's annotations, on a workload or on the template of some of its pods.
pub(super) fn kai(meta: &Meta) -> Result<Wish, String> {
    let level = |key| annotation(meta, key);
    let network = || kai_network(level(KAI_TOPOLOGY).unwrap_or_default());
    let segment =
        constraint(network()?, level(KAI_SEGMENT_REQUIRED), level(KAI_SEGMENT_PREFERRED))?;
    let topology = constraint(network()?, level(KAI_REQUIRED), level(KAI_PREFERRED))?;
    Ok((topology, segments(meta, KAI_SEGMENT_SIZE, segment)?))
}

pub(super) fn kai_field(field: &KaiTopologyConstraint) -> Result<TopologyConstraint, String> {
    let (required, preferred) = (&field.required_topology_level, &field.preferred_topology_level);
    constraint(kai_network(&field.topology)?, Some(required), Some(preferred))
}

/// A pod template may leave it to its workload to name the Topology.
fn kai_network(name: &str) -> Result<NetworkRef, String> {
    limits::LEVEL_NAME.check(name.len())?;
    let id = network_id(NetworkApi::Kai, name);
    Ok(if name.is_empty() { NetworkRef::AnyOf(id) } else { NetworkRef::Id(id) })
}

/// Volcano's annotations on a pod.
pub(super) fn volcano(meta: &Meta) -> Result<Wish, String> {
    let (mode, tier) = (annotation(meta, VOLCANO_MODE), annotation(meta, VOLCANO_TIER));
    if mode.or(tier).is_none() {
        return Ok(Wish::default());
    }
    let field = NetworkTopology {
        mode: mode.unwrap_or_default().into(),
        highest_tier_allowed: tier.map(|text| whole_number(text, VOLCANO_TIER)).transpose()?,
        ..NetworkTopology::default()
    };
    Ok((volcano_field(Some(&field))?, None))
}

/// As in Volcano, a hard constraint that names no tier requires nothing.
pub(super) fn volcano_field(field: Option<&NetworkTopology>) -> Result<TopologyConstraint, String> {
    let Some(field) = field else { return Ok(TopologyConstraint::default()) };
    let number = field.highest_tier_allowed.map(|tier| tier.to_string());
    let tier = Some(number.as_deref().unwrap_or(&field.highest_tier_name));
    let is_soft = field.mode.eq_ignore_ascii_case("soft");
    let own =
        constraint(NetworkRef::Switches, tier.filter(|_| !is_soft), tier.filter(|_| is_soft))?;
    Ok(TopologyConstraint { network: NetworkRef::Switches, ..own })
}

/// One that names no level asks for nothing.
fn constraint(
    network: NetworkRef,
    required: Option<&str>,
    preferred: Option<&str>,
) -> Result<TopologyConstraint, String> {
    let levels = |name: Option<&str>| -> Result<Vec<Name>, String> {
        name.filter(|name| !name.is_empty()).map(level).into_iter().collect()
    };
    let (required, preferred) = (levels(required)?, levels(preferred)?);
    let network =
        if required.is_empty() && preferred.is_empty() { NetworkRef::default() } else { network };
    Ok(TopologyConstraint { network, required, preferred })
}

fn level(name: &str) -> Result<Name, String> {
    limits::LEVEL_NAME.check(name.len()).map(|()| name.into())
}

fn segments(
    meta: &Meta,
    size_key: &str,
    topology: TopologyConstraint,
) -> Result<Option<Segments>, String> {
    if !topology.is_stated() {
        return Ok(None);
    }
    let size = annotation(meta, size_key).map(|text| whole_number(text, size_key)).transpose()?;
    let size = size.and_then(NonZeroU32::new);
    let size = size.ok_or_else(|| {
        format!("it names a level for parts of the gang, but {size_key} gives no size")
    })?;
    Ok(Some(Segments { size, topology }))
}
