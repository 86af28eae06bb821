//! Reads a CSV file as a spreadsheet saves it: any common separator, perhaps a title above the
//! header, empty rows, columns in any order and numbers with their formatting.

use std::fmt::Display;

use csv::{ReaderBuilder, StringRecord, StringRecordsIntoIter, Trim};
use stowage_api::file::{FileError, Source};
use stowage_api::spelling;

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The header is looked for among this many rows.
const HEADER_WITHIN: usize = 50;
/// How many characters of a cell a message shows.
const LONGEST_QUOTE: usize = 40;
const MOST_NEAR_MISSES: usize = 3;

struct CsvFile<'a> {
    name: &'a str,
    text: &'a str,
    separator: u8,
    /// The headings as the file has them.
    headings: StringRecord,
    /// The headings after [`normalised`].
    columns: Vec<String>,
}

/// One row below the header.
pub(crate) struct Row<'a> {
    file: &'a CsvFile<'a>,
    cells: &'a StringRecord,
}

/// The columns that are read from a file. Any others are ignored.
pub(crate) struct Columns {
    pub required: &'static [&'static str],
    pub optional: &'static [&'static str],
}

/// What `read` makes of each of at most `most` rows. A heading that is probably meant as an
/// optional column is reported in `warnings`.
pub(crate) fn read_rows<T>(
    source: &Source,
    &Columns { required, optional }: &Columns,
    most: usize,
    warnings: &mut Vec<String>,
    read: impl Fn(&Row<'_>) -> Result<T, FileError>,
) -> Result<Vec<T>, FileError> {
    let text = source.text.replace("\r\n", "\n").replace('\r', "\n");
    let (file, header_at) = CsvFile::find(&source.name, &text, required)?;
    let count =
        |column: &str| file.columns.iter().filter(|own| **own == normalised(column)).count();
    if let Some(twice) = required.iter().chain(optional).find(|column| count(column) > 1) {
        return Err(FileError::new(file.name, format_args!("two columns are called {twice}")));
    }
    for column in optional.iter().filter(|column| count(column) == 0) {
        warnings.extend(file.near_misses(column).map(|heading| {
            format!("{}: ignored the column {heading:?}: did you mean {column}?", file.name)
        }));
    }
    let mut values = Vec::new();
    for cells in records(&text, file.separator).skip(header_at + 1) {
        let cells = &cells.map_err(|error| FileError::new(file.name, error))?;
        let row = Row { file: &file, cells };
        if cells.iter().all(str::is_empty) || row.repeats_header(required[0]) {
            continue;
        }
        if values.len() == most {
            return Err(row.fault(format_args!("more than the limit of {most} rows")));
        }
        row.check_shape()?;
        values.push(read(&row)?);
    }
    Ok(values)
}

/// How many of `columns` the file's header has.
pub(crate) fn count_columns(source: &Source, columns: &[&str]) -> usize {
    let start = source.text[..source.text.floor_char_boundary(1 << 16)].replace('\r', "\n");
    let counts = CsvFile::candidates("", &start)
        .map(|(file, _)| columns.iter().filter(|own| file.position(own).is_some()).count());
    counts.max().unwrap_or(0)
}

fn records(text: &str, separator: u8) -> StringRecordsIntoIter<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    builder.from_reader(text.as_bytes()).into_records()
}

/// `CPU milli` and `cpuMilli` are `cpu_milli`.
fn normalised(heading: &str) -> String {
    heading.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl<'a> CsvFile<'a> {
    /// Each separator with each row that could be the header, and that row's position.
    fn candidates(name: &'a str, text: &'a str) -> impl Iterator<Item = (Self, usize)> {
        SEPARATORS.into_iter().flat_map(move |separator| {
            let rows = records(text, separator).take(HEADER_WITHIN).enumerate();
            rows.filter_map(move |(at, cells)| {
                let headings = cells.ok()?;
                let columns = headings.iter().map(normalised).collect();
                Some((Self { name, text, separator, headings, columns }, at))
            })
        })
    }

    /// Takes the separator and the row that give the most required columns.
    fn find(name: &'a str, text: &'a str, required: &[&str]) -> Result<(Self, usize), FileError> {
        let candidates = Self::candidates(name, text);
        let lacking = |file: &Self| -> Vec<&str> {
            required.iter().copied().filter(|column| file.position(column).is_none()).collect()
        };
        let (file, at) = candidates
            .min_by_key(|(file, _)| lacking(file).len())
            .ok_or_else(|| FileError::new(name, "the file is empty"))?;
        let lacking = lacking(&file);
        if lacking.len() == required.len() {
            let cause = format_args!("not a CSV file with the columns {}", required.join(", "));
            return Err(FileError::new(name, cause));
        }
        if !lacking.is_empty() {
            let cause = format_args!("the header has no column {}", lacking.join(" or "));
            return Err(FileError::new(name, cause));
        }
        Ok((file, at))
    }

    /// The headings that are `column` with a typo, or with more words, such as `gpu_model`.
    fn near_misses(&self, column: &str) -> impl Iterator<Item = String> {
        let column = normalised(column);
        let is_near = move |heading: &&str| {
            let heading = normalised(heading);
            heading.contains(&column) || spelling::likely(&heading, [&*column]).is_some()
        };
        let quoted = |heading: &str| heading.chars().take(LONGEST_QUOTE).collect();
        self.headings.iter().filter(is_near).map(quoted).take(MOST_NEAR_MISSES)
    }

    fn position(&self, column: &str) -> Option<usize> {
        let letters =
            || column.chars().filter(|letter| *letter != '_').map(|own| own.to_ascii_lowercase());
        self.columns.iter().position(|heading| heading.chars().eq(letters()))
    }
}

impl Row<'_> {
    /// The cell's text, which is empty if there is no such column or cell.
    pub fn text(&self, column: &str) -> &str {
        let cell = self.file.position(column).and_then(|at| self.cells.get(at)).unwrap_or("");
        // After a space, the CSV reader takes quotes for text.
        cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell)
    }

    pub fn number(&self, column: &str, most: u32) -> Result<u32, FileError> {
        let text = self.text(column);
        let number = whole_number(text, self.file.separator).and_then(|number| {
            let within = u32::try_from(number).ok().filter(|number| *number <= most);
            within.ok_or_else(|| format!("is over the limit of {most}"))
        });
        number.map_err(|cause| self.bad_cell(column, cause))
    }

    /// An error that quotes the cell, and goes on with `cause`.
    pub fn bad_cell(&self, column: &str, cause: impl Display) -> FileError {
        let quoted: String = self.text(column).chars().take(LONGEST_QUOTE).collect();
        self.error(column, format_args!("{quoted:?} {cause}"))
    }

    pub fn error(&self, column: &str, cause: impl Display) -> FileError {
        FileError::new(self.file.name, format_args!("row {}, column {column}: {cause}", self.row()))
    }

    fn fault(&self, cause: impl Display) -> FileError {
        FileError::new(self.file.name, format_args!("row {}: {cause}", self.row()))
    }

    /// The row's number in the file. The CSV reader reports the position before any empty rows, so
    /// those are added.
    fn row(&self) -> u64 {
        let Some(position) = self.cells.position() else { return 0 };
        let rest = self.file.text.bytes().skip(position.byte() as usize);
        position.line() + rest.take_while(|byte| *byte == b'\n').count() as u64
    }

    /// The header appears again where two files were concatenated.
    fn repeats_header(&self, column: &str) -> bool {
        let cell = self.text(column);
        !cell.starts_with(|first: char| first.is_ascii_digit())
            && normalised(cell) == normalised(column)
    }

    fn check_shape(&self) -> Result<(), FileError> {
        if self.cells.iter().skip(self.file.columns.len()).any(|cell| !cell.is_empty()) {
            return Err(
                self.fault("more cells than the header has; quote cells that hold the separator")
            );
        }
        let first = self.cells.iter().find(|cell| !cell.is_empty()).unwrap_or("");
        if ["total", "totals", "grandtotal", "sum"].contains(&&*normalised(first)) {
            return Err(
                self.fault(format_args!("{first:?} looks like a row of sums; remove or rename it"))
            );
        }
        Ok(())
    }
}

/// Reads `12000`, `12000.0`, `1.2E+04`, `12 000` and, unless the comma could be a decimal one,
/// `12,000`.
fn whole_number(text: &str, separator: u8) -> Result<u64, String> {
    if let Ok(number) = text.parse() {
        return Ok(number);
    }
    let not_whole = || "is not a whole number of 0 or more".to_owned();
    if text.contains(['e', 'E']) {
        let number = text.replace(',', ".").parse::<f64>().ok();
        let whole = number.filter(|number| *number >= 0.0 && number.fract() == 0.0);
        return whole.map(|number| number as u64).ok_or_else(not_whole);
    }
    let is_zeros = |digits: &str| digits.len() != 3 && digits.bytes().all(|digit| digit == b'0');
    let whole = match text.rsplit_once(['.', ',']) {
        Some((whole, decimals)) if is_zeros(decimals) => whole,
        _ => text,
    };
    let mark = whole.chars().find(|letter| !letter.is_ascii_digit());
    let groups: Vec<&str> = whole.split(|letter| Some(letter) == mark).collect();
    let is_grouped = (1..=3).contains(&groups[0].len())
        && !whole.starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    match mark {
        None => {}
        Some(_) if !is_grouped => return Err(not_whole()),
        Some(',') if separator == b',' => {}
        Some('.' | ',') if groups.len() == 2 && whole == text => {
            return Err("could have decimals or thousands; save it with digits only".to_owned());
        }
        Some('.' | ',' | '\'' | '’') => {}
        Some(mark) if mark.is_whitespace() => {}
        Some(_) => return Err(not_whole()),
    }
    groups.concat().parse().map_err(|_| not_whole())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_formatted_number_is_read_only_where_it_has_one_meaning() {
        for text in ["12000", "12000.0", "12000,00", "12 000", "12\u{a0}000", "12'000", "12.000,00"]
        {
            assert_eq!(whole_number(text, b';'), Ok(12_000), "{text}");
        }
        for text in ["12,000", "1.200E+04"] {
            assert_eq!(whole_number(text, b','), Ok(12_000), "{text}");
        }
        assert_eq!(whole_number("1.048.576", b';'), Ok(1_048_576));
        for text in ["12,000", "12.000", "262.144"] {
            assert!(whole_number(text, b';').unwrap_err().contains("decimals or thousands"));
        }
        for text in
            ["", ".", "-1", "-100", "0.5", "0,470", "12,00,0", "1e-3", "8Gi", "1x000", "1,2"]
        {
            assert!(whole_number(text, b',').unwrap_err().contains("not a whole number"), "{text}");
        }
    }
}
