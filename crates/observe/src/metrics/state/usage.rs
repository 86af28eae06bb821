//! The GPU time of each team and model.

use stowage_core::usage::{GpuTime, UsageCounter};

use super::writer::{GaugeWriter, Label};
use crate::Snapshot;

type Counter = (&'static str, &'static str, fn(&GpuTime) -> f64);

const COUNTERS: [Counter; 3] = [
    (
        "stowage_gpu_held_seconds_total",
        "Seconds of one card that a team's pods have held, slices by their fraction",
        |own| own.held,
    ),
    (
        "stowage_gpu_measured_seconds_total",
        "The part of the held seconds whose activity an agent measured",
        |own| own.measured,
    ),
    (
        "stowage_gpu_busy_seconds_total",
        "Seconds for which a team's pods kept a card busy while they were measured",
        |own| own.busy,
    ),
];

pub(super) fn write(writer: &mut GaugeWriter, snapshot: &Snapshot) {
    for (name, help, seconds) in COUNTERS {
        writer.begin_counter(name, help);
        for UsageCounter { team, model, total } in &snapshot.usage {
            let labels: [Label<'_>; 2] = [("team", team), ("model", model)];
            writer.add(labels, seconds(total));
        }
    }
}
