//! Lists of pods: those of a team, a gang, a namespace or a service.

use maud::{Markup, html};
use stowage_api::wording::{self, counted};
use stowage_core::model::{Amount, Name};
use stowage_core::snapshot::{AssignedPod, AssignmentState, PodView, WaitingPod};

use super::{PageContext, empty};
use crate::console::drawing;
use crate::console::list::{self, Column, ROWS, SearchText};
use crate::console::summary::FleetSummary;
use crate::report::{BEING_BOUND, by_name};

pub(super) const RUNNING: &str = "running";
pub(super) const WAITING: &str = "waiting";
const TERMINATING: &str = "shutting down";

#[derive(Clone, Copy)]
pub(super) enum Row<'a> {
    Waiting(&'a WaitingPod),
    Placed(&'a AssignedPod, &'a Name),
}

impl<'a> Row<'a> {
    pub fn pod(self) -> &'a PodView {
        match self {
            Self::Waiting(own) => &own.pod,
            Self::Placed(own, _) => &own.pod,
        }
    }

    pub fn state(self) -> &'static str {
        match self {
            Self::Placed(own, _) if own.state == AssignmentState::Terminating => TERMINATING,
            Self::Placed(own, _) if !own.is_being_bound => RUNNING,
            _ => WAITING,
        }
    }

    fn node(self) -> &'a str {
        match self {
            Self::Waiting(_) => "",
            Self::Placed(_, node) => node,
        }
    }
}

/// Those that wait, in the order in which they are tried, and then the others by node.
pub(super) fn all(summary: &FleetSummary) -> impl Iterator<Item = Row<'_>> {
    let placed = summary.nodes.iter().flat_map(|node| {
        let present = node.view.pods.iter().filter(|own| own.state != AssignmentState::Reserved);
        present.map(|own| Row::Placed(own, &node.row.name))
    });
    summary.snapshot.waiting.iter().map(Row::Waiting).chain(placed)
}

pub(super) fn is_found(pod: &PodView, text: SearchText<'_>) -> bool {
    text.is_in(pod.team())
        || [&pod.key]
            .into_iter()
            .chain(&pod.attributes().gang)
            .any(|key| text.is_in_key(&key.namespace, &key.name))
}

pub(in crate::console) fn pods(context: PageContext<'_>) -> Markup {
    let (namespace, service) = (context.address.get("namespace"), context.address.get("service"));
    let is_wanted = |pod: &PodView| {
        namespace.is_none_or(|own| *pod.key.namespace == *own)
            && service
                .is_none_or(|own| pod.replica().is_some_and(|replica| *replica.service == *own))
    };
    html! {
        h1 { "Pods" @if let Some(owner) = service.or(namespace) { span.faint { " of " } (owner) } }
        (list(context, is_wanted))
    }
}

/// The wanted pods, filtered, sorted and paged as the address says.
pub(super) fn list(context: PageContext<'_>, is_wanted: impl Fn(&PodView) -> bool) -> Markup {
    let columns: [Column<Row<'_>>; 5] = [
        Column::new("Pod", "", |a, b| {
            a.pod()
                .key
                .namespace
                .cmp(&b.pod().key.namespace)
                .then_with(|| by_name(&a.pod().key.name, &b.pod().key.name))
        }),
        Column::new("State", "", |a, b| b.state().cmp(a.state())),
        Column::new("Place or reason", "", |a, b| by_name(a.node(), b.node())),
        Column::new("Team", "optional", |a, b| a.pod().team().cmp(b.pod().team())),
        Column::new("Priority", "figure optional", |a, b| {
            b.pod().attributes().priority.cmp(&a.pod().attributes().priority)
        }),
    ];
    let (text, state) = (list::search_text(context), context.address.get("state"));
    let is_shown = |row: &Row<'_>| {
        is_wanted(row.pod())
            && state.is_none_or(|own| row.state() == own)
            && (is_found(row.pod(), text) || text.is_in(row.node()))
    };
    let mut rows = Vec::from_iter(all(context.summary).filter(is_shown));
    list::sort(context, &mut rows, &columns);
    let page = list::page(context, &rows, ROWS);
    html! {
        (list::heading(context, &counted(rows.len() as Amount, "pod"), &list::choices(context, ("State", "state"), [RUNNING, WAITING, TERMINATING])))
        @if rows.is_empty() {
            (empty("No pods", "There are none, or none passes the filter."))
        } @else {
            .pods.stacked { (list::table(context, &columns, html! { @for own in page.items { (row(context, *own)) } })) }
        }
        (page.pager)
    }
}

fn row(context @ PageContext { summary, links, .. }: PageContext<'_>, row: Row<'_>) -> Markup {
    let (pod, state) = (row.pod(), row.state());
    html! {
        tr data-key=(pod.uid) {
            th scope="row" { (links.pod(&pod.key)) .note { (wording::needs(summary.profiles(), pod.shape())) } }
            td { span.badge.good[state == RUNNING].warn[state != RUNNING] { (state) } }
            td.rest { @match row {
                Row::Waiting(WaitingPod { reason: Some(reason), .. }) => (wording::describe(summary.profiles(), reason)),
                Row::Waiting(_) => a.link href=[links.to_pod(&pod.key)] { "Work out why" },
                Row::Placed(own, node) => {
                    (links.node(node))
                    @if own.is_being_bound { ": " (BEING_BOUND) }
                    @if let Some(fault) = &own.card_fault { " " span.badge.bad { (wording::card_fault(fault)) } }
                    .note { (wording::listed(own.held().map(|grant| &grant.card))) }
                }
            } }
            td.optional { (drawing::team(context, pod.team())) }
            td.figure.optional { (pod.attributes().priority) }
        }
    }
}
