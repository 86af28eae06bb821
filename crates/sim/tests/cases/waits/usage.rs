//! GPU time by team and model.

use stowage_core::Event;
use stowage_core::usage::{CardActivity, DAY, GpuTime, UsageRecord};

use super::nodes;
use crate::cluster::{Run, pod, quota, run, slice, whole};

fn hours(record: &UsageRecord, team: &str, part: fn(&GpuTime) -> f64) -> Vec<f64> {
    let days =
        record.teams.iter().filter(|own| *own.team == *team).flat_map(|own| own.days.values());
    days.map(|day| (part(day) / 36.0).round() / 100.0).collect()
}

#[test]
fn each_day_gets_what_was_held_on_it_and_a_slice_counts_for_its_fraction() {
    let named =
        quota("research", 0, 8).annotate("quota.scheduling.koordinator.sh/namespaces", r#"["a"]"#);
    let pods = vec![
        named,
        whole("job", 2).namespace("a").after("23h").lasts("3h"),
        slice("notebook", 6000).namespace("b").lasts("2h"),
    ];
    let record = run([nodes(1, 4), pods].concat()).0.scheduler.usage();
    assert_eq!(hours(&record, "research", |day| day.held), [2.0, 4.0]);
    assert_eq!(hours(&record, "b", |day| day.held), [0.5]);
    assert!(record.teams.iter().all(|own| &*own.model == "NVIDIA A10" && own.cards == 0.0));
}

#[test]
fn all_nodes_are_counted_when_too_many_change_for_one_step() {
    let jobs = (0..1200).map(|at| whole(&format!("job-{at}"), 1).lasts("1h"));
    // The clock stops at one second for this pod, which is when the meter leaves nodes for later.
    let pods = jobs.chain([pod("late").after("1s")]).collect();
    let record = run([nodes(1200, 1), pods].concat()).0.scheduler.usage();
    assert_eq!(hours(&record, "default", |day| day.held), [1200.0]);
}

#[test]
fn a_new_scheduler_goes_on_from_the_record_and_counts_the_pods_that_ran_meanwhile() {
    let Run(mut earlier) =
        run([nodes(1, 4), vec![whole("job", 1).namespace("a").lasts("1h")]].concat());
    let mut record = earlier.scheduler.usage();
    let Run(mut later) =
        run([nodes(1, 4), vec![whole("job", 2).namespace("a").after("2h")]].concat());
    record.until -= 1;
    later.scheduler.handle(Event::Usage(Box::new(record)));
    later.scheduler.advance_to(std::time::Duration::from_secs(5 * 3600));
    let record = later.scheduler.usage();
    assert_eq!(
        (hours(&record, "a", |day| day.held), record.until % DAY),
        (vec![1.0 + 2.0 * 3.0], 5 * 3_600_000)
    );
    assert_eq!(record.run_times[0].seconds, 3600.0);
}

#[test]
fn what_the_agent_measures_stands_beside_what_is_held() {
    let pods = ["busy", "idle", "unknown"].map(|name| whole(name, 1).namespace(name));
    let Run(mut outcome) = run([nodes(1, 4), pods.into()].concat());
    let activity = |name: &str, percent| CardActivity {
        pod: format!("{name}/{name}").into(),
        card: "g0".into(),
        percent,
    };
    for minute in 1..=120 {
        // The agent falls silent after an hour, and its last report counts for a few minutes more.
        if minute <= 60 {
            let cards = vec![
                activity("busy", Some(50)),
                activity("idle", Some(0)),
                activity("unknown", None),
            ];
            outcome.scheduler.handle(Event::Activity("n0".into(), cards));
        }
        outcome.scheduler.advance_to(std::time::Duration::from_secs(60 * minute));
        let idle =
            Vec::from_iter(outcome.scheduler.usage().idle.iter().map(|pod| pod.key.to_string()));
        assert_eq!(
            idle.join(" "),
            if (10..62).contains(&minute) { "idle/idle" } else { "" },
            "minute {minute}"
        );
    }
    let record = outcome.scheduler.usage();
    let figures = |team| {
        [
            hours(&record, team, |day| day.held),
            hours(&record, team, |day| day.measured),
            hours(&record, team, |day| day.busy),
        ]
        .concat()
    };
    assert_eq!(
        [figures("busy"), figures("idle"), figures("unknown")],
        [[2.0, 1.03, 0.52], [2.0, 1.03, 0.0], [2.0, 0.0, 0.0]]
    );
}
