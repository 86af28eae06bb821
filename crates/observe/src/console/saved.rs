//! The console as one HTML file. Its style sheet shows the section that the URL's fragment names.

use std::collections::BTreeSet;
use std::sync::Arc;

use maud::html;
use stowage_api::Translator;
use stowage_core::Scheduler;

use super::address::Address;
use super::frame::{self, Tab};
use super::links::{Links, node_id, pod_id};
use super::pages::{self, PageContext};
use super::summary::FleetSummary;
use crate::report;

/// At most this many nodes, and this many pods, get a section of their own.
const MOST_PARTS: usize = 200;

/// The state of a scheduler as a page that needs no server and runs no script.
pub fn saved_page(scheduler: &mut Scheduler, translator: &Arc<Translator>) -> String {
    let summary = &FleetSummary::new(Arc::new(scheduler.snapshot()), translator.clone());
    let mut nodes = Vec::from_iter(&summary.nodes);
    nodes.sort_by_key(|node| node.problems.is_empty());
    nodes.truncate(MOST_PARTS);
    let groups = pages::waiting_groups(summary);
    let firsts = groups.iter().map(|group| &group.pods[0].key);
    let affected = nodes.iter().flat_map(|node| &node.problems).flat_map(|problem| &problem.pods);
    let others = groups.iter().flat_map(|group| &group.pods[1..]).map(|pod| &pod.key);
    let placed = nodes.iter().flat_map(|node| &node.view.pods).map(|assigned| &assigned.pod.key);
    let mut seen = BTreeSet::new();
    let mut wanted =
        firsts.chain(affected).chain(others).chain(placed).filter(|key| seen.insert(*key));
    let explain = |key| {
        let found = report::explanation_of(scheduler, summary.profiles(), key, None)?;
        Some((key, report::explain(summary.profiles(), found)))
    };
    let explained = Vec::from_iter(wanted.by_ref().take(MOST_PARTS).filter_map(explain));
    let is_partial = wanted.next().is_some() || nodes.len() < summary.nodes.len();
    let links = Links::Saved {
        nodes: nodes.iter().map(|own| own.row.name.clone()).collect(),
        pods: explained.iter().map(|(key, _)| (*key).clone()).collect(),
    };
    let context = PageContext { summary, links: &links, address: &Address::default() };
    let parts = html! {
        @if is_partial {
            p.notice {
                "This file has views of " (MOST_PARTS) " nodes and " (MOST_PARTS) " pods at most. A name that is not in bold was left out. "
                code { "--serve" } " shows them all."
            }
        }
        section #(Tab::Fleet.id()) { (pages::fleet(context)) }
        section #(Tab::Waiting.id()) { (pages::waiting(context)) }
        section #(Tab::Gangs.id()) { (pages::gangs(context)) }
        section #(Tab::Quotas.id()) { (pages::quotas(context)) }
        @for node in nodes { section #(node_id(&node.row.name)) { (pages::node(context, node, &[])) } }
        @for (key, pod) in &explained { section #(pod_id(key)) { (pages::pod(context, pod)) } }
    };
    frame::saved(context, &parts).0
}
