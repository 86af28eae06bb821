//! A history of jobs, from Microsoft's Philly or ITP trace or from Slurm.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use stowage_api::file::{FileError, Source};
use stowage_api::wording::counted;
use stowage_core::model::Name;

use super::dates::{self, Readings};
use super::sacct;
use crate::csv_file::{Columns, Row, count_columns, read_rows};

/// The most bytes in a file of jobs.
pub const SIZE_LIMIT: u64 = 256 << 20;
pub(super) const MOST_GPUS: u32 = 16_384;
const MOST_ROWS: usize = 1_000_000;
/// The team of the jobs that name none.
const ONLY_TEAM: &str = "all";

const SECONDS_FROM_THE_START: &str = "submission_time";

const PHILLY: Columns =
    Columns { required: &["timestamp", "duration", "num_gpus"], optional: &["cluster", "team"] };
const ITP: Columns = Columns {
    required: &[SECONDS_FROM_THE_START, "duration", "num_gpu"],
    optional: &["cluster", "team"],
};

type Read = fn(&Row<'_>) -> Result<Entry, FileError>;

const FORMATS: [(Columns, Read); 3] = [
    (PHILLY, |row| entry(row, "timestamp", "num_gpus")),
    (ITP, |row| entry(row, SECONDS_FROM_THE_START, "num_gpu")),
    (sacct::COLUMNS, sacct::entry),
];

/// One job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Job {
    /// When it is submitted, counted from the first job.
    pub submitted: Duration,
    /// How long it runs. The scheduler is not told.
    pub duration: Duration,
    /// Whole GPUs.
    pub gpus: u32,
    /// Its team, which stands for a namespace.
    pub team: Name,
    /// The longest that its owner said it would run, which stands for `activeDeadlineSeconds`.
    pub limit: Option<Duration>,
}

/// One row of a file.
pub(super) enum Entry {
    /// With its id, which may be empty.
    Job(Readings, Job, String),
    /// The id of a part of a job that has a row of its own.
    Step(String),
}

/// Jobs in order of submission.
#[derive(Clone, Debug, Default)]
pub struct JobTrace {
    /// Each has at least one GPU, and runs for some time.
    pub jobs: Vec<Job>,
    /// What was left out of the file, or looks like a mistake.
    pub warnings: Vec<String>,
}

impl JobTrace {
    /// Tells the format by the columns.
    pub fn read(source: &Source) -> Result<Self, FileError> {
        let parsable = sacct::from_columns(&source.text)
            .map(|text| Source { name: source.name.clone(), text });
        let source = parsable.as_ref().unwrap_or(source);
        let found = FORMATS.iter().map(|format| (count_columns(source, format.0.required), format));
        let best = found
            .filter(|(count, _)| *count > 0)
            .min_by_key(|(count, (columns, _))| columns.required.len() - count);
        let Some((_, (columns, read))) = best else {
            let known = FORMATS.map(|(columns, _)| columns.required.join(", "));
            return Err(FileError::new(
                &source.name,
                format_args!("not a list of jobs: it needs the columns {}", known.join("; or ")),
            ));
        };
        let mut warnings = Vec::new();
        let entries = read_rows(source, columns, MOST_ROWS, &mut warnings, read)?;
        // `sacct` has many columns with similar names, and none of them is a typo.
        warnings.retain(|_| columns.required != sacct::COLUMNS.required);
        let (times, jobs) = distinct_jobs(source, entries, &mut warnings)?;
        let (times, rows) = (
            dates::resolve(&times).map_err(|cause| FileError::new(&source.name, cause))?,
            jobs.len(),
        );
        let mut jobs = Vec::from_iter(
            times.into_iter().zip(jobs).filter(|(_, job)| job.gpus > 0 && !job.duration.is_zero()),
        );
        jobs.sort_by_key(|(at, _)| *at);
        let Some(&(first, _)) = jobs.first() else {
            return Err(FileError::new(&source.name, "no job in it has run on a GPU"));
        };
        if rows > jobs.len() {
            let left_out = counted((rows - jobs.len()) as u64, "job");
            warnings
                .push(format!("{}: left out {left_out} that had no GPU or never ran", source.name));
        }
        let job = |(at, job): (i64, Job)| Job {
            submitted: Duration::from_secs(at.abs_diff(first)),
            team: if job.team.is_empty() { ONLY_TEAM.into() } else { job.team },
            ..job
        };
        Ok(Self { jobs: jobs.into_iter().map(job).collect(), warnings })
    }

    /// Keeps the jobs that were submitted in this time, counted from the first job of the file.
    pub fn keep(&mut self, submitted: Range<Duration>) {
        self.jobs.retain(|job| submitted.contains(&job.submitted));
    }
}

/// Leaves out steps, and the jobs that overlapping exports have repeated.
fn distinct_jobs(
    source: &Source,
    entries: Vec<Entry>,
    warnings: &mut Vec<String>,
) -> Result<(Vec<Readings>, Vec<Job>), FileError> {
    let (mut seen, mut jobs, mut steps, mut repeated) =
        (HashSet::new(), Vec::new(), Vec::new(), 0_u64);
    for entry in entries {
        match entry {
            Entry::Job(at, job, id) if id.is_empty() || seen.insert((id.clone(), at.0)) => {
                jobs.push((at, job))
            }
            Entry::Job(..) => repeated += 1,
            Entry::Step(id) => steps.push(id),
        }
    }
    let ids = HashSet::<&str>::from_iter(seen.iter().map(|(id, _)| id.as_str()));
    if let Some(id) =
        steps.iter().find(|id| id.split('.').next().is_some_and(|job| !ids.contains(job)))
    {
        let cause = format_args!(
            "{id:?} is a step of a job that has no row: was its id saved as a decimal number?"
        );
        return Err(FileError::new(&source.name, cause));
    }
    if repeated > 0 {
        warnings.push(format!(
            "{}: left out {} of jobs that are there twice",
            source.name,
            counted(repeated, "row")
        ));
    }
    Ok(jobs.into_iter().unzip())
}

fn entry(row: &Row<'_>, time: &str, gpus: &str) -> Result<Entry, FileError> {
    let team = Some(row.text("team")).filter(|own| !own.is_empty()).unwrap_or(row.text("cluster"));
    let job = Job {
        duration: Duration::from_secs(row.number("duration", u32::MAX)?.into()),
        gpus: row.number(gpus, MOST_GPUS)?,
        team: team.into(),
        ..Job::default()
    };
    Ok(Entry::Job(submitted(row, time)?, job, String::new()))
}

/// A date with a time, or a number of seconds.
pub(super) fn submitted(row: &Row<'_>, column: &str) -> Result<Readings, FileError> {
    let text = row.text(column);
    let is_date = text.contains([':', '-', '/'])
        || text.matches('.').count() == 2 && Readings::of(text).is_some();
    match is_date {
        true => Readings::of(text)
            .ok_or_else(|| row.bad_cell(column, "is not a date such as 2017-09-04 10:30:00")),
        false => match row.number(column, u32::MAX)? {
            // A spreadsheet's count of days, or 20170904, is no number of seconds since 1970.
            ..100_000_000 if column != SECONDS_FROM_THE_START => {
                Err(row.bad_cell(column, "is not a date such as 2017-09-04 10:30:00"))
            }
            seconds => Ok(Readings::certain(seconds.into())),
        },
    }
}
