//! Gangs, with their members and what holds them up.

use maud::{Markup, html};
use stowage_api::wording::counted;
use stowage_core::model::{Amount, ObjectKey};

use super::pods::{self, RUNNING, WAITING};
use super::{PageContext, Refusal, empty};
use crate::console::drawing::percent;
use crate::console::links::of_object;
use crate::console::list::{self, Column, ROWS};
use crate::report::{self, GangRow, GangState};

/// Up to this many members are drawn one by one.
const MOST_MEMBER_DOTS: u32 = 32;
const ORDERS: [Column<GangRow>; 3] = [
    Column::new("Name", "", |a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name))),
    Column::new("Largest", "", |a, b| size(b).cmp(&size(a))),
    Column::new("Most waiting", "", |a, b| b.waiting.cmp(&a.waiting)),
];

fn size(gang: &GangRow) -> u32 {
    gang.succeeded + gang.running + gang.binding + gang.waiting + gang.terminating
}

pub(in crate::console) fn gangs(context: PageContext<'_>) -> Markup {
    let mut gangs = report::gangs(&context.summary.snapshot, context.summary.profiles());
    let mut states = Vec::from_iter(gangs.iter().map(|gang| gang.state.name()));
    states.dedup();
    let (text, state) = (list::search_text(context), context.address.get("state"));
    gangs.retain(|gang| {
        text.is_in_key(&gang.namespace, &gang.name)
            && state.is_none_or(|own| gang.state.name() == own)
    });
    list::sort(context, &mut gangs, &ORDERS);
    let page = list::page(context, &gangs, ROWS);
    let controls = html! { (list::choices(context, ("State", "state"), states)) (list::orders(context, &ORDERS)) };
    html! {
        .heading { h1 { "Gangs" } span.key { "A gang starts together, or holds nothing." } }
        (list::heading(context, &counted(gangs.len() as Amount, "gang"), &controls))
        @if gangs.is_empty() { (empty("No gangs", "No PodGroup exists and no pod names one, or none passes the filter.")) }
        @for row in page.items { (panel(context, row)) }
        (page.pager)
    }
}

/// `why` stands in for the reason on a replica that has not tried the gang.
pub(in crate::console) fn gang(
    context: PageContext<'_>,
    key: &ObjectKey,
    why: Option<String>,
) -> Result<Markup, Refusal> {
    let view = context.summary.snapshot.gangs.iter().find(|gang| gang.key == *key);
    let view = view.ok_or_else(|| {
        Refusal::unknown("gang", key, "Its PodGroup and its pods may have been deleted.")
    })?;
    let mut row = report::gang(view, context.summary.profiles());
    row.message = row.message.or(why);
    Ok(html! {
        h1 { span.faint { "Gang " (key.namespace) "/" } (key.name) }
        (panel(context, &row))
        (pods::list(context, |pod| pod.attributes().gang.as_ref() == Some(key)))
    })
}

pub(super) fn panel(PageContext { links, .. }: PageContext<'_>, gang: &GangRow) -> Markup {
    let mood = match gang.state {
        GangState::Degraded => "bad",
        GangState::Waiting | GangState::Binding | GangState::Terminating => "warn",
        GangState::Running => "good",
        GangState::Finished | GangState::Empty => "plain",
    };
    let key = ObjectKey::new(gang.namespace.clone(), gang.name.clone());
    let page = of_object("/gang", &key);
    html! {
        .panel.line data-key=(key) {
            .row { span { (links.gang(&key)) " " span class={ "badge " (mood) } { (gang.state.name()) } } (members(gang)) }
            .tags {
                @for (state, count) in [(RUNNING, gang.running), (WAITING, gang.waiting + gang.binding)] {
                    a.link href=[links.to_results(page.with("state", state)).filter(|_| count > 0)] { (count) " " (state) }
                }
                @if gang.terminating > 0 { span { (gang.terminating) " shutting down" } }
                @if gang.succeeded > 0 { span { (gang.succeeded) " succeeded" } }
                @if let Some(minimum) = gang.minimum { span { "minimum " (minimum) } }
            }
            @for level in &gang.levels { .tags { span { (level.text) } } }
            @if let Some(message) = &gang.message {
                p.reason { (message) }
            } @else if gang.waiting > 0 {
                p.reason { "This replica has not tried it. " a.link href=[links.to(page)] { "Work out why it waits" } }
            }
        }
    }
}

fn members(gang: &GangRow) -> Markup {
    let present = size(gang);
    let all = present.max(gang.minimum.unwrap_or(0));
    let sorts = [
        ("done", gang.succeeded),
        ("good", gang.running),
        ("warn", gang.waiting + gang.binding),
        ("bad", gang.terminating),
        ("none", all - present),
    ];
    let (step, pitch) = if all <= MOST_MEMBER_DOTS { (1, MOST_MEMBER_DOTS) } else { (all, all) };
    let mut start = pitch - all;
    let mut runs = Vec::new();
    for (class, count) in sorts {
        for offset in (0..count).step_by(step as usize) {
            runs.push((class, start + offset, step.min(count)));
        }
        start += count;
    }
    let part = |members: u32| percent(f64::from(members) / f64::from(pitch));
    html! {
        svg.members aria-hidden="true" {
            @for (class, start, size) in runs {
                rect class={ "slice " (class) } x=(part(start)) width=(part(size)) height="100%" {}
            }
        }
    }
}
