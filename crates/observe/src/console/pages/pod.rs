//! One pod's explanation.

use maud::{Markup, html};
use stowage_api::wording::counted;
use stowage_core::model::{Amount, ObjectKey};

use super::PageContext;
use crate::console::address::Address;
use crate::console::drawing::{self, figure};
use crate::console::links::few;
use crate::report::{PodExplanation, PodState};

const NODES_NAMED: usize = 4;

pub(in crate::console) fn pod(context: PageContext<'_>, pod: &PodExplanation) -> Markup {
    let PageContext { summary, links, .. } = context;
    let mood = match pod.state {
        PodState::Placed | PodState::Fits => "good",
        PodState::Waiting => "warn",
        _ => "plain",
    };
    let node = pod.node.as_ref().and_then(|name| summary.node(name));
    html! {
        .heading {
            h1 { span.faint { (pod.namespace) "/" } (pod.name) }
            span class={ "badge " (mood) } { (pod.state.name()) }
        }
        dl.facts {
            @if !pod.needs.is_empty() { div { dt { "Needs" } dd { (pod.needs) } } }
            div { dt { "Team" } dd { (drawing::team(context, pod.quota.as_ref().unwrap_or(&pod.namespace))) } }
            @if let Some(gang) = &pod.gang { div { dt { "Gang" } dd { @match gang.split_once('/') { Some((namespace, name)) => (links.gang(&ObjectKey::new(namespace, name))), None => (gang) } } } }
            @for level in &pod.gang_levels { div { dt { "Gang's level" } dd { (level.text) } } }
            div { dt { "Priority" } dd { (pod.priority) } }
            @if pod.pods_ahead > 0 {
                div { dt { "Ahead of it" } dd { a.link href=[links.to(Address::of("/waiting"))] { (counted(pod.pods_ahead as Amount, "pod")) } } }
            }
            @if let Some(node) = &pod.node { div { dt { "Node" } dd { (links.node(node)) } } }
            @if let Some(cpus) = &pod.cpus { div { dt { "Its own CPUs" } dd { (cpus) } } }
        }
        @if let Some(message) = &pod.message {
            div class={ "panel verdict " (mood) } {
                h2 { @if pod.state == PodState::Waiting { "Why it waits" } @else { "Why there" } }
                p { (message) }
            }
        }
        .zones {
            @if !pod.remedies.is_empty() {
                .panel {
                    h2 { "What would make it fit" }
                    ul.remedies { @for remedy in &pod.remedies { li { (remedy.text) } } }
                }
            }
            @if let Some(why) = &pod.why_no_remedy { .panel { h2 { "No one change would make it fit" } p { (why) } } }
            @if !pod.nearest.is_empty() {
                .panel {
                    h2 { "Nearest misses" }
                    .pairs { @for miss in &pod.nearest { (links.node(&miss.node)) span { (miss.verdict) } } }
                }
            }
            @if !pod.slices.is_empty() {
                .panel {
                    h2 { "Its slices" }
                    .pairs { @for slice in &pod.slices {
                        span.name { (slice.card) } span { (drawing::slice(slice.memory, slice.cores)) }
                    } }
                }
            }
            @if !pod.claims.is_empty() {
                .panel {
                    h2 { "Its ResourceClaims" }
                    .pairs { @for claim in &pod.claims { span.name { (claim.name) } span { (claim.devices_in_words()) } } }
                }
            }
            @if let Some(node) = node { (super::nodes::tile(context, node, None)) }
        }
        @if !pod.groups.is_empty() { (groups(context, pod)) }
    }
}

fn groups(PageContext { links, .. }: PageContext<'_>, pod: &PodExplanation) -> Markup {
    html! {
        .panel.flush { table {
            thead { tr { th.figure { "Nodes" } th.optional { "Cards" } th { "Verdict" } th { "For example" } } }
            tbody { @for group in &pod.groups { tr {
                td.figure { (figure(group.nodes.len())) }
                td.optional { (group.model.as_deref().unwrap_or("-")) }
                td { @if group.fits { span.badge.good { (group.verdict) } } @else { (group.verdict) } }
                td { (few(group.nodes.iter().map(|node| links.node(node)), NODES_NAMED, None)) }
            } } }
        } }
    }
}
