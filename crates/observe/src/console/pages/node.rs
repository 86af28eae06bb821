//! One node: its NUMA nodes with their CPUs and cards, and its pods.

use std::collections::BTreeMap;

use maud::{Markup, html};
use stowage_api::protocol::usage::Usage;
use stowage_api::wording::{self, Figure, counted};
use stowage_core::device::Grant;
use stowage_core::model::Amount;
use stowage_core::snapshot::{AssignedPod, AssignmentState, CardView, NodeView};

use super::PageContext;
use super::cpus::cpus;
use crate::console::drawing::{self, CardGlyph, gibibytes, stat};
use crate::console::summary::Node;
use crate::report::{NodeRow, PublishedRow, card_status, problems, rounded};

/// `real` is the actual usage that the node's agent has measured.
pub(in crate::console) fn node(
    context: PageContext<'_>,
    own @ Node { view, row, .. }: &Node,
    real: &[Usage],
) -> Markup {
    let node = &view.report.node;
    html! {
        .heading {
            h1 { (row.name) }
            @for problem in &row.problems { span.badge.bad { (problem) } }
            @for taint in &node.taints { span.badge.warn { "taint " (wording::taint(taint)) } }
        }
        (sums(own))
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

fn sums(node: &Node) -> Markup {
    let NodeRow { cards, idle_cards, cpu_millis: cpu, memory_bytes: memory, pods, .. } = node.row;
    let cpus = format!("{} of {}", wording::cards(cpu.used), wording::cards(cpu.total));
    let card_counts = format!(
        "{} of {} in use, {} idle",
        Figure(cards.used),
        Figure(cards.total),
        Figure(idle_cards)
    );
    let allocated = crate::report::Usage::of((1000.0 * node.fullness()) as Amount, 1000);
    html! {
        .stats {
            @if cards.total > 0 { (stat("Cards allocated", &rounded(node.fullness()), &card_counts, Some(allocated), None)) }
            (stat("CPU", &cpu.percent(), &cpus, Some(cpu), None))
            (stat("Memory", &memory.percent(), &gibibytes(memory, 1 << 30), Some(memory), None))
            (stat("Pods", &Figure(pods.used).to_string(), &format!("of {}", Figure(pods.total)), Some(pods), None))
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
                    @for own in cards { (card(context, own, problems::is_open(view), real)) }
                }
            }
        }
    }
}

fn card(
    PageContext { summary, links, .. }: PageContext<'_>,
    own: CardView<'_>,
    is_open: bool,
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
            (drawing::horizontal_bar(summary, &CardGlyph::of(own, is_open)))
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

fn pods(context @ PageContext { summary, links, .. }: PageContext<'_>, view: &NodeView) -> Markup {
    let mut pods: Vec<_> = view.pods.iter().collect();
    pods.sort_by_key(|assigned| &assigned.pod.key);
    html! {
        @if !pods.is_empty() {
            .panel.flush { table {
                thead { tr { th { "Pod" } th.optional { "Team" } th { "Needs" } th.figure.optional { "Priority" } } }
                tbody { @for assigned in pods { tr data-key=(assigned.pod.uid) {
                    td {
                        (links.pod(&assigned.pod.key)) " "
                        @match assigned.state {
                            AssignmentState::Active if assigned.is_being_bound => span.badge.warn { "being bound" },
                            AssignmentState::Active => {}
                            AssignmentState::Terminating => span.badge.warn { "shutting down" },
                            AssignmentState::Reserved => span.badge.plain { "reserved for it" },
                        }
                    }
                    td.optional { (drawing::team(context, assigned.pod.team())) }
                    td { (wording::needs(summary.profiles(), assigned.pod.shape())) }
                    td.figure.optional { (assigned.pod.attributes().priority) }
                } } }
            } }
        }
    }
}
