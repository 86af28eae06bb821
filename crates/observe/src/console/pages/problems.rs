//! The nodes and cards that have a problem, with the pods that it affects.

use std::cmp::Reverse;

use maud::{Markup, html};
use stowage_api::wording::counted;
use stowage_core::model::Amount;

use super::{PageContext, empty, nodes};
use crate::console::address::Address;
use crate::console::links::few;
use crate::console::list::{self, Column, ROWS};
use crate::console::summary::Node;
use crate::report::by_name;

const NODES_ON_FIRST_PAGE: usize = 6;
const PODS_NAMED: usize = 4;

fn affected_pods(node: &Node) -> usize {
    node.problems.iter().map(|own| own.pods.len()).max().unwrap_or(0)
}

/// Those that affect the most pods come first.
fn nodes_with_problems(context: PageContext<'_>) -> Vec<&Node> {
    let has_model = |node: &Node| {
        context
            .address
            .get("model")
            .is_none_or(|model| node.row.models.iter().any(|own| **own == *model))
    };
    let mut nodes = Vec::from_iter(
        context.summary.nodes.iter().filter(|node| !node.problems.is_empty() && has_model(node)),
    );
    nodes.sort_by_key(|node| Reverse(affected_pods(node)));
    nodes
}

fn title(nodes: &[&Node]) -> String {
    format!("{} with a problem", counted(nodes.len() as Amount, "node"))
}

/// For the first page.
pub(super) fn first_few(context: PageContext<'_>) -> Markup {
    let nodes = nodes_with_problems(context);
    let all =
        context.links.to(Address::of("/problems").with("model", context.address.get("model")));
    let shown = if all.is_some() { NODES_ON_FIRST_PAGE } else { usize::MAX };
    html! {
        @if !nodes.is_empty() {
            .panel.flush.broken { table.problems.stacked {
                thead { tr { th { "What is broken" } th { a.link href=[&all] { (title(&nodes)) } } th { "Pods that it affects" } } }
                tbody {
                    @for node in nodes.iter().take(shown) { (rows(context, node)) }
                    @if nodes.len() > shown { tr { td.whole colspan="3" { a.link href=[&all] { "All " (title(&nodes)) } } } }
                }
            } }
        }
    }
}

pub(in crate::console) fn problems(context: PageContext<'_>) -> Markup {
    let columns: [Column<&Node>; 3] = [
        Column::new("Node", "", |a, b| by_name(&a.row.name, &b.row.name)),
        Column::new("Problem", "", |a, b| a.row.problems.cmp(&b.row.problems)),
        Column::new("Pods that it affects", "", |a, b| affected_pods(b).cmp(&affected_pods(a))),
    ];
    let (mut nodes, text) = (nodes_with_problems(context), list::search_text(context));
    nodes.retain(|node| {
        nodes::is_found(node, text) || node.row.problems.iter().any(|own| text.is_in(own))
    });
    list::sort(context, &mut nodes, &columns);
    let page = list::page(context, &nodes, ROWS);
    html! {
        h1 { "Problems" }
        (list::heading(context, &title(&nodes), &Markup::default()))
        @if nodes.is_empty() {
            (empty("Nothing is broken", "No node has a problem, or none passes the filter."))
        } @else {
            .stacked { (list::table(context, &columns, html! { @for node in page.items { (rows(context, node)) } })) }
        }
        (page.pager)
    }
}

fn rows(PageContext { links, .. }: PageContext<'_>, node: &Node) -> Markup {
    let name = &node.row.name;
    html! {
        @for (at, problem) in node.problems.iter().enumerate() {
            tr.continued[at > 0] data-key={ (name) " " (problem.text) } {
                th scope="row" { @if at == 0 { (links.node(name)) } }
                td.whole { span.badge.bad { (problem.text) } }
                td.whole { @if problem.pods.is_empty() { span.faint { "no running pod" } } (few(problem.pods.iter().map(|pod| links.pod(pod)), PODS_NAMED, links.to_node(name))) }
            }
        }
    }
}
