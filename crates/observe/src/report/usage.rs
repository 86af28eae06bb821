//! GPU-hours by team and model, for a period.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Serialize;
use stowage_api::wording;
use stowage_core::model::{Name, WallTime};
use stowage_core::usage::{DAY, GpuTime, UsageRecord};

/// Whole days of UTC, with both ends included.
#[derive(Clone, Copy, Debug)]
pub struct Period {
    /// The first day. Without it, the period has `days` days.
    pub since: Option<Date>,
    /// The last day. By default it is the last that has been counted.
    pub until: Option<Date>,
    /// The length, unless `since` is given.
    pub days: u16,
}

/// What the teams held and used in a period.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageReport {
    /// The period's first day.
    pub since: Date,
    /// Its last day.
    pub until: Date,
    /// The first day on which anything was counted.
    pub counted_since: Option<Date>,
    /// The time up to which it has been counted.
    pub counted_until: String,
    /// The team that held most comes first.
    pub usage: Vec<UsageRow>,
    /// The pods that hold cards now and leave them idle, whatever the period.
    pub idle_pods: Vec<IdlePodRow>,
}

/// One team's use of one model. A slice counts for its fraction of the card.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageRow {
    /// A quota, or a namespace that has none.
    pub team: Name,
    /// The card's model.
    pub model: Name,
    /// What its pods held.
    pub gpu_hours: f64,
    /// The part of that whose activity an agent measured.
    pub measured_gpu_hours: f64,
    /// How long cards were busy during that part. `None` if nothing was measured.
    pub busy_gpu_hours: Option<f64>,
    /// How many cards it holds now.
    pub gpus_now: f64,
}

/// A pod that has not computed on any of its cards for a while.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct IdlePodRow {
    /// The pod's namespace.
    pub namespace: Name,
    /// The pod's name.
    pub name: Name,
    /// Its quota, or its namespace if it has none.
    pub team: Name,
    /// How many cards it holds.
    pub gpus: f64,
    /// When it was first seen idle.
    pub idle_since: String,
}

fn date(time: WallTime) -> Date {
    Timestamp::from_millisecond(time)
        .map_or(Date::MIN, |time| TimeZone::UTC.to_datetime(time).date())
}

fn number_of_day(date: Date) -> i64 {
    date.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24
}

/// To four decimals, which keeps a single second.
fn hours(seconds: f64) -> f64 {
    (seconds / 0.36).round() / 10_000.0
}

/// Adds up the days of the period.
pub fn usage(record: &UsageRecord, period: Period) -> UsageReport {
    let until = period.until.unwrap_or_else(|| date(record.until));
    let last = number_of_day(until);
    let first = period.since.map_or(last + 1 - i64::from(period.days), number_of_day);
    let mut rows = Vec::new();
    for own in &record.teams {
        let mut sum = GpuTime::default();
        own.days
            .range(first..)
            .take_while(|(day, _)| **day <= last)
            .for_each(|(_, time)| sum += *time);
        if sum.held > 0.0
            || (own.cards > 0.0 && (first..=last).contains(&record.until.div_euclid(DAY)))
        {
            rows.push(UsageRow {
                team: own.team.clone(),
                model: own.model.clone(),
                gpu_hours: hours(sum.held),
                measured_gpu_hours: hours(sum.measured),
                busy_gpu_hours: (sum.measured > 0.0).then(|| hours(sum.busy)),
                gpus_now: own.cards,
            });
        }
    }
    rows.sort_by(|a, b| {
        b.gpu_hours
            .total_cmp(&a.gpu_hours)
            .then_with(|| (&a.team, &a.model).cmp(&(&b.team, &b.model)))
    });
    let idle_pods = record.idle.iter().map(|pod| IdlePodRow {
        namespace: pod.key.namespace.clone(),
        name: pod.key.name.clone(),
        team: pod.team.clone(),
        gpus: pod.cards,
        idle_since: wording::time(pod.since),
    });
    let first_counted = record.teams.iter().filter_map(|own| own.days.keys().next()).min();
    UsageReport {
        since: date(first.saturating_mul(DAY)),
        until,
        counted_since: first_counted.map(|day| date(day.saturating_mul(DAY))),
        counted_until: wording::time(record.until),
        usage: rows,
        idle_pods: idle_pods.collect(),
    }
}

impl UsageRow {
    /// The busy hours as a percentage of those that were measured.
    pub fn busy_percent(&self) -> Option<String> {
        let busy = self.busy_gpu_hours.filter(|_| self.measured_gpu_hours > 0.0)?;
        Some(super::rounded(busy / self.measured_gpu_hours))
    }
}

impl UsageReport {
    /// One line that says which days it covers.
    pub fn describe_period(&self) -> String {
        let Self { since, until, counted_until, .. } = self;
        let start =
            self.counted_since.filter(|first| first > since).map(|first| format!(" from {first}"));
        format!(
            "{since} to {until}, in UTC; counted{} up to {counted_until}",
            start.unwrap_or_default()
        )
    }

    /// The rows with a header.
    pub fn to_csv(&self) -> String {
        let mut file = csv::Writer::from_writer(Vec::new());
        // Writing to a vector cannot fail.
        let _ = file.write_record([
            "team",
            "model",
            "since",
            "until",
            "gpu_hours",
            "measured_gpu_hours",
            "busy_gpu_hours",
            "gpus_now",
        ]);
        for row in &self.usage {
            let (team, model) = (as_text(&row.team), as_text(&row.model));
            let _ = file.serialize((
                team,
                model,
                self.since,
                self.until,
                row.gpu_hours,
                row.measured_gpu_hours,
                row.busy_gpu_hours,
                row.gpus_now,
            ));
        }
        String::from_utf8_lossy(&file.into_inner().unwrap_or_default()).into_owned()
    }
}

/// A spreadsheet would run a cell that starts like a formula.
fn as_text(cell: &str) -> String {
    let cell = wording::printable(cell);
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{cell}", if is_formula { "'" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::as_text;

    #[test]
    fn no_name_becomes_a_formula() {
        assert_eq!(["=1+1", " @team", "team-a"].map(as_text), ["'=1+1", "' @team", "team-a"]);
    }
}
