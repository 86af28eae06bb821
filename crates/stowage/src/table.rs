//! Tables for a terminal, in the manner of kubectl.

use std::io::{self, Write};

use stowage_api::wording::printable;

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
        let cell =
            |text: String| if text.is_empty() { "-".to_owned() } else { printable(&text).into() };
        writeln!(table, "{}", row.map(cell).join("\t"))?;
    }
    table.flush()?;
    writeln!(out)
}
