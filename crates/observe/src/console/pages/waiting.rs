//! The pods that wait, in the order in which they are tried.

use std::collections::HashMap;
use std::sync::Arc;

use maud::{Markup, html};
use stowage_api::wording::{self, counted};
use stowage_core::model::Amount;
use stowage_core::snapshot::{PodView, WaitingPod};

use super::pods::{self, Row, WAITING};
use super::{PageContext, empty};
use crate::console::drawing;
use crate::console::links::{few, of_object, of_team};
use crate::console::list::{self, Column, ROWS};
use crate::console::summary::FleetSummary;
use crate::report::BEING_BOUND;

const PODS_NAMED: usize = 3;

/// One or more pods of a team that have the same requests and wait for the same reason.
pub(in crate::console) struct WaitingGroup<'a> {
    pub pods: Vec<&'a PodView>,
    /// How many pods are tried before its first.
    ahead: Option<usize>,
    message: Option<Arc<str>>,
}

/// How many pods are not bound, whether or not they have a place.
pub(in crate::console) fn count(summary: &FleetSummary) -> usize {
    summary.snapshot.waiting.len() + summary.being_bound
}

pub(in crate::console) fn waiting_groups(summary: &FleetSummary) -> Vec<WaitingGroup<'_>> {
    let (mut groups, mut positions, mut messages) = (Vec::new(), HashMap::new(), HashMap::new());
    let being_bound = pods::all(summary)
        .filter(|row| matches!(row, Row::Placed(own, _) if own.is_being_bound))
        .take(summary.being_bound);
    for row in being_bound.chain(summary.snapshot.waiting.iter().map(Row::Waiting)) {
        let (ahead, message) = match row {
            Row::Placed(_, node) => {
                (None, Some(format!("placed on {node}, and {BEING_BOUND}").into()))
            }
            // Identical pods share one shape and one reason in memory, so comparing addresses is enough.
            Row::Waiting(WaitingPod { ahead, reason, .. }) => (
                *ahead,
                reason.as_ref().map(|reason| {
                    let describe =
                        || Arc::<str>::from(wording::describe(summary.profiles(), reason));
                    messages.entry(Arc::as_ptr(reason)).or_insert_with(describe).clone()
                }),
            ),
        };
        let (pod, attributes) = (row.pod(), row.pod().attributes());
        let key = (
            std::ptr::from_ref(pod.shape()),
            pod.team(),
            &attributes.gang,
            attributes.priority,
            message.clone(),
        );
        let at = *positions.entry(key).or_insert(groups.len());
        if at == groups.len() {
            groups.push(WaitingGroup { pods: Vec::new(), ahead, message });
        }
        groups[at].pods.push(pod);
    }
    groups
}

pub(in crate::console) fn waiting(context: PageContext<'_>) -> Markup {
    let orders: [Column<WaitingGroup<'_>>; 3] = [
        Column::new("Team", "", |a, b| a.pods[0].team().cmp(b.pods[0].team())),
        Column::new("Most pods", "", |a, b| b.pods.len().cmp(&a.pods.len())),
        Column::new("Reason", "", |a, b| a.message.cmp(&b.message)),
    ];
    let (mut groups, text) = (waiting_groups(context.summary), list::search_text(context));
    groups.retain_mut(|group| {
        group.pods.retain(|pod| pods::is_found(pod, text));
        !group.pods.is_empty()
    });
    list::sort(context, &mut groups, &orders);
    let page = list::page(context, &groups, ROWS);
    let pods = groups.iter().map(|group| group.pods.len() as Amount).sum::<Amount>();
    html! {
        .heading { h1 { "Waiting" } span.key { "In the order in which they are tried, unless you choose another." } }
        (list::heading(context, &counted(pods, "pod"), &list::orders(context, &orders)))
        @if count(context.summary) == 0 { (empty("Nothing waits", "Every pod of this scheduler is bound to a node.")) }
        @for group in page.items { (panel(context, group)) }
        (page.pager)
    }
}

fn panel(
    context @ PageContext { summary, links, .. }: PageContext<'_>,
    WaitingGroup { pods, ahead, message }: &WaitingGroup<'_>,
) -> Markup {
    let (pod, attributes) = (pods[0], pods[0].attributes());
    let all = attributes
        .gang
        .as_ref()
        .map_or_else(|| of_team(pod.team()), |gang| of_object("/gang", gang));
    html! {
        .panel.line data-key=(pod.uid) {
            .row {
                (few(pods.iter().map(|own| links.pod(&own.key)), PODS_NAMED, links.to_results(all.with("state", WAITING))))
                @if let Some(address) = links.to_pod(&pod.key) { a.button href=(address) { "Explain" } }
            }
            .tags {
                (drawing::team(context, pod.team()))
                span { (counted(pods.len() as Amount, "pod")) }
                @if let Some(ahead) = ahead.filter(|ahead| *ahead > 0) { span { (counted(ahead as Amount, "pod")) " ahead" } }
                @if let Some(gang) = &attributes.gang { span { "gang " (links.gang(gang)) } }
                @if attributes.priority != 0 { span { "priority " (attributes.priority) } }
                span { (wording::needs(summary.profiles(), pod.shape())) }
            }
            p.reason { (message.as_deref().unwrap_or("This replica has not tried it. Explain works out why it waits.")) }
        }
    }
}
