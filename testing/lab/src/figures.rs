//! Collects the figures of several runs, and prints their medians and ratios.

/// Every run's value, by measure and then by contender, each in the order first seen.
#[derive(Default)]
pub struct Figures(Vec<(&'static str, Row)>);

type Row = Vec<(&'static str, Vec<f64>)>;

impl Figures {
    /// Notes the value of one run.
    pub fn add(&mut self, measure: &'static str, contender: &'static str, value: f64) {
        eprintln!("  {contender}: {value:.2} {measure}");
        slot(slot(&mut self.0, measure), contender).push(value);
    }

    /// Each contender's median for one measure.
    pub fn medians(&self, measure: &str) -> Vec<(&'static str, f64)> {
        let rows = self.0.iter().filter(|(own, _)| *own == measure).flat_map(|(_, row)| row);
        rows.map(|(contender, values)| (*contender, spread(values)[1])).collect()
    }

    /// The ratios are those of the first contender to each of the others, round by round.
    pub fn print(&self) {
        for (measure, row) in &self.0 {
            println!("  {measure}");
            for (at, (contender, values)) in row.iter().enumerate() {
                let [least, median, most] = spread(values);
                print!("    {contender:<24}{median:>10.2} ({least:.2} to {most:.2})");
                if at > 0 && least > 0.0 {
                    let ratios = row[0].1.iter().zip(values).map(|(ours, theirs)| ours / theirs);
                    let [least, median, most] = spread(&Vec::from_iter(ratios));
                    print!("   ratio {median:.3} ({least:.3} to {most:.3})");
                }
                println!();
            }
        }
    }
}

/// The least, the median and the most.
fn spread(values: &[f64]) -> [f64; 3] {
    let (mut values, last) = (values.to_vec(), values.len() - 1);
    values.sort_by(f64::total_cmp);
    [values[0], f64::midpoint(values[last / 2], values[last.div_ceil(2)]), values[last]]
}

fn slot<'a, T: Default>(entries: &'a mut Vec<(&'static str, T)>, key: &'static str) -> &'a mut T {
    let at = entries.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
        entries.push((key, T::default()));
        entries.len() - 1
    });
    &mut entries[at].1
}
