//! GPU-hours by team and model, and the pods that leave their cards idle.

use maud::{Markup, html};
use stowage_core::model::ObjectKey;

use super::{PageContext, empty};
use crate::console::drawing;
use crate::console::list::{self, Column, ROWS};
use crate::report::{UsageReport, UsageRow};

const PERIODS: [(u16, &str); 4] = [(1, "Today"), (7, "7 days"), (30, "30 days"), (90, "90 days")];
const COLUMNS: [Column<UsageRow>; 7] = [
    Column::new("Team", "", |a, b| a.team.cmp(&b.team)),
    Column::new("Model", "", |a, b| a.model.cmp(&b.model)),
    Column::new("GPU-hours held", "figure", |a, b| b.gpu_hours.total_cmp(&a.gpu_hours)),
    Column::new("Measured", "figure", |a, b| b.measured_gpu_hours.total_cmp(&a.measured_gpu_hours)),
    Column::new("Busy", "figure", |a, b| busy(b).total_cmp(&busy(a))),
    Column::new("Busy of measured", "figure", |a, b| {
        (busy(b) / b.measured_gpu_hours).total_cmp(&(busy(a) / a.measured_gpu_hours))
    }),
    Column::new("GPUs now", "figure", |a, b| b.gpus_now.total_cmp(&a.gpus_now)),
];

/// What was not measured sorts last.
fn busy(row: &UsageRow) -> f64 {
    row.busy_gpu_hours.unwrap_or(-1.0)
}

fn row(context: PageContext<'_>, row: &UsageRow) -> Markup {
    let hours = |hours: f64| format!("{hours:.1}");
    let figures = [
        Some(hours(row.gpu_hours)),
        row.busy_gpu_hours.map(|_| hours(row.measured_gpu_hours)),
        row.busy_gpu_hours.map(hours),
        row.busy_percent(),
        Some(row.gpus_now.to_string()),
    ];
    html! {
        tr data-key={ (row.team) " " (row.model) } {
            th scope="row" { (drawing::team(context, &row.team)) }
            td.whole { (row.model) }
            @for (column, text) in COLUMNS[2..].iter().zip(figures) { td.figure data-label=(column.title) { (text.as_deref().unwrap_or("-")) } }
        }
    }
}

pub(in crate::console) fn usage(
    context: PageContext<'_>,
    mut report: UsageReport,
    days: u16,
) -> Markup {
    let text = list::search_text(context);
    report.usage.retain(|row| text.is_in(&row.team) || text.is_in(&row.model));
    list::sort(context, &mut report.usage, &COLUMNS);
    let page = list::page(context, &report.usage, ROWS);
    let periods = html! {
        nav.chips.periods aria-label="Period" {
            @for (length, name) in PERIODS {
                a.chip.outlined href=(context.address.with("days", &*length.to_string())) aria-current=[(length == days).then_some("true")] { (name) }
            }
            a.chip.link href={ "/usage.csv?days=" (days) } download="usage.csv" { "CSV" }
        }
    };
    html! {
        h1 { "Usage" }
        p.faint { (report.describe_period()) ". A slice counts for its fraction of the card." }
        (list::heading(context, "By team and model", &periods))
        @if report.usage.is_empty() {
            (empty("No GPU time", "No pod has held a card in this period, or no row passes the filter."))
        } @else {
            .stacked { (list::table(context, &COLUMNS, html! { @for own in page.items { (row(context, own)) } })) }
        }
        (page.pager)
        @if !report.idle_pods.is_empty() {
            .heading { h2 { "Pods that leave their cards idle" } }
            .panel.flush { table {
                thead { tr { th { "Pod" } th { "Team" } th.figure { "GPUs" } th { "Idle since" } } }
                tbody { @for pod in &report.idle_pods { tr {
                    @let key = ObjectKey::new(pod.namespace.clone(), pod.name.clone());
                    td { (context.links.pod(&key)) }
                    td { (drawing::team(context, &pod.team)) }
                    td.figure { (pod.gpus) }
                    td { (pod.idle_since) }
                } } }
            } }
        }
    }
}
