//! The console as one HTML file. Its style sheet shows the section that the URL's fragment names.

use std::collections::BTreeSet;
use std::sync::Arc;

use maud::html;
use stowage_api::Translator;
use stowage_core::Scheduler;
use stowage_core::model::ObjectKey;

use super::frame::{self, Tab};
use super::links::{Links, node_id, pod_id};
use super::pages::{self, Filter, PageContext};
use super::summary::FleetSummary;
use crate::report;

/// At most this many nodes, and this many pods, get a section of their own.
const MOST_PARTS: usize = 200;

/// The state of a scheduler as a page that needs no server and runs no script.
pub fn saved_page(scheduler: &mut Scheduler, translator: &Arc<Translator>) -> String {
    let summary = &FleetSummary::new(Arc::new(scheduler.snapshot()), translator.clone());
    let nodes = &summary.nodes[..summary.nodes.len().min(MOST_PARTS)];
    let waiting_groups = pages::waiting_groups(summary);
    let firsts = waiting_groups.iter().map(|group| &group.pods[0].pod.key);
    let others = waiting_groups
        .iter()
        .flat_map(|group| &group.pods[1..])
        .map(|waiting_pod| &waiting_pod.pod.key);
    let placed = nodes.iter().flat_map(|node| &node.view.pods).map(|assigned| &assigned.pod.key);
    let pods: BTreeSet<ObjectKey> =
        firsts.chain(others).chain(placed).take(MOST_PARTS).cloned().collect();
    let explain = |key| {
        let found = report::explanation_of(scheduler, summary.profiles(), key, None)?;
        Some((pod_id(key), report::explain(summary.profiles(), found)))
    };
    let explained: Vec<_> = pods.iter().filter_map(explain).collect();

    let links =
        Links::Saved { nodes: nodes.iter().map(|own| own.row.name.clone()).collect(), pods };
    let context = PageContext { summary, links: &links };
    let parts = html! {
        section #(Tab::Fleet.names().2) { (pages::fleet(context, &Filter::default(), 1)) }
        section #(Tab::Waiting.names().2) { (pages::waiting(context, 1)) }
        section #(Tab::Gangs.names().2) { (pages::gangs(context, 1)) }
        section #(Tab::Quotas.names().2) { (pages::quotas(context, 1)) }
        @for node in nodes { section #(node_id(&node.row.name)) { (pages::node(context, node, &[])) } }
        @for (id, pod) in &explained { section #(id) { (pages::pod(context, pod)) } }
    };
    frame::saved(context, &parts).0
}
