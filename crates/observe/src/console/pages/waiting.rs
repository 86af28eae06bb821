//! The pods that wait, in the order in which they are tried.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use maud::{Markup, html};
use stowage_api::wording::{self, counted};
use stowage_core::model::Amount;
use stowage_core::snapshot::WaitingPod;

use super::{PageContext, ROWS, empty};
use crate::console::drawing;
use crate::console::links::few;
use crate::console::summary::FleetSummary;

const PODS_NAMED: usize = 3;

/// One or more pods of a team that have the same requests and wait for the same reason.
pub(in crate::console) struct WaitingGroup<'a> {
    pub pods: Vec<&'a WaitingPod>,
    message: Option<Arc<str>>,
}

pub(in crate::console) fn waiting_groups(summary: &FleetSummary) -> Vec<WaitingGroup<'_>> {
    let mut waiting: Vec<&WaitingPod> = summary.snapshot.waiting.iter().collect();
    waiting.sort_by_key(|waiting_pod| {
        (Reverse(waiting_pod.pod.attributes().priority), waiting_pod.arrival)
    });
    let (mut waiting_groups, mut positions, mut messages) =
        (Vec::new(), HashMap::new(), HashMap::new());
    for waiting_pod in waiting {
        // Identical pods share one shape and one reason in memory, so comparing addresses is
        // enough.
        let message = waiting_pod.reason.as_ref().map(|reason| {
            let describe = || Arc::<str>::from(wording::describe(summary.profiles(), reason));
            messages.entry(Arc::as_ptr(reason)).or_insert_with(describe).clone()
        });
        let (pod, attributes) = (&waiting_pod.pod, waiting_pod.pod.attributes());
        let shape = std::ptr::from_ref(pod.shape());
        let key = (shape, pod.team(), &attributes.gang, attributes.priority, message.clone());
        let at = *positions.entry(key).or_insert(waiting_groups.len());
        if at == waiting_groups.len() {
            waiting_groups.push(WaitingGroup { pods: Vec::new(), message });
        }
        waiting_groups[at].pods.push(waiting_pod);
    }
    waiting_groups
}

pub(in crate::console) fn waiting(context: PageContext<'_>, page: usize) -> Markup {
    let PageContext { summary, links } = context;
    let waiting_groups = waiting_groups(summary);
    let paginate = context.paginate(&waiting_groups, ROWS, page);
    html! {
        .heading.top { h1 { "Waiting" } span.key { "By priority, then by arrival." } }
        @if waiting_groups.is_empty() { (empty("Nothing waits", "Every pod of this scheduler has a node.")) }
        @for WaitingGroup { pods, message } in paginate.items {
            @let pod = &pods[0].pod;
            .panel.line {
                .row {
                    (few(pods.iter().map(|waiting_pod| links.pod(&waiting_pod.pod.key)), PODS_NAMED))
                    @if let Some(address) = links.to_pod(&pod.key) { a.button href=(address) { "Explain" } }
                }
                .tags {
                    (drawing::team(summary, pod.team()))
                    span { (counted(pods.len() as Amount, "pod")) }
                    @if let Some(gang) = &pod.attributes().gang { span { "gang " (gang.name) } }
                    @if pod.attributes().priority != 0 { span { "priority " (pod.attributes().priority) } }
                    span { (wording::needs(summary.profiles(), pod.shape())) }
                }
                p.reason { (message.as_deref().unwrap_or("This replica has not tried it yet.")) }
            }
        }
        (paginate.pager(|page| format!("/waiting?page={page}")))
    }
}
