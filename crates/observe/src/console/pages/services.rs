//! Services, with the card, node or zone whose loss would end each.

use maud::{Markup, html};

use super::{PageContext, ROWS, empty};
use crate::report::{self, ServiceRow};

pub(in crate::console) fn services(context: PageContext<'_>, page: usize) -> Markup {
    let services = report::services(&context.summary.snapshot);
    let rows = context.paginate(&services, ROWS, page);
    html! {
        .heading.top { h1 { "Services" } span.key { "Those that are most at risk come first." } }
        @if services.is_empty() {
            (empty("No services", "No Deployment, StatefulSet or LeaderWorkerSet has devices."))
        } @else {
            .panel.flush {
                table {
                    thead { tr {
                        th { "Service" }
                        th { "Ended by the loss of" }
                        @for heading in ["Replicas", "Waiting", "On failed cards", "Cards", "Nodes", "Zones"] {
                            th.figure { (heading) }
                        }
                    } }
                    tbody { @for row in rows.items { (service(row)) } }
                }
            }
        }
        (rows.pager(|page| format!("/services?page={page}")))
    }
}

fn service(row: &ServiceRow) -> Markup {
    let risk = row.risk();
    html! {
        tr {
            th scope="row" { span.faint { (row.namespace) "/" } (row.name) }
            td { @if risk.is_empty() { "-" } @else { span.badge.bad[row.replicas == 0].warn[row.replicas > 0] { (risk) } } }
            @for count in row.counts() { td.figure { (count) } }
        }
    }
}
