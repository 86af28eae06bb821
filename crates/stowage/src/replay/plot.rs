//! Draws each policy's unallocated GPUs against the demand that has arrived.

use std::error::Error;

use plotters::prelude::*;
use stowage_sim::replay::{Protocol, Summary};

use crate::failure::Failure;
use crate::output_file::OutputFormat;

const SIZE: (u32, u32) = (760, 440);
/// The plot starts here, because until then nearly every pod fits under any policy.
const FIRST_PERCENT: usize = 75;
/// Okabe and Ito's palette, which colour-blind readers can tell apart.
pub const COLOURS: [RGBColor; 5] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(204, 121, 167),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
];

const X_AXIS_LABEL: &str = "Demand arrived, of GPU capacity";

pub const FORMAT: OutputFormat = OutputFormat {
    flag: "--plot",
    noun: "plot",
    extensions: &["svg"],
    prefix: "<svg",
    signature: X_AXIS_LABEL,
};

pub fn draw(summaries: &[Summary], protocol: Protocol) -> Result<String, Failure> {
    let mut svg = String::new();
    let drawn = draw_into(&mut svg, summaries, protocol.last_percent() as f64);
    drawn.map_err(|error| Failure::Other(format!("cannot draw the plot: {error}")))?;
    Ok(svg)
}

fn unallocated(summary: &Summary) -> impl Iterator<Item = (f64, f64)> {
    let points = summary.curve.iter().enumerate().skip(FIRST_PERCENT);
    points.map(|(arrived, allocated)| (arrived as f64, 100.0 - allocated))
}

fn draw_into(svg: &mut String, summaries: &[Summary], last: f64) -> Result<(), Box<dyn Error>> {
    let highest = summaries.iter().flat_map(unallocated).fold(1.0, |most, point| point.1.max(most));
    let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(20)
        .x_label_area_size(45)
        .y_label_area_size(55)
        .build_cartesian_2d(FIRST_PERCENT as f64..last, 0.0..highest.ceil())?;
    let (font, percent) = (("sans-serif", 17), |value: &f64| format!("{value:.0}%"));
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .label_style(font)
        .x_label_formatter(&percent)
        .y_label_formatter(&percent)
        .x_desc(X_AXIS_LABEL)
        .y_desc("GPUs unallocated (lower is better)")
        .draw()?;
    for (summary, colour) in summaries.iter().zip(COLOURS.iter().cycle()) {
        let style = colour.stroke_width(2);
        chart
            .draw_series(LineSeries::new(unallocated(summary), style))?
            .label(summary.policy.name())
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperRight).label_font(font).background_style(WHITE);
    legend.draw()?;
    Ok(area.present()?)
}
