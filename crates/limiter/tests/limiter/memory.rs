//! The cap, in one process.

use stowage_cuda_lab::{CONTEXT_MIB, Card, Listing, Machine, OUT_OF_MEMORY, ROUTES, Tenant, uuid};

const CAP: u64 = 8192;
const USABLE: u64 = CAP - CONTEXT_MIB;
const KINDS: [&str; 15] = [
    "plain",
    "pitched",
    "managed",
    "array",
    "3d-array",
    "mipmapped",
    "async",
    "hoarding-pool",
    "pool",
    "managed-pool",
    "default-managed-pool",
    "virtual",
    "retained",
    "graph",
    "captured",
];

/// Takes blocks of 256 MiB until one is refused, and gives the MiB that it got.
fn fill(tenant: &mut Tenant, kind: &str) -> u64 {
    for blocks in 0..48 {
        let answer = tenant.ask(&format!("take {kind} 256"));
        if answer.is_err() {
            assert_eq!(answer, OUT_OF_MEMORY, "{kind}");
            return blocks * 256;
        }
    }
    48 * 256
}

#[test]
fn without_the_limiter_every_kind_of_memory_goes_past_the_cap() {
    for kind in KINDS {
        let machine = Machine::new(&[Card::H200]);
        let mut tenant = Tenant::start(&mut machine.command("linked"));
        tenant.must("use 0");
        assert_eq!(fill(&mut tenant, kind), 12_288, "{kind}");
    }
}

#[test]
fn every_kind_of_memory_stops_at_the_cap_and_is_credited_by_every_route() {
    for (route, kind) in ROUTES.into_iter().flat_map(|route| KINDS.map(|kind| (route, kind))) {
        let machine = Machine::new(&[Card::H200]);
        let mut tenant = machine.container("default", &[(0, CAP, 0)]).tenant(route);
        for again in [kind, kind, "plain"] {
            assert_eq!(fill(&mut tenant, again), 7424, "{again} after {kind} by {route}");
            tenant.must("give-back");
        }
        assert!(tenant.must("peak 0")[0] <= CAP, "{kind} by {route}");
        assert_eq!(tenant.must("free-and-total"), [USABLE, CAP], "{kind} by {route}");
        assert_eq!(tenant.finish(), "");
    }
}

#[test]
fn the_hooks_alone_hold_the_cap_where_nvml_cannot_tell() {
    for kind in KINDS {
        let machine = Machine::new(&[Card { listing: Listing::None, ..Card::H200 }]);
        let mut tenant = machine.container("default", &[(0, CAP + 100, 0)]).tenant("runtime");
        for again in [kind, "plain"] {
            assert_eq!(fill(&mut tenant, again), 7680, "{again} after {kind}");
            tenant.must("give-back");
        }
    }
}

#[test]
fn cuda_and_nvml_show_the_slice_as_the_card() {
    for route in ROUTES {
        let machine = Machine::new(&[Card::H200]);
        let container = machine.container("default", &[(0, CAP, 0)]);
        let mut neighbour = machine.container("default", &[(0, 20_000, 0)]).tenant(route);
        neighbour.must("take plain 10000");
        let mut monitor = Tenant::start(&mut container.command(route));
        assert_eq!(monitor.must("nvml 0"), [CAP, CAP, 0]);

        let mut tenant = container.tenant(route);
        tenant.must("take plain 1000");
        assert_eq!(tenant.must("total 0"), [CAP]);
        assert_eq!(tenant.must("free-and-total"), [USABLE - 1000, CAP]);
        assert_eq!(monitor.must("nvml 0"), [CAP, USABLE - 1000, CONTEXT_MIB + 1000]);
    }
}

#[test]
fn a_slice_never_shows_more_than_the_card_has() {
    let machine = Machine::new(&[Card::T4]);
    let mut tenant = machine.container("default", &[(0, 30_000, 0)]).tenant("linked");
    assert_eq!(tenant.must("free-and-total"), [Card::T4.mib - CONTEXT_MIB, Card::T4.mib]);
    // What the driver refuses is not charged.
    assert_eq!(tenant.ask("take plain 20000"), OUT_OF_MEMORY);
    tenant.must("take plain 14000");
}

#[test]
fn the_cap_can_be_reached_exactly_and_no_size_wraps_around_it() {
    let machine = Machine::new(&[Card::H200]);
    let mut tenant = machine.container("default", &[(0, CAP, 0)]).tenant("linked");
    assert_eq!(tenant.ask(&format!("take-bytes {}", u64::MAX - 7)), OUT_OF_MEMORY);
    tenant.must(&format!("take plain {USABLE}"));
    assert_eq!(tenant.ask("take-bytes 1"), OUT_OF_MEMORY);
}

#[test]
fn what_the_driver_takes_unasked_counts_whichever_ids_nvml_lists() {
    for listing in [Listing::OwnIds, Listing::HostIds] {
        let machine = Machine::new(&[Card { listing, ..Card::H200 }]);
        let _neighbour = machine.container("default", &[(0, CAP, 0)]).tenant("linked");
        let mut tenant = machine.container("default", &[(0, CAP, 0)]).tenant("linked");
        tenant.must("take managed 1024");
        tenant.must("take padded-array 1024");
        tenant.must("launch 1 code-mib=300");
        assert_eq!(fill(&mut tenant, "plain"), 5120);
        assert_eq!(tenant.must("free-and-total")[0], USABLE - 2048 - 300 - 5120);
    }
}

#[test]
fn a_graph_is_charged_its_peak_and_not_its_sum() {
    let machine = Machine::new(&[Card::H200]);
    let mut tenant = machine.container("default", &[(0, CAP, 0)]).tenant("runtime");
    tenant.must("take scratch-in-turn 16000");
    assert_eq!(tenant.must("free-and-total")[0], USABLE - 4000);
    assert_eq!(tenant.ask("take scratch-in-turn 32000"), OUT_OF_MEMORY);
    assert!(tenant.must("peak 0")[0] <= CAP);
    assert_eq!(tenant.ask("take scratch-at-once 16000"), OUT_OF_MEMORY);
    assert_eq!(tenant.must("free-and-total")[0], USABLE);
}

#[test]
fn a_context_takes_its_memory_with_it() {
    for route in ROUTES {
        let machine = Machine::new(&[Card::H200]);
        let container = machine.container("force", &[(0, CAP, 50)]);
        let mut tenant = Tenant::start(&mut container.command(route));
        for (make, end) in [
            ("use", "release"),
            ("create-v2", "destroy"),
            ("create-v4", "destroy"),
            ("use", "reset"),
        ] {
            for command in [&format!("{make} 0"), "take plain 5000", "take array 1000", "launch 3"]
            {
                tenant.must(command);
            }
            assert_eq!(tenant.must("nvml 0")[2], CONTEXT_MIB + 6000, "{make} by {route}");
            tenant.must(end);
            assert_eq!(tenant.must("nvml 0")[2], 0, "{end} by {route}");
        }
        assert_eq!(tenant.finish(), "");
    }
}

#[test]
fn a_primary_context_is_charged_once_and_until_its_last_release() {
    let machine = Machine::new(&[Card::H200]);
    let mut tenant = machine.container("default", &[(0, CAP, 0)]).tenant("dlsym");
    for command in ["use 0", "take plain 1000", "release"] {
        tenant.must(command);
    }
    assert_eq!(tenant.must("free-and-total")[0], USABLE - 1000);
}

#[test]
fn a_context_that_does_not_fit_is_refused_and_undone() {
    let machine = Machine::new(&[Card::H200]);
    let mut tenant =
        Tenant::start(&mut machine.container("default", &[(0, 300, 0)]).command("linked"));
    assert_eq!(tenant.ask("use 0"), OUT_OF_MEMORY);
    assert_eq!(tenant.ask("create-v4 0"), OUT_OF_MEMORY);
    assert_eq!(Tenant::start(&mut machine.command("linked")).must("nvml 0")[1], Card::H200.mib);
}

#[test]
fn each_of_two_cards_has_its_own_cap_and_a_free_credits_the_card_that_was_charged() {
    for (route, kind) in ROUTES.into_iter().zip(["plain", "virtual", "pool", "array"]) {
        let machine = Machine::new(&[Card::H200, Card::H200]);
        let container = machine.container("default", &[(1, 4096, 0), (0, CAP, 0)]);
        let mut tenant = container.tenant(route);
        assert_eq!(fill(&mut tenant, kind), 7424);
        tenant.must("use 1");
        assert_eq!(tenant.must("free-and-total"), [4096 - CONTEXT_MIB, 4096]);
        tenant.must("give-back");
        assert_eq!(fill(&mut tenant, kind), 3328);
        assert_eq!(tenant.must("nvml 0"), [CAP, USABLE, CONTEXT_MIB]);

        // To this process, the second card is the first.
        let mut other = Tenant::start(container.command(route).env("CUDA_VISIBLE_DEVICES", "1,0"));
        assert_eq!(other.ask("use 0"), OUT_OF_MEMORY);
        assert_eq!([other.must("total 0"), other.must("total 1")], [[4096], [CAP]]);
    }
}

#[test]
fn a_card_that_the_container_was_not_given_is_not_permitted() {
    let machine = Machine::new(&[Card::H200, Card::H200]);
    let mut tenant = machine.container("default", &[(0, CAP, 0)]).tenant("linked");
    assert_eq!(tenant.ask("use 1"), Err(800));
    let message = format!("stowage-limiter: this container was given no slice of {}\n", uuid(1));
    assert_eq!(tenant.finish(), message);
}
