//! A waiting pod is told what really keeps it waiting, and capacity is not reserved in vain.

use serde_json::json;
use stowage_core::model::ObjectKey;
use stowage_core::reason::{Cause, Other, Rejection};
use stowage_core::snapshot::explanation::Finding;
use stowage_core::{Event, Scheduler};
use stowage_sim::State::*;

use crate::cluster::*;

/// A gang that needs both nodes, a pod in its way, and a small pod of another team that comes later.
fn starving_gang(in_the_way: Manifest) -> Run {
    run([
        node("n0", &[16_000; 2]),
        node("n1", &[16_000; 2]),
        in_the_way,
        whole("member", 2).gang("g", 2).times(2),
        whole("small", 1).namespace("b").after("10m"),
    ])
}

#[test]
fn capacity_is_not_reserved_for_ever_for_a_pod_that_does_not_end() {
    let service = whole("service", 1);
    let job = service.clone().with("spec/restartPolicy", "Never");
    let far_deadline = job.clone().with("spec/activeDeadlineSeconds", 31_536_000);
    for (in_the_way, hours) in [(service, 1), (job, 24), (far_deadline, 24)] {
        let run = starving_gang(in_the_way);
        assert_eq!(run.bound_at("small"), Some(300 + hours * 3600));
        assert!(!run.message("member-0").contains("reserved"));
    }
}

#[test]
fn capacity_stays_reserved_for_a_gang_that_will_start() {
    let three_days = whole("job", 1).lasts("72h").with("spec/activeDeadlineSeconds", 72 * 3600);
    for (in_the_way, hours) in [(whole("job", 1).lasts("20h"), 20), (three_days, 72)] {
        let run = starving_gang(in_the_way);
        assert_eq!((run.bound_at("member-0"), run.bound_at("small")), (Some(hours * 3600), None));
    }
}

/// A simulation runs until no reservation is left, so this steps the scheduler itself.
#[test]
fn a_pod_that_a_reservation_keeps_out_is_told_so() {
    let translator = default_translator();
    let mut scheduler = Scheduler::new(translator.catalog(), translator.settings());
    let mut add = |manifest: Manifest| {
        let uid = manifest.0["metadata"]["name"].clone();
        let json = manifest.with("metadata/uid", uid).0;
        scheduler.handle(match json["kind"] == "Node" {
            true => Event::Node(translator.node(&serde_json::from_value(json).unwrap()).0),
            false => translator.pod(&serde_json::from_value(json).unwrap(), OFFLINE),
        });
    };
    add(node("n", &[16_000; 2]).with("status/allocatable/pods", 9));
    add(whole("service", 1).namespace("c").running("n", "g0,NVIDIA,16000,100:;"));
    add(whole("member", 2).namespace("a").gang("secret", 1));
    scheduler.step(std::time::Duration::ZERO, 64);
    scheduler.step(std::time::Duration::from_secs(300), 64);
    let small = whole("small", 1).namespace("b").with("metadata/uid", "small");
    scheduler.handle(translator.pod(&serde_json::from_value(small.0).unwrap(), OFFLINE));

    let explained =
        scheduler.explain(&ObjectKey::new("b", "small"), None, &|_, _, _| None).unwrap();
    let Finding::Waiting { reason, .. } = explained.finding else { panic!("it should wait") };
    let holder = Other::Gang(ObjectKey::new("a", "secret"));
    assert_eq!(reason.cause, Cause::Reserved { holder: holder.clone(), node: "n".into() });
    assert_eq!(explained.groups[0].rejection, Some(Rejection::Reserved(holder)));
    assert!(translator.describe(&reason, "b").ends_with("reserved for a gang of namespace a"));
    assert!(translator.describe(&reason, "a").ends_with("reserved for gang a/secret"));
}

const OFFLINE: stowage_api::Context =
    stowage_api::Context { ours: true, epoch: jiff::Timestamp::UNIX_EPOCH, offline: true };

#[test]
fn a_member_is_held_to_the_domain_of_its_gang_and_explain_agrees() {
    let member = |name| whole(name, 1).gang("g", 2).annotate("stowage.dev/gather-required", "leaf");
    let mut run = run([
        node("near", &[16_000]).label("leaf", "a"),
        node("far", &[16_000]).label("leaf", "b"),
        member("first").running("near", "g0,NVIDIA,16000,100:;"),
        member("second"),
    ]);
    run.assert_says("second", "in leaf a, where it must stay with its running members");
    let key = ObjectKey::new("default", "second");
    let explained = run.0.scheduler.explain(&key, None, &|_, _, _| None).unwrap();
    let far = explained.groups.iter().find(|group| group.nodes == ["far".into()]).unwrap();
    assert!(matches!(far.rejection, Some(Rejection::OutsideDomain(_))));
}

#[test]
fn figures_are_those_of_the_whole_request_and_of_nodes_that_could_take_it() {
    let model_cap = quota_of("default", json!({}), json!({"nvidia.com/gpu.A10": 2}));
    run([node("n", &[16_000; 8]), model_cap, whole("p", 8)]).assert_says("p", "asks for 8, but");
    let run =
        run([node("large", &[16_000; 8]), node("small", &[16_000; 4]), whole("p", 8).times(2)]);
    let expected = "needs 8 whole cards; the cards are in use (1 node); \
                    needs 8 NVIDIA cards, and there are at most 4 on a node (1 node)";
    assert_eq!(run.message("p-1"), expected);
}

#[test]
fn a_budget_or_a_label_that_stops_a_preemption_is_named() {
    let spec = json!({"maxUnavailable": 0, "selector": {}});
    let budget = object("policy/v1", "PodDisruptionBudget", "b").with("spec", spec);
    let labelled = whole("low", 1).label("scheduling.koordinator.sh/disable-preemptible", "true");
    for (objects, safeguard) in [
        (vec![budget, whole("low", 1)], "on n, a disruption budget keeps it from evicting"),
        (vec![labelled], "on n, a protective label keeps it from evicting"),
    ] {
        let high = [node("n", &[16_000]), whole("high", 1).priority(9).after("1m")];
        let run = run(objects.into_iter().chain(high));
        assert_eq!(run.names(Running), "low");
        run.assert_says("high", safeguard);
    }
}

#[test]
fn a_tenant_s_text_cannot_steer_a_terminal() {
    let run = run([pod("p").gang("a\u{1b}[31m\n\u{202e}", 2)]);
    run.assert_says("p", r"gang default/a\u{1b}[31m\n\u{202e} has 1 of 2");
}
