//! The CPUs of one NUMA node: a column for each core, a square for each thread.

use std::collections::HashMap;

use maud::{Markup, html};
use stowage_api::protocol::cpus::CpuSet;
use stowage_api::wording::{amount, counted};
use stowage_core::cpu::{Layout, Zone};
use stowage_core::model::Amount;
use stowage_core::snapshot::{AssignedPod, AssignmentState, NodeView};

use super::PageContext;

pub(super) fn cpus(
    PageContext { summary, links, .. }: PageContext<'_>,
    view: &NodeView,
    layout: &Layout,
    zone: &Zone,
) -> Markup {
    let present = view.pods.iter().filter(|assigned| assigned.state != AssignmentState::Reserved);
    let grants = present.filter_map(|assigned| Some((assigned, assigned.cpus.as_deref()?)));
    let owners: HashMap<u32, &AssignedPod> = grants
        .clone()
        .flat_map(|(assigned, grant)| grant.cpus.iter().map(move |cpu| (*cpu, assigned)))
        .collect();
    let threads = || zone.cores.iter().flat_map(|core| &core.cpus).copied();
    let pinned = threads().filter(|cpu| owners.contains_key(cpu)).count();
    let shares = grants.filter_map(|(assigned, grant)| {
        let share = grant.shares.iter().find(|share| share.zone == zone.id)?;
        let own: CpuSet = threads().filter(|cpu| grant.cpus.contains(cpu)).collect();
        let cpus = match own.0.is_empty() {
            true => format!("{} cpu, shared", amount("cpu", share.cpu)),
            false => format!("CPUs {own}"),
        };
        Some((assigned, format!("{cpus}, {} memory", amount("memory", share.memory))))
    });
    html! {
        .card {
            .row {
                strong { (counted(zone.cores.len() as Amount, "core")) }
                span.figure { (pinned) " / " (threads().count()) " CPUs are exclusive" }
            }
            .cores {
                @for core in &zone.cores { span { @for cpu in &core.cpus {
                    @if let Some(AssignedPod { pod, .. }) = owners.get(cpu) {
                        i class=(summary.colour(pod.team())) title={ "CPU " (cpu) ": " (pod.key) } {}
                    } @else if layout.withholds(*cpu) {
                        i.withheld title={ "CPU " (cpu) ": reserved, or pinned by the kubelet" } {}
                    } @else {
                        i.none title={ "CPU " (cpu) ": shared" } {}
                    }
                } } }
            }
            @for (AssignedPod { pod, .. }, share) in shares {
                .row.tenant {
                    span { i class={ "dot " (summary.colour(pod.team())) } {} (links.pod(&pod.key)) }
                    span.figure { (share) }
                }
            }
        }
    }
}
