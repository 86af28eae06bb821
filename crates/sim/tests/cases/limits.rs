//! One object that asks too much is refused by name, and the pod beside it runs.

use serde_json::{Value, json};
use stowage_api::limits;
use stowage_api::wording::Figure;
use stowage_sim::State::*;

use crate::cluster::*;

fn many(count: usize, item: impl Fn(usize) -> Value) -> Value {
    (0..count).map(item).collect()
}

fn listed(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(",")
}

/// A pod that has `count` of what the limit counts. `None` for a limit on another kind of object.
fn pod_with(what: &str, count: usize) -> Option<Manifest> {
    let (plain, card) = (pod("p"), slice("p", 1));
    let member = plain.clone().gang("g", 1);
    let node_terms = "spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution";
    let name = |number: usize| format!("x{number}");
    Some(match what {
        "containers" => plain.with("spec/containers", many(count, |at| json!({"name": name(at)}))),
        "containers that ask for devices" => {
            let limits = json!({"limits": {"nvidia.com/gpu": 1}});
            let container = |at| json!({"name": name(at), "resources": limits});
            plain.with("spec/initContainers", many(count, container))
        }
        "different resources" => {
            (0..count).fold(plain, |pod, at| pod.limit(&format!("a.b/r{at}"), 0))
        }
        "labels" => (0..count).fold(plain, |pod, at| pod.label(&name(at), "")),
        "volumes" => plain.with("spec/volumes", many(count, |at| json!({"name": name(at)}))),
        "ports" => plain
            .with("spec/containers/0/ports", many(count, |at| json!({"containerPort": at + 1}))),
        "tolerations" => plain.with("spec/tolerations", many(count, |at| json!({"key": name(at)}))),
        "pod affinity terms and spread constraints" => {
            let rule = |at| json!({"maxSkew": 1, "topologyKey": name(at), "whenUnsatisfiable": "ScheduleAnyway"});
            plain.with("spec/topologySpreadConstraints", many(count, rule))
        }
        "selector terms and expressions" => {
            let tests = many(count - 1, |at| json!({"key": name(at), "operator": "DoesNotExist"}));
            plain.with(node_terms, json!({"nodeSelectorTerms": [{"matchExpressions": tests}]}))
        }
        "values in selectors" => {
            let test = json!({"key": "k", "operator": "NotIn", "values": many(count, |at| name(at).into())});
            plain.with(node_terms, json!({"nodeSelectorTerms": [{"matchExpressions": [test]}]}))
        }
        "card models, ids and modes to choose by" => {
            card.annotate("nvidia.com/nouse-gputype", &listed(count, name))
        }
        "characters in a card's model, id or mode" => {
            card.annotate("nvidia.com/nouse-gpuuuid", &"x".repeat(count))
        }
        "card policies" => {
            card.annotate("hami.io/gpu-scheduler-policy", &listed(count, |_| "numa".into()))
        }
        "characters in the name of a gang" => plain.gang(&"x".repeat(count), 1),
        "linked gangs" => member.annotate(
            "gang.scheduling.koordinator.sh/groups",
            &many(count, |_| "g".into()).to_string(),
        ),
        "preferred levels" => member.annotate("stowage.dev/gather-preferred", &listed(count, name)),
        "characters in the name of a level" => {
            member.annotate("stowage.dev/gather-preferred", &"x".repeat(count))
        }
        _ => return None,
    })
}

#[test]
fn a_pod_at_a_limit_runs_and_one_past_it_is_refused() {
    let mut tested = 0;
    for limit in limits::ALL {
        let outcome = |count| {
            Some(run([node("n", &[16_000; 2]), pod_with(limit.what, count)?, slice("good", 1)]))
        };
        let Some((at, past)) = outcome(limit.most).zip(outcome(limit.most + 1)) else { continue };
        assert_eq!(at.names(Running), "p good", "{}: {}", limit.what, at.message("p"));
        assert_eq!((past.names(Refused), past.names(Running)), ("p".into(), "good".into()));
        past.assert_says(
            "p",
            &format!("{}, and the limit is {}", limit.what, Figure(limit.most as i128)),
        );
        tested += 1;
    }
    // The others are a quota's, a budget's, a pod group's, and one with which a pod waits for a Reservation.
    assert_eq!(tested, limits::ALL.len() - 6);
    let long =
        pod("p").annotate("scheduling.koordinator.sh/reservation-affinity", &" ".repeat(4097));
    assert_eq!(run([long]).names(Refused), "p");
}

#[test]
fn a_pod_group_past_a_limit_stops_only_its_own_pods() {
    let roles = |count| (0..count).map(|at| (format!("r{at}"), json!(0))).collect::<Value>();
    let nested = |depth| {
        many(
            depth,
            |at| json!({"name": format!("s{}", at + 1), "parent": (at > 0).then(|| format!("s{at}"))}),
        )
    };
    let keys =
        |count| json!([{"name": "s", "matchLabelKeys": many(count, |at| format!("k{at}").into())}]);
    let (volcano, kai) = ("scheduling.volcano.sh/v1beta1", "scheduling.run.ai/v2alpha2");
    let cases: [(_, _, usize, &dyn Fn(usize) -> Value); 3] = [
        (volcano, "minTaskMember", 256, &roles),
        (kai, "subGroups", 8, &nested),
        (volcano, "subGroupPolicy", 64, &keys),
    ];
    for (version, field, most, value) in cases {
        let with = |count| {
            let group = object(version, "PodGroup", "g").with("spec", json!({field: value(count)}));
            run([
                bare_node("n"),
                group,
                pod("member").annotate("scheduling.k8s.io/group-name", "g"),
                pod("p"),
            ])
        };
        assert_eq!(
            (with(most).names(Running), with(most + 1).names(Running)),
            ("member p".into(), "p".into())
        );
        with(most + 1).assert_says("member", &format!("and the limit is {most}"));
    }
    let segments = |count: u32| {
        let member = pod("m").gang("g", count).annotate("kueue.x-k8s.io/podset-slice-size", "1");
        let member = member
            .annotate("kueue.x-k8s.io/podset-slice-required-topology", "kubernetes.io/hostname");
        run([bare_node("n").with("status/allocatable/pods", 600), member.times(count)])
    };
    assert_eq!(segments(512).count("m", Running), 512);
    segments(513).assert_says("m-0", "more than 512 subgroups and segments");
}

#[test]
fn a_budget_past_its_limit_protects_nothing() {
    for (expressions, running) in [(64, "low"), (65, "high")] {
        let absent = |key| json!({"key": format!("k{key}"), "operator": "DoesNotExist"});
        let selector =
            json!({"matchExpressions": (0..expressions).map(absent).collect::<Vec<_>>()});
        let spec = json!({"maxUnavailable": 0, "selector": selector});
        let budget = object("policy/v1", "PodDisruptionBudget", "b").with("spec", spec);
        let high = whole("high", 1).priority(9).after("1m");
        assert_eq!(
            run([node("n", &[16_000]), budget, whole("low", 1), high]).names(Running),
            running
        );
    }
}

#[test]
fn a_quota_with_too_many_resources_stops_only_its_own_pods() {
    let max: Value = (0..65).map(|number| (format!("a.b/r{number}"), json!(1))).collect();
    let run =
        run([bare_node("n"), quota_of("a", json!({}), max), pod("own").namespace("a"), pod("p")]);
    assert_eq!(run.names(Running), "p");
    run.assert_says("own", "65 resources in one list, and the limit is 64");
}

#[test]
fn a_chain_of_links_is_followed_only_so_far() {
    let chain = |length: usize| {
        let gang = move |number: usize| {
            let next = json!([((number + 1) % length).to_string()]).to_string();
            let member = pod(&format!("p{number}")).gang(&number.to_string(), 1);
            member.annotate("gang.scheduling.koordinator.sh/groups", &next)
        };
        run((0..length).map(gang).chain([bare_node("n")]))
    };
    assert_eq!(chain(64).count("p", Running), 64);
    chain(65).assert_says("p0", "its links lead to more than 64 gangs");
}

#[test]
fn a_bound_pod_past_the_limits_still_holds_its_resources() {
    let bound = pod_with("tolerations", 300).unwrap().limit("cpu", 64).running("n", "");
    run([bare_node("n"), bound, pod("other").limit("cpu", 1)])
        .assert_says("other", "most free is 0");
}

#[test]
fn the_manual_gives_every_limit() {
    let manual = include_str!("../../../../docs/security.md");
    for limit in limits::ALL {
        let row = format!("| {} | {} |", limit.what, Figure(limit.most as i128));
        assert!(manual.to_lowercase().contains(&row), "{row} is missing");
    }
}
