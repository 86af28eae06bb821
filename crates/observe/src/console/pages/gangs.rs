//! Gangs, with how many of their members run.

use maud::{Markup, html};

use super::{PageContext, ROWS, empty};
use crate::console::drawing::percent;
use crate::report::{self, GangRow, GangState};

/// Up to this many members are drawn one by one.
const MOST_MEMBER_DOTS: u32 = 32;

pub(in crate::console) fn gangs(context: PageContext<'_>, page: usize) -> Markup {
    let gangs = report::gangs(&context.summary.snapshot, context.summary.profiles());
    let paginate = context.paginate(&gangs, ROWS, page);
    html! {
        .heading.top { h1 { "Gangs" } span.key { "A gang starts together, or holds nothing." } }
        @if gangs.is_empty() { (empty("No gangs", "No PodGroup exists, and no pod names one.")) }
        @for row in paginate.items { (gang(context, row)) }
        (paginate.pager(|page| format!("/gangs?page={page}")))
    }
}

pub(super) fn gang(PageContext { links, .. }: PageContext<'_>, gang: &GangRow) -> Markup {
    let mood = match gang.state {
        GangState::Degraded => "bad",
        GangState::Waiting => "warn",
        GangState::Running => "good",
        GangState::Finished | GangState::Empty => "plain",
    };
    let key = format!("{}/{}", gang.namespace, gang.name);
    let search = crate::console::links::address("/search", [("q", &*key)]);
    html! {
        .panel.line {
            .row {
                span {
                    a.name href=[links.is_served().then_some(search)] {
                        span.faint { (gang.namespace) "/" } (gang.name)
                    }
                    " " span class={ "badge " (mood) } { (gang.state.name()) }
                }
                (members(gang))
            }
            .tags {
                span { (gang.running) " running" }
                span { (gang.waiting) " waiting" }
                @if gang.succeeded > 0 { span { (gang.succeeded) " succeeded" } }
                @if let Some(minimum) = gang.minimum { span { "minimum " (minimum) } }
            }
            @for level in &gang.levels { .tags { span { (level.text) } } }
            @if let Some(message) = &gang.message { p.reason { (message) } }
        }
    }
}

fn members(gang: &GangRow) -> Markup {
    let present = gang.succeeded + gang.running + gang.waiting;
    let all = present.max(gang.minimum.unwrap_or(0));
    let sorts = [
        ("done", gang.succeeded),
        ("good", gang.running),
        ("warn", gang.waiting),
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
