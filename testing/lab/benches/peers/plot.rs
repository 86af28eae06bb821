//! Draws the contenders' rates as bars, one panel for each case.

use std::error::Error;

use plotters::prelude::*;

const WIDTH: u32 = 720;
const ROW: u32 = 22;
const LABELS: i32 = 190;
const LONGEST_BAR: f64 = 460.0;
const OURS: RGBColor = RGBColor(31, 111, 180);
const THEIRS: RGBColor = RGBColor(150, 158, 166);

/// A case's title, and each contender's pods a second.
pub type Panel = (&'static str, Vec<(&'static str, f64)>);

/// All panels have one scale.
pub fn draw(file: &str, panels: &[Panel]) -> Result<(), Box<dyn Error>> {
    let rows: usize = panels.iter().map(|(_, bars)| bars.len() + 2).sum();
    let area = SVGBackend::new(file, (WIDTH, ROW * rows as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    let highest =
        panels.iter().flat_map(|(_, bars)| bars).map(|(_, rate)| *rate).fold(1.0, f64::max);
    let (font, mut rows) = (("sans-serif", 16).into_font(), (12..).step_by(ROW as usize));
    for (title, bars) in panels {
        let heading = font.style(FontStyle::Bold);
        area.draw(&Text::new(
            format!("{title}: pods a second"),
            (12, rows.next().unwrap()),
            heading,
        ))?;
        for ((name, rate), top) in bars.iter().zip(&mut rows) {
            let end = LABELS + (LONGEST_BAR * rate / highest).ceil() as i32;
            let colour = if name.starts_with("Stowage") { OURS } else { THEIRS };
            area.draw(&Text::new(*name, (12, top), font.clone()))?;
            area.draw(&Rectangle::new([(LABELS, top - 2), (end, top + 14)], colour.filled()))?;
            area.draw(&Text::new(format!("{rate:.0}"), (end + 6, top), font.clone()))?;
        }
        rows.next();
    }
    Ok(area.present()?)
}
