//! The quota tree.

use maud::{Markup, html};
use stowage_api::wording::{QuotaUnit, counted};
use stowage_core::model::Amount;

use super::pods::{RUNNING, WAITING};
use super::{PageContext, empty};
use crate::console::address::Address;
use crate::console::drawing::{self, percent};
use crate::console::links::of_team;
use crate::console::list::{self, Column, ROWS};
use crate::report::{self, QuotaKind, QuotaResourceRow, QuotaRow, Usage};

/// Deeper quotas are not indented further.
const DEEPEST: usize = 6;
const ORDERS: [Column<QuotaRow>; 3] = [
    Column::new("Name", "", |a, b| a.name.cmp(&b.name)),
    Column::new("Borrowing", "", |a, b| {
        greatest(b, borrowed_part).total_cmp(&greatest(a, borrowed_part))
    }),
    Column::new("Waiting", "", |a, b| {
        greatest(b, waiting_part).total_cmp(&greatest(a, waiting_part))
    }),
];

fn borrowed_part(row: &QuotaResourceRow) -> Usage {
    Usage::of(row.borrowed(), row.used)
}

fn waiting_part(row: &QuotaResourceRow) -> Usage {
    Usage::of(row.wanted - row.used, row.wanted)
}

fn greatest(quota: &QuotaRow, part: fn(&QuotaResourceRow) -> Usage) -> f64 {
    quota.resources.iter().map(|own| part(own).fraction()).fold(0.0, f64::max)
}

pub(in crate::console) fn quotas(context: PageContext<'_>) -> Markup {
    let (mut quotas, text) =
        (report::quotas(&context.summary.snapshot), list::search_text(context));
    // Indentation shows the tree only while the list is whole and in its order.
    if !text.0.is_empty() || context.address.get("sort").is_some() {
        quotas.iter_mut().for_each(|quota| quota.depth = 0);
    }
    quotas.retain(|quota| text.is_in(&quota.name));
    list::sort(context, &mut quotas, &ORDERS);
    let page = list::page(context, &quotas, ROWS);
    html! {
        .heading {
            h1 { "Quotas" }
            span.key { i.dot.own {} "used " i.dot.borrowed {} "borrowed " i.dot.wanted {} "wanted " i.dot.mark {} "guarantee" }
        }
        (list::heading(context, &counted(quotas.len() as Amount, "quota"), &list::orders(context, &ORDERS)))
        @if quotas.is_empty() {
            (empty("No quotas", "No ElasticQuota exists and no ResourceQuota names card memory or cores, or none passes the filter."))
        } @else {
            (table(context, page.items))
        }
        (page.pager)
    }
}

pub(super) fn table(context: PageContext<'_>, quotas: &[QuotaRow]) -> Markup {
    html! {
        .panel.flush { table.quotas.stacked {
            thead { tr { th { "Quota and resource" } th {} @for heading in FIGURES { th.figure { (heading) } } } }
            @for quota in quotas { (rows(context, quota)) }
        } }
    }
}

const FIGURES: [&str; 5] = ["Used", "Borrowed", "Wanted", "Min", "Max"];

fn rows(context @ PageContext { summary, links, .. }: PageContext<'_>, quota: &QuotaRow) -> Markup {
    let is_elastic = quota.kind == QuotaKind::ElasticQuota;
    let pods = if is_elastic {
        of_team(&quota.name)
    } else {
        Address::of("/pods").with("namespace", quota.name.split('/').next())
    };
    let indent = html! { @for _ in 0..quota.depth.min(DEEPEST) { i.indent {} } };
    html! {
        tbody data-key=(quota.name) {
            tr { th scope="rowgroup" colspan="7" {
                (indent)
                @if is_elastic { (drawing::team(context, &quota.name)) } @else {
                    a.name href=[links.to(pods.clone())] { (quota.name) } " " span.badge.plain { "ResourceQuota" }
                }
                @if let Some(problem) = &quota.problem {
                    " " @if quota.is_valid { span.badge.warn { "check" } } @else { span.badge.bad { "not valid" } } " " span.faint { (problem) }
                } @else if quota.resources.is_empty() { " " span.faint { "It names no resource." } }
            } }
            @for own in quota.resources.iter().filter(|_| quota.is_valid) {
                @let unit = QuotaUnit::of(summary.profiles(), &own.resource);
                @let (running, waiting) = (Some(RUNNING), (own.wanted > own.used).then_some(WAITING));
                @let figures = [(Some(own.used), running), (is_elastic.then(|| own.borrowed()), running), (Some(own.wanted), waiting), (is_elastic.then_some(own.min), None), (own.max, None)];
                tr.continued {
                    td.resource.whole { (indent) (own.resource) " " span.faint { (unit.name) } }
                    td.wide.whole { (bar(own, quota.kind)) }
                    @for (title, (value, state)) in FIGURES.into_iter().zip(figures) {
                        @let link = state.filter(|_| value > Some(0)).and_then(|state| links.to_results(pods.with("state", state)));
                        td.figure data-label=(title) { a.link href=[link] { (value.map_or("-".to_owned(), |own| unit.figure(own))) } }
                    }
                }
            }
        }
    }
}

/// The full width of the bar stands for the quota's `max`.
fn bar(
    &QuotaResourceRow { used, wanted, min, max, .. }: &QuotaResourceRow,
    kind: QuotaKind,
) -> Markup {
    let total = max.unwrap_or(wanted).max(min).max(used);
    let width = |used| percent(Usage { used, total }.fraction());
    let own = if kind == QuotaKind::ElasticQuota { used.min(min) } else { used };
    html! {
        svg.allowance aria-hidden="true" {
            @for (class, amount) in [("bay", total), ("wanted", wanted), ("borrowed", used), ("own", own)] {
                rect class=(class) y="3" width=(width(amount)) height="10" {}
            }
            @if min > 0 { line.mark x1=(width(min)) x2=(width(min)) y1="0" y2="16" {} }
        }
    }
}
