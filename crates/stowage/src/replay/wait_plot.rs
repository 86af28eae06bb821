//! Draws the waits of each size of job, with one bar for each order of the queue.

use std::error::Error;

use plotters::prelude::*;
use stowage_sim::jobs::{Report, Waits};

use super::plot::COLOURS;
use crate::failure::Failure;
use crate::output_file::OutputFormat;

const SIZE: (u32, u32) = (1000, 420);
const X_AXIS_LABEL: &str = "GPUs in a job";
/// The part of each size's width that its bars take.
const BARS_WIDTH: f64 = 0.8;

type Panel = (&'static str, fn(&Waits) -> f64);

const PANELS: [Panel; 2] = [
    ("Mean wait, hours", |own| own.mean_wait_hours),
    ("99th percentile, hours", |own| own.p99_wait_hours),
];

pub const FORMAT: OutputFormat = OutputFormat { signature: X_AXIS_LABEL, ..super::plot::FORMAT };

pub fn draw(reports: &[Report]) -> Result<String, Failure> {
    let mut svg = String::new();
    draw_into(&mut svg, reports)
        .map_err(|error| Failure::Other(format!("cannot draw the plot: {error}")))?;
    Ok(svg)
}

fn draw_into(svg: &mut String, reports: &[Report]) -> Result<(), Box<dyn Error>> {
    let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
    area.fill(&WHITE)?;
    let sizes = reports.first().into_iter().flat_map(|own| &own.by_size).map(|own| &*own.name);
    let names = Vec::from_iter(["all"].into_iter().chain(sizes));
    let (font, width) = (("sans-serif", 17), BARS_WIDTH / reports.len().max(1) as f64);
    for (panel, (title, figure)) in area.split_evenly((1, 2)).iter().zip(PANELS) {
        let bars = |own: &Report| {
            Vec::from_iter(
                [&own.waits]
                    .into_iter()
                    .chain(own.by_size.iter().map(|own| &own.waits))
                    .map(figure),
            )
        };
        let highest = reports.iter().flat_map(bars).fold(0.1, f64::max);
        let mut chart = ChartBuilder::on(panel)
            .margin(20)
            .x_label_area_size(45)
            .y_label_area_size(60)
            .build_cartesian_2d(-0.5..names.len() as f64 - 0.5, 0.0..highest * 1.1)?;
        let name = |at: &f64| {
            names
                .get(*at as usize)
                .filter(|_| at.fract() == 0.0)
                .map(|own| (*own).to_owned())
                .unwrap_or_default()
        };
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.1))
            .label_style(font)
            .x_labels(names.len() + 1)
            .x_label_formatter(&name)
            .x_desc(X_AXIS_LABEL)
            .y_desc(title)
            .draw()?;
        for (position, (report, colour)) in reports.iter().zip(COLOURS.iter().cycle()).enumerate() {
            let bar = |(size, hours): (usize, f64)| {
                let left = size as f64 - BARS_WIDTH / 2.0 + position as f64 * width;
                Rectangle::new([(left, 0.0), (left + width, hours)], colour.filled())
            };
            chart
                .draw_series(bars(report).into_iter().enumerate().map(bar))?
                .label(report.order)
                .legend(|(x, y)| Rectangle::new([(x, y - 6), (x + 12, y + 6)], colour.filled()));
        }
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::UpperLeft)
            .label_font(font)
            .background_style(WHITE.mix(0.8))
            .draw()?;
    }
    Ok(area.present()?)
}
