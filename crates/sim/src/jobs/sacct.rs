//! Reads what Slurm's `sacct` prints.

use std::time::Duration;

use stowage_api::file::FileError;

use super::dates::Readings;
use super::trace::{Entry, Job, MOST_GPUS, submitted};
use crate::csv_file::{Columns, Row};

pub(super) const COLUMNS: Columns = Columns {
    required: &["Submit", "AllocTRES"],
    optional: &[
        "JobID",
        "JobIDRaw",
        "Account",
        "Elapsed",
        "ElapsedRaw",
        "Start",
        "End",
        "Timelimit",
        "TimelimitRaw",
    ],
};

/// What `sacct` prints where there is no time.
const NO_TIME: [&str; 6] = ["", "Unknown", "None", "UNLIMITED", "Partition_Limit", "INVALID"];

/// Without `--parsable2`, `sacct` pads its columns and underlines the header. This gives the parsable form,
/// with every row on the line that it was on. `None` for any other text.
pub(super) fn from_columns(text: &str) -> Option<String> {
    let is_underline = |line: &&str| {
        line.starts_with("--") && line.trim_end().bytes().all(|own| b"- ".contains(&own))
    };
    let underline =
        text.lines().take(50).find(is_underline).filter(|line| line.trim_end().contains(' '))?;
    let widths = Vec::from_iter(underline.split_whitespace().map(str::len).take(200));
    let parsable = |line: &str| {
        let mut letters = line.chars();
        let cells = widths.iter().map_while(|width| {
            Some(String::from_iter(letters.by_ref().take(width + 1))).filter(|own| !own.is_empty())
        });
        if line == underline { String::new() } else { Vec::from_iter(cells).join("|") }
    };
    Some(Vec::from_iter(text.lines().map(parsable)).join("\n"))
}

pub(super) fn entry(row: &Row<'_>) -> Result<Entry, FileError> {
    // The steps of a job have rows of their own, and run in its allocation.
    let id = Some(row.text("JobID"))
        .filter(|id| !id.is_empty())
        .unwrap_or(row.text("JobIDRaw"))
        .to_owned();
    if id.contains('.') {
        return Ok(Entry::Step(id));
    }
    if let Some(column) = ["AllocTRES", "Account"].iter().find(|own| row.text(own).ends_with('+')) {
        return Err(row.bad_cell(column, "is cut short: run sacct with --parsable2"));
    }
    let (gpus, duration) = (gpus(row)?, elapsed(row)?);
    if row.text("AllocTRES").is_empty() && duration.is_some_and(|own| !own.is_zero()) {
        return Err(row.error("AllocTRES", "is empty, although the job has run"));
    }
    let minutes = row
        .text("TimelimitRaw")
        .parse::<u32>()
        .ok()
        .map(|own| Duration::from_secs(60 * u64::from(own)));
    let limit = length(row, "Timelimit")?.or(minutes).filter(|limit| !limit.is_zero());
    let job = Job {
        duration: duration.unwrap_or_default(),
        gpus,
        team: row.text("Account").into(),
        limit,
        ..Job::default()
    };
    Ok(Entry::Job(submitted(row, "Submit")?, job, id))
}

/// `gres/gpu=4` is the total. Beside it or in its place there can be `gres/gpu:a100=4` for each model.
fn gpus(row: &Row<'_>) -> Result<u32, FileError> {
    let (mut total, mut by_model) = (None, 0_u32);
    for (name, count) in
        row.text("AllocTRES").split(',').filter_map(|own| own.trim().split_once('='))
    {
        let count = || {
            count
                .parse::<u32>()
                .map_err(|_| row.bad_cell("AllocTRES", "has no whole number of GPUs"))
        };
        match name.strip_prefix("gres/gpu") {
            Some("") => total = Some(count()?),
            Some(model) if model.starts_with(':') => by_model = by_model.saturating_add(count()?),
            _ => {}
        }
    }
    let gpus = Some(total.unwrap_or(by_model)).filter(|gpus| *gpus <= MOST_GPUS);
    gpus.ok_or_else(|| {
        row.bad_cell("AllocTRES", format_args!("is over the limit of {MOST_GPUS} GPUs"))
    })
}

/// `None` for a job that has not started, or has not ended and does not say how long it has run.
fn elapsed(row: &Row<'_>) -> Result<Option<Duration>, FileError> {
    if !row.text("ElapsedRaw").is_empty() {
        return Ok(Some(Duration::from_secs(row.number("ElapsedRaw", u32::MAX)?.into())));
    } else if !row.text("Elapsed").is_empty() {
        return length(row, "Elapsed");
    } else if row.text("Start").is_empty() || row.text("End").is_empty() {
        return Err(row.error("Elapsed", "is needed, or else ElapsedRaw, or Start and End"));
    } else if ["Start", "End"].iter().any(|own| NO_TIME.contains(&row.text(own))) {
        return Ok(None);
    }
    match [submitted(row, "Start")?, submitted(row, "End")?] {
        [Readings([Some(start), a]), Readings([Some(end), b])]
            if a == Some(start) && b == Some(end) =>
        {
            let seconds = u32::try_from(end - start)
                .map_err(|_| row.bad_cell("End", "is before the start"))?;
            Ok(Some(Duration::from_secs(seconds.into())))
        }
        _ => Err(row.bad_cell("Start", "must be written as 2017-09-04T10:30:00, and so must End")),
    }
}

/// Reads `[DAYS-]HOURS:MINUTES:SECONDS`. Two numbers could be minutes and seconds, or a spreadsheet's hours and minutes.
fn length(row: &Row<'_>, column: &str) -> Result<Option<Duration>, FileError> {
    let text = row.text(column);
    if NO_TIME.iter().any(|own| own.eq_ignore_ascii_case(text)) || text.starts_with("Partition") {
        return Ok(None);
    }
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let numbers = [days]
        .into_iter()
        .chain(clock.split(':'))
        .map(|own| own.parse::<u16>().ok().map(u64::from));
    let seconds = match numbers.collect::<Option<Vec<u64>>>().as_deref() {
        Some([days, hours, minutes, seconds]) => {
            ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        }
        _ => return Err(row.bad_cell(column, "is not a time such as 1-02:30:00")),
    };
    Ok(Some(Duration::from_secs(seconds)))
}
