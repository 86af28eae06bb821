//! Services, with the card, node or zone whose loss would end each.

use maud::{Markup, html};
use stowage_api::wording::counted;
use stowage_core::model::{Amount, ObjectKey};

use super::{PageContext, empty};
use crate::console::address::Address;
use crate::console::links::named;
use crate::console::list::{self, Column, ROWS};
use crate::report::{self, ServiceRow};

const COLUMNS: [Column<ServiceRow>; 8] = [
    Column::new("Service", "", |a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name))),
    Column::new("Ended by the loss of", "", |a, b| b.risk().cmp(&a.risk())),
    Column::new("Replicas", "figure", |a, b| b.replicas.cmp(&a.replicas)),
    Column::new("Waiting", "figure", |a, b| b.waiting.cmp(&a.waiting)),
    Column::new("On failed cards", "figure", |a, b| b.on_failed_cards.cmp(&a.on_failed_cards)),
    Column::new("Cards", "figure", |a, b| b.cards.len().cmp(&a.cards.len())),
    Column::new("Nodes", "figure", |a, b| b.nodes.len().cmp(&a.nodes.len())),
    Column::new("Zones", "figure", |a, b| b.zones.len().cmp(&a.zones.len())),
];

pub(in crate::console) fn services(context: PageContext<'_>) -> Markup {
    let mut services = report::services(&context.summary.snapshot);
    services.retain(|own| list::search_text(context).is_in_key(&own.namespace, &own.name));
    list::sort(context, &mut services, &COLUMNS);
    let page = list::page(context, &services, ROWS);
    html! {
        .heading { h1 { "Services" } span.key { "Those that are most at risk come first." } }
        (list::heading(context, &counted(services.len() as Amount, "service"), &Markup::default()))
        @if services.is_empty() {
            (empty("No services", "No Deployment, StatefulSet or LeaderWorkerSet has devices, or none passes the filter."))
        } @else {
            .stacked { (list::table(context, &COLUMNS, html! { @for row in page.items { (service(context, row)) } })) }
        }
        (page.pager)
    }
}

fn service(context: PageContext<'_>, row: &ServiceRow) -> Markup {
    let (risk, id) = (row.risk(), format!("{}/{}/{}", row.namespace, row.kind, row.name));
    html! {
        tr data-key=(id) {
            th scope="row" { (named(&ObjectKey::new(&*row.namespace, &*row.name), context.links.to(Address::of("/pods").with("service", &*id)))) }
            td.whole { @if risk.is_empty() { "-" } @else { span.badge.bad[row.replicas == 0].warn[row.replicas > 0] { (risk) } } }
            @for (column, count) in COLUMNS[2..].iter().zip(row.counts()) { td.figure data-label=(column.title) { (count) } }
        }
    }
}
