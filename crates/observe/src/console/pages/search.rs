//! Finds nodes, pods, gangs and quotas by a part of a name.

use maud::{Markup, html};
use stowage_api::wording::counted;
use stowage_core::model::Amount;

use super::{PageContext, empty, gangs, nodes, pods, quotas};
use crate::console::address::Address;
use crate::console::list;
use crate::report;

/// How many nodes, gangs and quotas are shown. Their own pages have the rest.
const SHOWN: usize = 12;

pub(in crate::console) fn search(context @ PageContext { summary, .. }: PageContext<'_>) -> Markup {
    let text = list::search_text(context);
    let nodes = Vec::from_iter(summary.nodes.iter().filter(|node| nodes::is_found(node, text)));
    let has_pods = pods::all(summary).any(|row| pods::is_found(row.pod(), text));
    let mut gangs = report::gangs(&summary.snapshot, summary.profiles());
    gangs.retain(|gang| text.is_in_key(&gang.namespace, &gang.name));
    let mut quotas = report::quotas(&summary.snapshot);
    quotas.retain(|quota| text.is_in(&quota.name));
    html! {
        h1 { span.faint { "Search for " } (text.0) }
        @if nodes.len() + gangs.len() + quotas.len() == 0 && !has_pods {
            (empty("Nothing found", "Try a part of the name of a pod, node, card, model, gang or quota."))
        }
        (found(context, &nodes, ("node", "/"), |nodes| html! { .tiles { @for node in nodes { (nodes::tile(context, node, None)) } } }))
        (found(context, &gangs, ("gang", "/gangs"), |gangs| html! { @for gang in gangs { (gangs::panel(context, gang)) } }))
        (found(context, &quotas, ("quota", "/quotas"), |quotas| quotas::table(context, quotas)))
        @if has_pods { (pods::list(context, |pod| pods::is_found(pod, text))) }
    }
}

fn found<T>(
    context: PageContext<'_>,
    all: &[T],
    (noun, path): (&str, &str),
    show: impl FnOnce(&[T]) -> Markup,
) -> Markup {
    let rest = context.links.to_results(Address::of(path).with("q", context.address.get("q")));
    html! {
        @if let Some(first) = all.chunks(SHOWN).next() {
            .heading { h2 { (counted(all.len() as Amount, noun)) } @if all.len() > SHOWN { a.key.link href=[rest] { "Show all" } } }
            (show(first))
        }
    }
}
