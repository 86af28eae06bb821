//! The quota tree.

use maud::{Markup, html};
use stowage_api::wording::quota_amount;

use super::{PageContext, ROWS, empty};
use crate::console::drawing::{self, percent};
use crate::report::{self, QuotaKind, QuotaResourceRow, QuotaRow, Usage};

/// Deeper quotas are not indented further.
const DEEPEST: usize = 6;

pub(in crate::console) fn quotas(context: PageContext<'_>, page: usize) -> Markup {
    let quotas = report::quotas(&context.summary.snapshot);
    let paginate = context.paginate(&quotas, ROWS, page);
    html! {
        .heading.top {
            h1 { "Quotas" }
            span.key {
                i.dot.own {} "used " i.dot.borrowed {} "borrowed " i.dot.wanted {} "wanted "
                i.dot.mark {} "guarantee"
            }
        }
        @if quotas.is_empty() {
            (empty("No quotas", "No ElasticQuota exists, and no ResourceQuota names card memory or cores."))
        } @else {
            (table(context, paginate.items))
        }
        (paginate.pager(|page| format!("/quotas?page={page}")))
    }
}

pub(super) fn table(PageContext { summary, .. }: PageContext<'_>, quotas: &[QuotaRow]) -> Markup {
    let name = |quota: &QuotaRow, rows: usize| {
        html! {
            th scope="rowgroup" rowspan=(rows.max(1)) {
                @for _ in 0..quota.depth.min(DEEPEST) { i.indent {} }
                (drawing::team(summary, &quota.name))
                @if quota.kind == QuotaKind::ResourceQuota { " " span.badge.plain { "ResourceQuota" } }
            }
        }
    };
    html! {
        .panel.flush { table.quotas {
            thead { tr {
                th { "Quota" } th { "Resource" } th {}
                @for heading in ["Used", "Wanted", "Min", "Max"] { th.figure { (heading) } }
            } }
            @for quota in quotas { tbody {
                @if let Some(problem) = quota.problem.as_ref().filter(|_| !quota.is_valid) {
                    tr { (name(quota, 1)) td colspan="6" { span.badge.bad { "not valid" } " " (problem) } }
                } @else if quota.resources.is_empty() {
                    tr { (name(quota, 1)) td.faint colspan="6" { "It names no resource." } }
                } @else {
                    @for (at, own) in quota.resources.iter().enumerate() { tr {
                        @if at == 0 { (name(quota, quota.resources.len())) }
                        td { (own.resource) }
                        td.wide { (bar(own, quota.kind)) }
                        @for value in [Some(own.used), Some(own.wanted), Some(own.min), own.max] {
                            @let text = value.map(|it| quota_amount(summary.profiles(), &own.resource, it));
                            td.figure { (text.as_deref().unwrap_or("-")) }
                        }
                    } }
                    @if let Some(problem) = &quota.problem {
                        tr { td {} td colspan="6" { span.badge { "check" } " " (problem) } }
                    }
                }
            } }
        } }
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
