//! What a pod asks of CPUs and NUMA nodes, and the record of what it was given.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use stowage_core::cpu::{Alignment, Apart, Bind, CpuDemand, CpuGrant, ONE_CPU, Share};
use stowage_core::model::{Amount, Resources};

use crate::objects::{Container, Meta, Pod};
use crate::protocol::cpus::{self, NumaResources, Status};
use crate::quantity;

pub(super) const ALIGNMENTS: [(&str, Option<Alignment>); 4] = [
    ("None", None),
    ("BestEffort", Some(Alignment::BestEffort)),
    ("Restricted", Some(Alignment::Restricted)),
    ("SingleNUMANode", Some(Alignment::Single)),
];
/// Koordinator gives a pod with this policy no CPUs of its own.
const BURST: &str = "ConstrainedBurst";
const BINDS: [(&str, Option<Bind>); 4] = [
    ("Default", Some(Bind::WholeCores)),
    ("FullPCPUs", Some(Bind::WholeCores)),
    ("SpreadByPCPUs", Some(Bind::OnePerCore)),
    (BURST, None),
];
const APARTS: [(&str, Option<Apart>); 3] =
    [("None", None), ("PCPULevel", Some(Apart::Core)), ("NUMANodeLevel", Some(Apart::Zone))];
const SEGREGATIONS: [(&str, bool); 2] = [("Required", true), ("Preferred", false)];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ResourceSpec {
    #[serde(rename = "requiredCPUBindPolicy")]
    required_bind: Option<String>,
    #[serde(rename = "preferredCPUBindPolicy")]
    preferred_bind: Option<String>,
    #[serde(rename = "preferredCPUExclusivePolicy")]
    apart: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct NumaSpec {
    #[serde(rename = "numaTopologyPolicy")]
    alignment: Option<String>,
    #[serde(rename = "singleNUMANodeExclusive")]
    segregation: Option<String>,
}

/// The meaning of a word in any letter case; `None` if there is no word.
pub(super) fn choice<T: Copy>(
    key: &str,
    written: Option<&str>,
    choices: &[(&str, T)],
) -> Result<Option<T>, String> {
    let Some(written) = written.map(str::trim).filter(|word| !word.is_empty()) else {
        return Ok(None);
    };
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(written));
    found.map(|(_, meaning)| Some(*meaning)).ok_or_else(|| {
        let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
        format!("{key}: {written:?} is not one of {}", words.join(", "))
    })
}

/// The pod's class of service, if it is one of those that get CPUs of their own.
fn exclusive_class(meta: &Meta) -> Option<&str> {
    let class = meta.labels.get(cpus::QOS_CLASS)?;
    ["LSE", "LSR"].into_iter().find(|known| known.eq_ignore_ascii_case(class))
}

/// A pod's owner may have no say in the proxy that is added to it. So where one container asks for
/// whole CPUs of its own, the fractions that the others ask for are rounded up.
pub(super) fn round_up_for_sidecars(pod: &Pod, requests: &mut Resources) {
    let asks_for_whole_cpus = |container: &Container| {
        let text = container.resources.requests.get("cpu").or(container.stated("cpu"));
        let cpu = text.and_then(|text| quantity::amount("cpu", text).ok());
        cpu.is_some_and(|cpu| cpu > 0 && cpu % ONE_CPU == 0)
    };
    if exclusive_class(&pod.metadata).is_some()
        && pod.spec.containers.iter().any(asks_for_whole_cpus)
    {
        requests.cpu = quantity::ceil_div(requests.cpu, ONE_CPU).saturating_mul(ONE_CPU);
    }
}

pub(super) fn demand(meta: &Meta, requests: &Resources) -> Result<CpuDemand, String> {
    let spec: ResourceSpec = cpus::read(&meta.annotations, cpus::RESOURCE_SPEC)?;
    let required = choice(cpus::RESOURCE_SPEC, spec.required_bind.as_deref(), &BINDS)?;
    let preferred = choice(cpus::RESOURCE_SPEC, spec.preferred_bind.as_deref(), &BINDS)?;
    let bind = required.or(preferred).unwrap_or(Some(Bind::default()));
    let class = exclusive_class(meta).filter(|_| bind.is_some() && requests.cpu > 0);
    if let Some(class) = class.filter(|_| requests.cpu % ONE_CPU != 0) {
        return Err(format!(
            "{} {class} needs a whole number of CPUs, and the pod requests {}",
            cpus::QOS_CLASS,
            quantity::format("cpu", requests.cpu)
        ));
    }
    let numa: NumaSpec = cpus::read(&meta.annotations, cpus::NUMA_SPEC)?;
    let alignment = choice(cpus::NUMA_SPEC, numa.alignment.as_deref(), &ALIGNMENTS)?.flatten();
    let segregated = choice(cpus::NUMA_SPEC, numa.segregation.as_deref(), &SEGREGATIONS)?;
    Ok(CpuDemand {
        exclusive: class.is_some(),
        bind: bind.unwrap_or_default(),
        bind_required: required.flatten().is_some(),
        apart: choice(cpus::RESOURCE_SPEC, spec.apart.as_deref(), &APARTS)?.flatten(),
        alignment,
        segregated: segregated.unwrap_or(alignment.is_some()),
        ignores_node_rules: false,
    })
}

/// The annotation that a Binding carries. It replaces whatever the pod came with, which would
/// otherwise pass for ours.
pub(super) fn record(pod: &Pod, grant: Option<&CpuGrant>) -> Option<(String, String)> {
    if grant.is_none() {
        pod.metadata.annotations.get(cpus::STATUS)?;
    }
    let numa_node = |share: &Share| {
        let amounts = [("cpu", share.cpu), ("memory", share.memory)].into_iter();
        let quantities = amounts
            .filter(|(_, amount)| *amount > 0)
            .map(|(name, amount)| (name.to_owned(), quantity::format(name, amount).into()));
        NumaResources { node: share.zone, resources: quantities.collect() }
    };
    let status = grant.map(|grant| Status {
        cpuset: grant.cpus.iter().copied().collect(),
        numa_node_resources: grant.shares.iter().map(numa_node).collect(),
    });
    Some((cpus::STATUS.to_owned(), serde_json::to_string(&status.unwrap_or_default()).ok()?))
}

/// The CPUs in a bound pod's record, as far as its requests justify them. The scheduler counts, and
/// the agent applies, exactly this.
///
/// A record that cannot be read, or that claims more CPUs than were requested, gives nothing: the
/// pod then runs on the shared CPUs. The shares of NUMA nodes are adjusted to add up to the
/// requests.
pub fn recorded_cpus(pod: &Pod, requests: &Resources) -> Option<Arc<CpuGrant>> {
    recorded(pod, requests, false)
}

/// A `trusted` record may also claim more than was requested.
pub(super) fn recorded(pod: &Pod, requests: &Resources, trusted: bool) -> Option<Arc<CpuGrant>> {
    let status: Status = cpus::read(&pod.metadata.annotations, cpus::STATUS).ok()?;
    let cpus: Vec<u32> = status.cpuset.0.into_iter().collect();
    if !trusted && cpus.len() as Amount > quantity::ceil_div(requests.cpu, ONE_CPU) {
        return None;
    }
    let mut by_zone = BTreeMap::new();
    for NumaResources { node: zone, resources } in status.numa_node_resources {
        let amount = |name| resources.get(name).map_or(Ok(0), |text| quantity::amount(name, text));
        by_zone
            .insert(zone, Share { zone, cpu: amount("cpu").ok()?, memory: amount("memory").ok()? });
    }
    let mut shares: Vec<Share> = by_zone.into_values().collect();
    adjust_to_total(shares.iter_mut().map(|share| &mut share.cpu), requests.cpu, trusted);
    adjust_to_total(shares.iter_mut().map(|share| &mut share.memory), requests.memory, trusted);
    shares.retain(|share| share.cpu > 0 || share.memory > 0);
    (!(cpus.is_empty() && shares.is_empty())).then(|| Arc::new(CpuGrant { cpus, shares }))
}

/// Makes the parts that are not zero add up to `total`, or to more if they are `trusted`.
fn adjust_to_total<'a>(parts: impl Iterator<Item = &'a mut Amount>, total: Amount, trusted: bool) {
    let (mut left, mut last) = (total, None);
    for part in parts.filter(|part| **part > 0) {
        if !trusted {
            *part = left.min(*part);
        }
        left -= *part;
        last = Some(part);
    }
    if let Some(last) = last {
        *last += left.max(0);
    }
}
