//! One node: its NUMA nodes with their CPUs and cards, and its pods.

use std::collections::BTreeMap;

use maud::{Markup, html};
use stowage_api::protocol::usage::Usage;
use stowage_api::wording::{self, Figure, amount, counted};
use stowage_core::device::Grant;
use stowage_core::model::Amount;
use stowage_core::snapshot::{AssignedPod, AssignmentState, CardView, NodeView};

use super::PageContext;
use super::cpus::cpus;
use crate::console::drawing::{self, CardGlyph, gibibytes, stat};
use crate::console::summary::Node;
use crate::report::{NodeRow, PublishedRow, card_status};

/// `real` is the actual usage that the node's agent has measured.
pub(in crate::console) fn node(
    context: PageContext<'_>,
    Node { view, row, .. }: &Node,
    real: &[Usage],
) -> Markup {
    let node = &view.report.node;
    html! {
        .heading.top {
            h1 { (row.name) }
            @for problem in &row.problems { span.badge.bad { (problem) } }
            @for taint in &node.taints { span.badge.warn { "taint " (wording::taint(taint)) } }
        }
        (sums(row))
        (layout(context, view, real))
        @if !view.report.counted.is_empty() {
            .panel {
                h2 { "Cards by count" }
                p.faint { "The node does not list its cards, so who has which is not known." }
                (drawing::columns(context.summary, &CardGlyph::all_of(view)[view.cards().count()..], None))
            }
        }
        (published_devices(view))
        (pods(context, view))
        .panel {
            h2 { "Labels" }
            .chips { @for (key, value) in node.labels.iter() { code { (key) "=" (value) } } }
        }
    }
}

fn sums(row: &NodeRow) -> Markup {
    let NodeRow { cards, card_memory, cpu_millis: cpu, memory_bytes: memory, pods, .. } = *row;
    let of = |total: Amount| format!("of {}", Figure(total));
    let cpus = format!("{} of {}", amount("cpu", cpu.used), amount("cpu", cpu.total));
    html! {
        .stats {
            @if cards.total > 0 {
                (stat("Cards in use", &Figure(cards.used).to_string(), &of(cards.total), Some(cards)))
            }
            @if card_memory.total > 0 {
                @let part = card_memory.percent();
                (stat("Card memory", &part, &gibibytes(card_memory, 1024), Some(card_memory)))
            }
            (stat("CPU", &cpu.percent(), &cpus, Some(cpu)))
            (stat("Memory", &memory.percent(), &gibibytes(memory, 1 << 30), Some(memory)))
            (stat("Pods", &Figure(pods.used).to_string(), &of(pods.total), Some(pods)))
        }
    }
}

fn layout(context: PageContext<'_>, view: &NodeView, real: &[Usage]) -> Markup {
    let mut zones = BTreeMap::<i64, (Option<Markup>, Vec<CardView<'_>>)>::new();
    view.cards().for_each(|own| zones.entry(own.card.numa.into()).or_default().1.push(own));
    if let Some(layout) = &view.report.layout {
        for zone in &layout.zones {
            zones.entry(zone.id.into()).or_default().0 = Some(cpus(context, view, layout, zone));
        }
    }
    html! {
        .zones {
            @for (numa, (cpus, cards)) in zones {
                .panel.zone {
                    .heading {
                        h2 { @if numa < 0 { "NUMA node not known" } @else { "NUMA node " (numa) } }
                        span.key { (counted(cards.len() as Amount, "card")) }
                    }
                    (cpus.unwrap_or_default())
                    @for own in cards { (card(context, own, real)) }
                }
            }
        }
    }
}

fn card(
    PageContext { summary, links }: PageContext<'_>,
    own: CardView<'_>,
    real: &[Usage],
) -> Markup {
    let (CardView { card, used, .. }, status) = (own, card_status(own));
    let mut slices: Vec<_> = own.slices().collect();
    slices.sort_by_key(|(assigned, _)| (assigned.pod.team(), &assigned.pod.key));
    html! {
        .card {
            .row {
                span {
                    span.index { (card.index) } " " strong { (card.model) } " " span.faint { (card.id) }
                }
                @if status != "ready" { span.badge.bad { (status) } }
                span.figure {
                    (Figure(used.memory.into())) " / " (Figure::from(card.memory)) " MiB · "
                    (used.cores) " / " (card.cores) " cores"
                }
            }
            (drawing::horizontal_bar(summary, &CardGlyph::of(own)))
            @for (assigned, grant) in slices {
                .row.tenant {
                    span { i class={ "dot " (summary.colour(assigned.pod.team())) } {} (links.pod(&assigned.pod.key)) }
                    span.figure {
                        @if let Some(real) = real.iter().find(|real| is_about(real, assigned, grant)) {
                            span.real {
                                "uses " (Figure::from(real.memory)) " MiB"
                                @if let Some(cores) = real.cores { ", " (cores) "%" }
                            }
                            " of "
                        }
                        (drawing::slice(grant.slice.memory, grant.slice.cores))
                    }
                }
            }
        }
    }
}

fn published_devices(view: &NodeView) -> Markup {
    html! {
        @if !view.report.published.is_empty() {
            .panel.flush { table {
                thead { tr { th { "DRA device" } th { "Model" } th { "Status" } th { "In use" } th { "Claims" } } }
                tbody { @for own in PublishedRow::all_of(view) { tr {
                    td { (own.device) " " span.faint { (own.driver) } }
                    td { (own.model.as_deref().unwrap_or("-")) }
                    td { (own.status) }
                    td { (own.capacities_in_words()) }
                    td { (wording::listed(&own.claims)) }
                } } }
            } }
        }
    }
}

fn is_about(real: &Usage, assigned: &AssignedPod, grant: &Grant) -> bool {
    (&*real.pod, real.container, &*real.card) == (&*assigned.pod.uid, grant.container, &*grant.card)
}

fn pods(PageContext { summary, links }: PageContext<'_>, view: &NodeView) -> Markup {
    let mut pods: Vec<_> = view.pods.iter().collect();
    pods.sort_by_key(|assigned| &assigned.pod.key);
    html! {
        @if !pods.is_empty() {
            .panel.flush { table {
                thead { tr { th { "Pod" } th { "Team" } th { "Needs" } th.figure { "Priority" } } }
                tbody { @for assigned in pods { tr {
                    td {
                        (links.pod(&assigned.pod.key)) " "
                        @match assigned.state {
                            AssignmentState::Active => {}
                            AssignmentState::Terminating => span.badge.warn { "shutting down" },
                            AssignmentState::Reserved => span.badge.plain { "reserved for it" },
                        }
                    }
                    td { (drawing::team(summary, assigned.pod.team())) }
                    td { (wording::needs(summary.profiles(), assigned.pod.shape())) }
                    td.figure { (assigned.pod.attributes().priority) }
                } } }
            } }
        }
    }
}
