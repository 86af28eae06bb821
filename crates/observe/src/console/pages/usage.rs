//! GPU-hours by team and model, and the pods that leave their cards idle.

use maud::{Markup, html};
use stowage_core::model::ObjectKey;

use super::{PageContext, ROWS, empty};
use crate::console::drawing;
use crate::report::UsageReport;

const PERIODS: [(u16, &str); 4] = [(1, "Today"), (7, "7 days"), (30, "30 days"), (90, "90 days")];

pub(in crate::console) fn usage(
    context: PageContext<'_>,
    report: &UsageReport,
    days: u16,
    page: usize,
) -> Markup {
    let rows = context.paginate(&report.usage, ROWS, page);
    let hours = |hours: f64| format!("{hours:.1}");
    html! {
        .heading.top {
            h1 { "Usage" }
            nav.periods aria-label="Period" {
                @for (length, name) in PERIODS {
                    a href={ "/usage?days=" (length) } aria-current=[(length == days).then_some("true")] { (name) }
                }
                a href={ "/usage.csv?days=" (days) } download="usage.csv" { "CSV" }
            }
        }
        p.faint { (report.describe_period()) ". A slice counts for its fraction of the card." }
        @if report.usage.is_empty() {
            (empty("No GPU time", "No pod has held a card in this period."))
        } @else {
            .panel.flush { table {
                thead { tr {
                    th { "Team" } th { "Model" }
                    @for heading in ["GPU-hours held", "Measured", "Busy", "Busy of measured", "GPUs now"] { th.figure { (heading) } }
                } }
                tbody { @for row in rows.items { tr {
                    th scope="row" { (drawing::team(context.summary, &row.team)) }
                    td { (row.model) }
                    td.figure { (hours(row.gpu_hours)) }
                    td.figure { (row.busy_gpu_hours.map_or("-".to_owned(), |_| hours(row.measured_gpu_hours))) }
                    td.figure { (row.busy_gpu_hours.map_or("-".to_owned(), hours)) }
                    td.figure { (row.busy_percent().as_deref().unwrap_or("-")) }
                    td.figure { (row.gpus_now) }
                } } }
            } }
        }
        (rows.pager(|page| format!("/usage?days={days}&page={page}")))
        @if !report.idle_pods.is_empty() {
            .heading { h2 { "Pods that leave their cards idle" } }
            .panel.flush { table {
                thead { tr { th { "Pod" } th { "Team" } th.figure { "GPUs" } th { "Idle since" } } }
                tbody { @for pod in &report.idle_pods { tr {
                    @let key = ObjectKey::new(pod.namespace.clone(), pod.name.clone());
                    td { (context.links.pod(&key)) }
                    td { (drawing::team(context.summary, &pod.team)) }
                    td.figure { (pod.gpus) }
                    td { (pod.idle_since) }
                } } }
            } }
        }
    }
}
