//! How long a step takes, and a new pod waits, on a full cluster with a very long queue.

use std::time::{Duration, Instant};

use stowage_core::Event;
use stowage_core::device::Memory;
use stowage_core::model::{Amount, GangSpec, ObjectKey, Pod};

use crate::fleet::{Fleet, Setup};
use crate::{full, millis};

const WAITING: usize = 100_000;
const NEW_PODS: usize = 50;

/// Makes the waiting pod of this number.
type Kind = fn(&mut Fleet<'_>, usize) -> Pod;

const KINDS: [(&str, Kind); 4] = [
    ("alike", |fleet, _| fleet.pod(8, 100, 8)),
    ("each with CPUs of its own", |fleet, number| {
        let mut pod = fleet.pod(8, 100, 1);
        pod.shape.requests.cpu += number as Amount;
        pod
    }),
    ("each with a slice of its own", |fleet, number| {
        let mut pod = fleet.pod(8 - (number % 4) as u32, 90, 1);
        pod.shape.devices[0].asks[0].memory = Memory::Mib(79_000 - number as u32 / 4);
        pod
    }),
    ("in gangs of four", |fleet, number| {
        let mut pod = fleet.pod(8, 100, 8);
        pod.attributes.gang = Some(ObjectKey::new("default", format!("gang-{}", number / 4)));
        pod.gang_spec = Some(Box::new(GangSpec { minimum: 4, ..GangSpec::default() }));
        pod
    }),
];

/// Each new pod arrives just as another ends, so that the queue has been woken ahead of it.
pub fn measure(setup: Setup<'_>) {
    for (name, kind) in KINDS {
        let mut fleet = full(setup);
        for number in 0..WAITING {
            let pod = kind(&mut fleet, number);
            fleet.scheduler.handle(Event::Pod(Box::new(pod)));
        }
        fleet.longest_step = Duration::ZERO;
        let clock = Instant::now();
        // This one is the last in the queue, so all the others have been tried once it is placed.
        wait_of_a_new_pod(&mut fleet, clock);
        let longest_wait = (0..NEW_PODS).fold(Duration::ZERO, |longest, ending| {
            fleet.scheduler.handle(Event::PodGone(fleet.placed[ending].clone()));
            longest.max(wait_of_a_new_pod(&mut fleet, clock))
        });
        let (step, wait) = (millis(fleet.longest_step), millis(longest_wait));
        println!(
            "100,000 waiting, {name:<30} longest step {step:>6.1} ms, longest wait {wait:>6.1} ms"
        );
    }
}

/// The time until a pod without cards is placed.
fn wait_of_a_new_pod(fleet: &mut Fleet<'_>, clock: Instant) -> Duration {
    let (pod, arrived, before) = (fleet.pod(0, 100, 0), Instant::now(), fleet.placed.len());
    let uid = pod.uid.clone();
    fleet.scheduler.handle(Event::Pod(Box::new(pod)));
    while !fleet.placed[before..].contains(&uid) {
        assert!(fleet.scheduler.is_busy(), "the new pod does not fit");
        fleet.now = clock.elapsed();
        fleet.step();
    }
    arrived.elapsed()
}
