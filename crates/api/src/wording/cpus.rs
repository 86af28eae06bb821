//! Why a node's CPUs and NUMA nodes cannot serve a pod.

use stowage_core::cpu::{Alignment, Bind, CpuRejection, Need, ONE_CPU, Shortfall};
use stowage_core::model::Amount;

use super::nodes::Nodes;
use super::{amount, counted};

pub(super) fn describe(rejection: CpuRejection, nodes: Nodes) -> String {
    match rejection {
        CpuRejection::NoLayout => {
            nodes.have("no usable CPU topology (NodeResourceTopology from a node agent)")
        }
        CpuRejection::OtherAlignment(imposed) => {
            let policy = match imposed {
                Alignment::BestEffort => "BestEffort",
                Alignment::Restricted => "Restricted",
                Alignment::Single => "SingleNUMANode",
            };
            nodes.have(format_args!("the NUMA policy {policy}, and the pod asks for another"))
        }
        CpuRejection::OtherBind(imposed) => {
            let policy =
                if imposed == Bind::WholeCores { "FullPCPUsOnly" } else { "SpreadByPCPUs" };
            nodes.have(format_args!("the CPU bind policy {policy}, and the pod requires another"))
        }
        CpuRejection::Indivisible { wanted, step: 1 } => nodes.note(format_args!(
            "requests {} cpu, but the node's CPU bind policy gives out whole CPUs only",
            amount("cpu", wanted)
        )),
        CpuRejection::Indivisible { wanted, step } => nodes.note(format_args!(
            "requests {} cpu, but must take whole cores of {step} CPUs each",
            amount("cpu", wanted)
        )),
        CpuRejection::TooFew(need, free) => nodes.note(format_args!(
            "needs {}; the most free is {}",
            cpus(need),
            amount("cpu", free)
        )),
        CpuRejection::Unaligned { need, with_cards, zones, shortfall } => {
            nodes.note(unaligned(need, with_cards, zones, shortfall))
        }
    }
}

/// Stays the same while only the figures move.
pub(super) fn gist(rejection: CpuRejection) -> String {
    format!("cpus {:?}", std::mem::discriminant(&rejection))
}

fn cpus(need: Need) -> String {
    if !need.exclusive {
        return format!("{} cpu", amount("cpu", need.cpu));
    }
    let lying = match need.bind {
        None => "",
        Some(Bind::WholeCores) => " as whole cores",
        Some(Bind::OnePerCore) => " on separate cores",
    };
    counted(need.cpu / ONE_CPU, "exclusive CPU") + lying
}

fn unaligned(need: Need, with_cards: bool, zones: u32, shortfall: Shortfall) -> String {
    let memory = |bytes: Amount| format!("{} memory", amount("memory", bytes));
    let parts = [
        (need.cpu > 0).then(|| cpus(need)),
        (need.memory > 0).then(|| memory(need.memory)),
        with_cards.then(|| "its cards".to_owned()),
    ];
    let parts = match &parts.into_iter().flatten().collect::<Vec<_>>()[..] {
        [] => "the pod".to_owned(),
        [only] => only.clone(),
        [first @ .., last] => format!("{} and {last}", first.join(", ")),
    };
    let place = if zones == 1 { "one NUMA node".to_owned() } else { counted(zones, "NUMA node") };
    let beside = if with_cards { "beside cards that would do, " } else { "" };
    let obstacle = match shortfall {
        Shortfall::Cards => "the cards that would do are further apart".to_owned(),
        Shortfall::Cpu(free) => format!("{beside}the most free is {} cpu", amount("cpu", free)),
        Shortfall::Memory(free) => {
            format!("where the rest fits, the most free is {}", memory(free))
        }
        Shortfall::Segregation => format!(
            "those where it fits hold pods that {} (singleNUMANodeExclusive)",
            if zones == 1 { "span several" } else { "are confined to one" }
        ),
    };
    format!("NUMA alignment needs {parts} on {place}; {obstacle}")
}
