//! How many gangs there are in each state, and how long each has waited for capacity.

use stowage_core::reason::{Cause, GangWait};
use stowage_core::snapshot::GangView;

use super::writer::{GaugeWriter, Label};
use crate::Snapshot;

const STATES: [&str; 4] = ["running", "degraded", "no_room", "incomplete"];

/// `None` for a gang with no live member.
fn state(gang: &GangView) -> Option<&'static str> {
    let minimum = gang.spec.as_ref().map_or(0, |spec| spec.minimum);
    let has_its_members = match gang.reason.as_ref().map(|reason| &reason.cause) {
        Some(Cause::Gang(_, wait)) => matches!(wait, GangWait::DoesNotFit { .. }),
        _ => true,
    };
    Some(match (gang.running + gang.binding, gang.waiting) {
        (0, 0) => return None,
        (0, _) if has_its_members => "no_room",
        (0, _) => "incomplete",
        (running, _) if running.saturating_add(gang.succeeded) < minimum => "degraded",
        _ => "running",
    })
}

fn labels(gang: &GangView) -> [Label<'_>; 2] {
    [("namespace", &gang.key.namespace), ("gang", &gang.key.name)]
}

pub(super) fn write_totals(writer: &mut GaugeWriter, Snapshot { gangs, .. }: &Snapshot) {
    writer.begin("stowage_gangs", "Gangs that have members, by state");
    for wanted in STATES {
        let label: Label<'_> = ("state", &wanted);
        writer.add([label], gangs.iter().filter(|gang| state(gang) == Some(wanted)).count());
    }
}

pub(super) fn write_each(writer: &mut GaugeWriter, Snapshot { gangs, now, .. }: &Snapshot) {
    let waiting = gangs.iter().filter(|gang| gang.waiting > 0);
    writer.begin("stowage_gang_waiting_pods", "Members of a gang that have no place");
    waiting.clone().for_each(|gang| writer.add(labels(gang), gang.waiting));

    writer.begin("stowage_gang_wait_seconds", "How long a gang has failed to fit");
    for gang in waiting {
        if let Some(since) = gang.unschedulable_since {
            writer.add(labels(gang), now.saturating_sub(since).as_secs_f64());
        }
    }
}
