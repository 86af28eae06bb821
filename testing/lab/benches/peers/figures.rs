//! Collects the figures of several runs, and prints their medians and ratios.

/// Every run's value, by measure and then by contender, each in the order first seen.
#[derive(Default)]
pub struct Figures(Vec<(&'static str, Row)>);

type Row = Vec<(&'static str, Vec<f64>)>;

impl Figures {
    pub fn add(&mut self, measure: &'static str, contender: &'static str, value: f64) {
        eprintln!("  {contender}: {value:.2} {measure}");
        slot(slot(&mut self.0, measure), contender).push(value);
    }

    /// The ratio is that of the first contender to each of the others.
    pub fn print(self) {
        for (measure, row) in self.0 {
            println!("  {measure}");
            let mut ours = None;
            for (contender, mut values) in row {
                values.sort_by(f64::total_cmp);
                let last = values.len() - 1;
                let median = f64::midpoint(values[last / 2], values[last.div_ceil(2)]);
                let ratio = ours.map(|ours| format!("   ratio {:.2}", ours / median));
                ours.get_or_insert(median);
                println!(
                    "    {contender:<16}{median:>10.2} ({:.2} to {:.2}){}",
                    values[0],
                    values[last],
                    ratio.unwrap_or_default(),
                );
            }
        }
    }
}

fn slot<'a, T: Default>(entries: &'a mut Vec<(&'static str, T)>, key: &'static str) -> &'a mut T {
    let at = entries.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
        entries.push((key, T::default()));
        entries.len() - 1
    });
    &mut entries[at].1
}
