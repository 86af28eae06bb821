//! Writes gauges in Prometheus' text format.
//!
//! The `prometheus` crate would first build every series, with two strings for each label. That is
//! too costly for the half million series of a large cluster.

use std::fmt::{self, Display, Write};

/// A label's name and value.
pub(super) type Label<'a> = (&'static str, &'a dyn Display);

#[derive(Default)]
pub(super) struct GaugeWriter {
    text: String,
    metric: &'static str,
}

impl GaugeWriter {
    /// Declares the gauge that the following series belong to.
    pub fn begin(&mut self, metric: &'static str, help: &str) {
        self.declare(metric, help, "gauge");
    }

    /// Declares a counter instead.
    pub fn begin_counter(&mut self, metric: &'static str, help: &str) {
        self.declare(metric, help, "counter");
    }

    fn declare(&mut self, metric: &'static str, help: &str, kind: &str) {
        self.text.extend(["# HELP ", metric, " ", help, "\n# TYPE ", metric, " ", kind, "\n"]);
        self.resume(metric);
    }

    /// Continues a gauge that an earlier writer has declared.
    pub fn resume(&mut self, metric: &'static str) {
        self.metric = metric;
    }

    /// Adds a series, which must have a label.
    pub fn add<'a>(&mut self, labels: impl IntoIterator<Item = Label<'a>>, value: impl Display) {
        // Writing to a string cannot fail.
        self.text.push_str(self.metric);
        for (position, (name, value)) in labels.into_iter().enumerate() {
            self.text.extend([if position == 0 { "{" } else { "\"," }, name, "=\""]);
            let _ = write!(Escaped(&mut self.text), "{value}");
        }
        let _ = writeln!(self.text, "\"}} {value}");
    }

    pub fn into_text(self) -> String {
        self.text
    }
}

struct Escaped<'a>(&'a mut String);

impl Write for Escaped<'_> {
    fn write_str(&mut self, mut text: &str) -> fmt::Result {
        while let Some(at) = text.bytes().position(|byte| matches!(byte, b'\\' | b'"' | b'\n')) {
            let special = if text[at..].starts_with('\n') { "n" } else { &text[at..=at] };
            self.0.extend([&text[..at], "\\", special]);
            text = &text[at + 1..];
        }
        self.0.write_str(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_in_a_label_cannot_end_the_label_or_the_line() {
        let mut writer = GaugeWriter::default();
        writer.resume("cards");
        writer.add([("model", &"é\"} 1\nup{a=\"\\" as &dyn Display), ("index", &7)], 0.5);
        let expected = r#"cards{model="é\"} 1\nup{a=\"\\",index="7"} 0.5"#;
        assert_eq!(writer.into_text(), format!("{expected}\n"));
    }
}
