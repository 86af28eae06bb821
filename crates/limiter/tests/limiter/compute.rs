//! Shares of card time. The cases of a test run side by side, each on a machine of its own, and
//! their programs mostly sleep. Every figure is the stand-in card's, not the limiter's own.

use std::ops::RangeInclusive;
use std::time::Duration;
use std::{fs, thread};

use stowage_cuda_lab::{Card, Container, Machine, ROUTES, Tenant, uuid};

use crate::eventually;

/// The percentage of the card's time that a tenant had between two seconds of its last work.
fn share(tenant: &mut Tenant, from: u64, to: u64) -> f64 {
    tenant.must(&format!("busy {from}000 {to}000"))[0] as f64 / (to - from) as f64 / 1e4
}

#[track_caller]
fn assert_within(range: RangeInclusive<f64>, figure: f64, case: &str) {
    println!("{case}: {figure:.1}");
    assert!(range.contains(&figure), "{case}: {figure:.1} is not in {range:?}");
}

fn working(container: &Container<'_>, route: &str, work: &str) -> Tenant {
    let mut tenant = container.tenant(route);
    tenant.send(&format!("work {work}"));
    tenant
}

fn done(mut tenant: Tenant) -> Tenant {
    tenant.answer().expect("work that succeeds");
    tenant
}

fn side_by_side<T: Send>(cases: impl IntoIterator<Item = T>, check: impl Fn(T) + Sync) {
    thread::scope(|scope| cases.into_iter().for_each(|case| drop(scope.spawn(|| check(case)))));
}

/// The microseconds that the limiter has charged on the first card.
fn charged(container: &Container<'_>) -> f64 {
    let state = fs::read(container.file("state")).expect("a state file");
    u64::from_le_bytes(state[80..88].try_into().expect("a word")) as f64 / 1e3
}

#[test]
fn a_strict_share_holds_for_a_minute_on_small_and_large_cards() {
    const WORK: &str = "ms=60000 us=1000 blocks=528 per-step=40";
    side_by_side([(Card::T4, "dlsym"), (Card::H200, "runtime")], |(card, route)| {
        let (free, limited) = (Machine::new(&[card]), Machine::new(&[card]));
        let mut unlimited = Tenant::start(&mut free.command(route));
        unlimited.must("use 0");
        unlimited.send(&format!("work {WORK}"));
        let mut tenant = done(working(&limited.container("force", &[(0, 8192, 30)]), route, WORK));
        let full = share(&mut done(unlimited), 0, 60) / 100.0;
        let case = format!("{} multiprocessors", card.multiprocessors);
        assert_within(25.0..=35.0, share(&mut tenant, 0, 60) / full, &case);
        let worst = (10..=50).map(|from| share(&mut tenant, from, from + 10)).fold(0.0, f64::max);
        assert_within(0.0..=45.0, worst / full, &format!("{case}, worst 10 s"));
    });
}

#[test]
fn shares_are_met_within_three_points_by_every_route_and_kind_of_launch() {
    let kinds = [
        "us=2000",
        "us=2000 by=ex streams=1",
        "us=2000 by=cooperative",
        "us=2000 by=graph per-step=20",
        "us=50 per-step=2000",
    ];
    let cases = [25, 50, 75].into_iter().flat_map(|percent| kinds.map(|kind| (percent, kind)));
    side_by_side(cases.zip(ROUTES.into_iter().cycle()), |((percent, kind), route)| {
        let machine = Machine::new(&[Card::H200]);
        let container = machine.container("force", &[(0, 8192, percent)]);
        let mut tenant = done(working(&container, route, &format!("ms=9000 {kind}")));
        let (wanted, case) = (f64::from(percent), format!("{percent}%, {kind}, {route}"));
        assert_within(wanted - 3.0..=wanted + 3.0, share(&mut tenant, 1, 9), &case);
    });
}

#[test]
fn neighbours_get_their_shares_within_five_points() {
    // A share of 0 is no limit and no promise: that tenant gets what is left.
    let cases = [("force", 70, 65.0), ("default", 70, 65.0), ("default", 0, 50.0)];
    side_by_side(cases, |(policy, other, least)| {
        let is_met = |_| {
            let machine = Machine::new(&[Card::H200]);
            let tenants = [30, other].map(|percent| {
                let container = machine.container(policy, &[(0, 8192, percent)]);
                working(&container, "runtime", "ms=9000 us=2000")
            });
            let [small, large] = tenants.map(|tenant| share(&mut done(tenant), 1, 9));
            assert_within(0.0..=35.0, small, &format!("30 beside {other}, {policy}"));
            assert_within(0.0..=75.0, large, &format!("{other} beside 30, {policy}"));
            small >= 25.0 && large >= least
        };
        // The shares fill the card, so time is lost whenever other tests keep a tenant from waking
        // for its turn. No run may pass a share, and one must reach them.
        assert!((0..5).any(is_met), "30 and {other} are never reached under {policy}");
    });
}

#[test]
fn a_container_s_processes_divide_one_share() {
    let machine = Machine::new(&[Card::H200]);
    let container = machine.container("force", &[(0, 8192, 40)]);
    let tenants = ROUTES.map(|route| working(&container, route, "ms=10000 us=2000 per-step=10"));
    let together = tenants.map(|tenant| share(&mut done(tenant), 1, 9)).iter().sum();
    assert_within(36.0..=44.0, together, "four processes at 40");
}

#[test]
fn the_default_policy_limits_only_while_a_neighbour_is_active_and_disable_never() {
    side_by_side([("default", 20.0..=30.0), ("disable", 90.0..=100.0)], |(policy, in_company)| {
        let machine = Machine::new(&[Card::H200]);
        let container = machine.container(policy, &[(0, 8192, 25)]);
        let tenant = working(&container, "linked", "ms=14000 us=2000 per-step=100");
        thread::sleep(Duration::from_secs(2));
        let mut neighbour = machine.container("default", &[(0, 8192, 25)]).tenant("linked");
        neighbour.must("launch 1 us=10");
        let mut tenant = done(tenant);
        assert_within(90.0..=100.0, share(&mut tenant, 0, 2), &format!("{policy}, before"));
        assert_within(in_company, share(&mut tenant, 4, 7), &format!("{policy}, in company"));
        assert_within(90.0..=100.0, share(&mut tenant, 11, 14), &format!("{policy}, after"));
    });
}

#[test]
fn gaps_and_overlaps_are_not_charged() {
    let cases = [
        "us=1500 per-step=2 rest-us=25000",
        "us=30 gap-us=200 per-step=100",
        "us=2000 streams=4",
        "us=100 streams=2 per-step=500",
    ];
    side_by_side(cases, |work| {
        let machine = Machine::new(&[Card::H200]);
        let container = machine.container("force", &[(0, 8192, 25)]);
        let mut tenant = done(working(&container, "runtime", &format!("ms=4000 {work}")));
        let busy = tenant.must("busy 0 100000")[0] as f64;
        tenant.finish();
        assert_within(92.0..=115.0, 100.0 * charged(&container) / busy, work);
    });
}

#[test]
fn a_program_that_never_waits_cannot_queue_far_ahead_of_its_share() {
    let machine = Machine::new(&[Card::H200]);
    let container = machine.container("force", &[(0, 8192, 25)]);
    let mut tenant = done(working(&container, "linked", "ms=1 us=20000 per-step=75"));
    assert_within(20.0..=40.0, share(&mut tenant, 0, 2), "the first two seconds");
}

#[test]
fn a_neighbour_that_idles_stops_dies_or_scribbles_blocks_nobody() {
    side_by_side(["idles", "stops", "dies", "scribbles"], |fate| {
        let machine = Machine::new(&[Card::H200]);
        let container = machine.container("force", &[(0, 8192, 50)]);
        let tenant = working(&container, "dlsym", "ms=6000 us=2000");
        let length = if fate == "idles" { 1000 } else { 60_000 };
        let other = machine.container("force", &[(0, 8192, 99)]);
        let mut neighbour = working(&other, "dlsym", &format!("ms={length} us=2000"));
        thread::sleep(Duration::from_secs(1));
        match fate {
            "idles" => neighbour = done(neighbour),
            "stops" => neighbour.signal(libc::SIGSTOP),
            _ => neighbour.kill(),
        }
        if fate == "scribbles" {
            for junk in [&[0xff; 64][..], &[0x7f; 64], &[]] {
                fs::write(other.file(&format!("turn-1-{}", uuid(0))), junk).unwrap();
                thread::sleep(Duration::from_millis(100));
            }
        }
        let mut tenant = done(tenant);
        let worst = (1..6).map(|from| share(&mut tenant, from, from + 1)).fold(100.0, f64::min);
        assert_within(20.0..=55.0, worst, &format!("{fate}, the worst second"));
        assert_within(46.0..=54.0, share(&mut tenant, 3, 6), fate);
        drop(neighbour);
    });
}

#[test]
fn each_of_two_cards_has_its_own_share() {
    let machine = Machine::new(&[Card::H200, Card::H200]);
    let container = machine.container("force", &[(0, 8192, 20), (1, 8192, 60)]);
    let first = working(&container, "linked", "ms=5000");
    let mut second = container.tenant("linked");
    second.must("use 1");
    second.must("work ms=5000 streams=1");
    assert_within(17.0..=23.0, share(&mut done(first), 1, 5), "the first card");
    assert_within(57.0..=63.0, share(&mut second, 1, 5), "the second card");
}

#[test]
fn a_capture_survives_launches_pools_and_measurements_around_it() {
    side_by_side(ROUTES, |route| {
        let machine = Machine::new(&[Card::H200]);
        let container = machine.container("force", &[(0, 8192, 30)]);
        let mut tenant = container.tenant(route);
        tenant.must("capture-amid-work");
        // Two batches of 30 ms and the graph, whose capture costs nothing.
        eventually(|| (85e3..110e3).contains(&charged(&container)));
        assert_eq!(tenant.finish(), "");
    });
}

#[test]
fn a_debt_from_before_the_machine_restarted_is_forgotten() {
    let machine = Machine::new(&[Card::H200]);
    let container = machine.container("force", &[(0, 8192, 30)]);
    let far_ahead = (u64::MAX / 2).to_le_bytes();
    let state = [&b"STOWAGE\x01"[..], &[0; 64], &far_ahead, &[0; 8], &far_ahead].concat();
    fs::write(container.file("state"), state).unwrap();
    assert_eq!(container.tenant("linked").ask("launch 10"), Ok(vec![]));
}

#[test]
fn a_tenant_without_a_share_gives_way_to_an_urgent_one_and_a_tenant_with_one_does_not() {
    side_by_side([(0, 1.0..=15.0), (30, 24.0..=36.0)], |(percent, expected)| {
        let machine = Machine::new(&[Card::H200]);
        let [serving, batch] =
            [0, percent].map(|percent| machine.container("default", &[(0, 8192, percent)]));
        let mut urgent = Tenant::start(serving.command("runtime").env("CUDA_TASK_PRIORITY", "0"));
        urgent.must("use 0");
        urgent.send("work ms=5000 us=2000 per-step=5");
        let mut other = done(working(&batch, "runtime", "ms=9000 us=2000 per-step=5"));
        done(urgent);
        assert_within(
            expected,
            share(&mut other, 1, 4),
            &format!("{percent}% beside an urgent tenant"),
        );
        if percent == 0 {
            assert_within(70.0..=100.0, share(&mut other, 6, 9), "once that has ended");
        }
    });
}
