//! Finds nodes, pods, gangs and quotas by a part of a name.

use maud::{Markup, html};
use stowage_api::wording::{self, counted};
use stowage_core::model::{Amount, Name, ObjectKey};
use stowage_core::snapshot::{AssignmentState, PodView};

use super::{PageContext, empty};
use crate::console::drawing;
use crate::console::summary::Node;
use crate::report;

/// How many results of each kind are shown.
const SHOWN: usize = 50;

/// The text that is searched for. It matches in any letter case.
struct SearchText<'a>(&'a str);

impl SearchText<'_> {
    fn is_in(&self, text: &str) -> bool {
        let search_text = self.0.as_bytes();
        !search_text.is_empty()
            && text
                .as_bytes()
                .windows(search_text.len())
                .any(|part| part.eq_ignore_ascii_case(search_text))
    }

    fn is_in_key(&self, namespace: &str, name: &str) -> bool {
        if self.0.contains('/') {
            self.is_in(&format!("{namespace}/{name}"))
        } else {
            self.is_in(namespace) || self.is_in(name)
        }
    }

    fn finds_node(&self, Node { view, row, .. }: &Node) -> bool {
        self.is_in(&row.name)
            || row.models.iter().any(|model| self.is_in(model))
            || view.cards().any(|own| self.is_in(&own.card.id))
    }

    fn finds_pod(&self, pod: &PodView) -> bool {
        let is_in = |key: &ObjectKey| self.is_in_key(&key.namespace, &key.name);
        is_in(&pod.key)
            || self.is_in(pod.team())
            || pod.attributes().gang.as_ref().is_some_and(is_in)
    }
}

pub(in crate::console) fn search(context: PageContext<'_>, typed: &str) -> Markup {
    let (summary, search_text) = (context.summary, SearchText(typed.trim()));
    let nodes: Vec<&Node> =
        summary.nodes.iter().filter(|node| search_text.finds_node(node)).collect();
    let waiting = summary.snapshot.waiting.iter().map(|waiting_pod| (&waiting_pod.pod, None));
    let placed = summary.nodes.iter().flat_map(|node| {
        let present =
            node.view.pods.iter().filter(|assigned| assigned.state != AssignmentState::Reserved);
        present.map(|assigned| (&assigned.pod, Some(&node.row.name)))
    });
    let pods: Vec<_> =
        waiting.chain(placed).filter(|(pod, _)| search_text.finds_pod(pod)).collect();
    let mut gangs = report::gangs(&summary.snapshot, summary.profiles());
    gangs.retain(|gang| search_text.is_in_key(&gang.namespace, &gang.name));
    let mut quotas = report::quotas(&summary.snapshot);
    quotas.retain(|quota| search_text.is_in(&quota.name));
    html! {
        .heading.top { h1 { span.faint { "Search for " } (search_text.0) } }
        @if nodes.len() + pods.len() + gangs.len() + quotas.len() == 0 {
            (empty("Nothing found", "Try a part of the name of a pod, node, card, model, gang or quota."))
        }
        (found(&nodes, "node", |nodes| html! {
            .tiles { @for node in nodes { (super::fleet::tile(context, node, None)) } }
        }))
        (found(&gangs, "gang", |gangs| html! { @for gang in gangs { (super::gangs::gang(context, gang)) } }))
        (found(&quotas, "quota", |quotas| super::quotas::table(context, quotas)))
        (found(&pods, "pod", |pods| pod_table(context, pods)))
    }
}

fn found<T>(all: &[T], noun: &str, show: impl FnOnce(&[T]) -> Markup) -> Markup {
    html! {
        @if let Some(first) = all.chunks(SHOWN).next() {
            .heading {
                h2 { (counted(all.len() as Amount, noun)) }
                @if all.len() > SHOWN { span.key { "The first " (SHOWN) " are shown." } }
            }
            (show(first))
        }
    }
}

fn pod_table(
    PageContext { summary, links }: PageContext<'_>,
    pods: &[(&PodView, Option<&Name>)],
) -> Markup {
    html! {
        .panel.flush { table {
            thead { tr { th { "Pod" } th { "Node" } th { "Team" } th { "Needs" } } }
            tbody { @for (pod, node) in pods { tr {
                td { (links.pod(&pod.key)) }
                td { @if let Some(node) = node { (links.node(node)) } @else { span.badge.warn { "waiting" } } }
                td { (drawing::team(summary, pod.team())) }
                td { (wording::needs(summary.profiles(), pod.shape())) }
            } } }
        } }
    }
}
