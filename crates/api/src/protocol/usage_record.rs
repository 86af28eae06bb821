//! The teams' GPU time, as the scheduler stores it on a Lease for its successors and for `top usage`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stowage_core::model::{Name, ObjectKey, WallTime};
use stowage_core::usage::{
    DAY, DAYS_KEPT, GpuTime, IdlePod, RunTimeEstimate, TeamUsage, UsageRecord,
};

/// The Lease's annotation that has the record, and the label by which the Lease is found.
pub const KEY: &str = "stowage.dev/gpu-time";
/// The Lease is named after the leader's, with this at the end.
pub const LEASE_SUFFIX: &str = "-usage";
const VERSION: u32 = 1;
/// All annotations of an object together may have 256 KiB.
const MOST_BYTES: usize = 240 << 10;

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    version: u32,
    until: WallTime,
    teams: Vec<StoredTeam>,
    /// Team, size and seconds.
    run_times: Vec<(Name, u32, u64)>,
    /// Namespace, name, team, cards and since when.
    idle: Vec<(Name, Name, Name, f64, WallTime)>,
}

/// The three lists have seconds of one card for each day, from the day of `until` backwards.
#[derive(Deserialize, Serialize)]
struct StoredTeam {
    team: Name,
    model: Name,
    cards: f64,
    recent: f32,
    held: Vec<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    measured: Vec<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    busy: Vec<u64>,
}

/// The annotation's value. To make it fit, the oldest days are left out, and at last the teams that have
/// used least.
pub fn write(record: &UsageRecord) -> String {
    let mut teams = Vec::from_iter(&record.teams);
    teams.sort_by(|a, b| b.recent.total_cmp(&a.recent));
    let (mut days, mut most) = (DAYS_KEPT, teams.len().max(record.run_times.len()));
    loop {
        let stored = Stored {
            version: VERSION,
            until: record.until,
            teams: teams
                .iter()
                .take(most)
                .filter_map(|own| stored_team(own, record.until, days))
                .collect(),
            run_times: record
                .run_times
                .iter()
                .take(most)
                .map(|own| (own.team.clone(), own.size, own.seconds.round() as u64))
                .collect(),
            idle: record.idle.iter().map(stored_pod).collect(),
        };
        let text = serde_json::to_string(&stored).unwrap_or_default();
        match days {
            _ if text.len() <= MOST_BYTES || most == 0 => return text,
            0..=2 => most = most * 3 / 4,
            _ => days = days * 3 / 4,
        }
    }
}

fn stored_pod(IdlePod { key, team, cards, since }: &IdlePod) -> (Name, Name, Name, f64, WallTime) {
    (key.namespace.clone(), key.name.clone(), team.clone(), *cards, *since)
}

/// `None` if it has used nothing in those days.
fn stored_team(usage: &TeamUsage, until: WallTime, days: i64) -> Option<StoredTeam> {
    let list = |part: fn(&GpuTime) -> f64| {
        let seconds = |ago| {
            usage.days.get(&(until.div_euclid(DAY) - ago)).map_or(0, |own| part(own).round() as u64)
        };
        let mut list = Vec::from_iter((0..days).map(seconds));
        list.truncate(list.iter().rposition(|own| *own > 0).map_or(0, |last| last + 1));
        list
    };
    let team = StoredTeam {
        team: usage.team.clone(),
        model: usage.model.clone(),
        cards: usage.cards,
        recent: usage.recent as f32,
        held: list(|own| own.held),
        measured: list(|own| own.measured),
        busy: list(|own| own.busy),
    };
    (team.cards > 0.0 || !team.held.is_empty()).then_some(team)
}

/// Reads the annotation's value.
pub fn parse(text: &str) -> Result<UsageRecord, String> {
    let unreadable = |cause| format!("{KEY} cannot be read: {cause}");
    let Versioned { version } = serde_json::from_str(text).map_err(unreadable)?;
    if version != VERSION {
        return Err(format!("{KEY} has version {version}, which needs a newer Stowage"));
    }
    let Stored { until, teams, run_times, idle, .. } =
        serde_json::from_str(text).map_err(unreadable)?;
    let team = |own: StoredTeam| {
        let day = |(ago, held): (usize, &u64)| {
            let part = |list: &[u64]| list.get(ago).map_or(0.0, |seconds| *seconds as f64);
            let time = GpuTime {
                held: *held as f64,
                measured: part(&own.measured),
                busy: part(&own.busy),
            };
            (*held > 0).then_some((until.div_euclid(DAY) - ago as i64, time))
        };
        let days = BTreeMap::from_iter(own.held.iter().enumerate().filter_map(day));
        TeamUsage {
            team: own.team,
            model: own.model,
            cards: own.cards,
            recent: own.recent.into(),
            days,
        }
    };
    let estimate = |(team, size, seconds)| RunTimeEstimate { team, size, seconds: seconds as f64 };
    let pod = |(namespace, name, team, cards, since)| IdlePod {
        key: ObjectKey { namespace, name },
        team,
        cards,
        since,
    };
    Ok(UsageRecord {
        until,
        teams: teams.into_iter().map(team).collect(),
        run_times: run_times.into_iter().map(estimate).collect(),
        idle: idle.into_iter().map(pod).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written_as_ever() {
        let text = r#"{"version":1,"until":259200500,"teams":[{"team":"a","model":"L4","cards":0.25,"recent":0.5,"held":[7,0,90],"measured":[6],"busy":[2]}],"runTimes":[["a",8,3600]],"idle":[["ns","nb","a",0.25,1000]]}"#;
        let record = parse(text).unwrap();
        let days = [
            (1, GpuTime { held: 90.0, ..GpuTime::default() }),
            (3, GpuTime { held: 7.0, measured: 6.0, busy: 2.0 }),
        ];
        assert_eq!(record.teams[0].days, days.into());
        assert_eq!(write(&record), text);
        assert!(parse(r#"{"version":2}"#).unwrap_err().contains("newer Stowage"));
    }

    #[test]
    fn a_record_that_is_too_large_loses_its_oldest_days_and_then_its_smallest_teams() {
        let record = |teams: u32| {
            let team = |number: u32| TeamUsage {
                team: format!("team-{number}").into(),
                recent: number.into(),
                days: (9..=100)
                    .map(|day| (day, GpuTime { held: 864_000.0, ..GpuTime::default() }))
                    .collect(),
                ..TeamUsage::default()
            };
            let text = write(&UsageRecord {
                until: 100 * DAY,
                teams: (0..teams).map(team).collect(),
                ..UsageRecord::default()
            });
            assert!(text.len() <= MOST_BYTES);
            parse(&text).unwrap().teams
        };
        assert!(record(300).iter().all(|own| own.days.len() == 92));
        let teams = record(1000);
        assert!(
            teams.len() == 1000
                && teams.iter().all(|own| own.days.len() == 21 && own.days.contains_key(&100))
        );
        let teams = record(5000);
        assert!(teams.len() > 2000 && &*teams[0].team == "team-4999");
    }
}
