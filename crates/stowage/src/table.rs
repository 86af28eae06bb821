//! Tables for a terminal, in the manner of kubectl.

use std::io::{self, Write};

/// Text that cannot move the cursor or break a row, whoever wrote it.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() { safe.extend(letter.escape_default()) } else { safe.push(letter) }
    }
    safe
}

/// Prints the rows under their headings, then an empty line. Without rows it prints nothing.
pub fn print<const N: usize>(
    out: &mut impl Write,
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let mut rows = rows.into_iter().peekable();
    if rows.peek().is_none() {
        return Ok(());
    }
    let mut table = tabwriter::TabWriter::new(&mut *out).padding(3);
    writeln!(table, "{}", headings.join("\t"))?;
    for row in rows {
        let cell = |text: String| if text.is_empty() { "-".to_owned() } else { printable(&text) };
        writeln!(table, "{}", row.map(cell).join("\t"))?;
    }
    table.flush()?;
    writeln!(out)
}
