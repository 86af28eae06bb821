//! Nothing that a tenant writes spends another team's quota, or keeps what it has borrowed.

use serde_json::json;
use stowage_api::keys::{OPEN_TO, QUOTA};
use stowage_sim::State::*;

use crate::cluster::*;

const LABELS: [(&str, &str); 2] = [
    ("scheduling.koordinator.sh/disable-preemptible", "true"),
    ("quota.scheduling.koordinator.sh/preemptible", "false"),
];
const SYSTEM: i32 = 2_000_000_000;

fn cards(count: usize) -> Manifest {
    node("n", &vec![16_000; count])
}

/// A pod of the team whose letter its name starts with.
fn of_team(name: &str, cards: u32) -> Manifest {
    whole(name, cards).namespace(&name[..1])
}

fn budget(namespace: &str, labels: serde_json::Value) -> Manifest {
    let spec = json!({"maxUnavailable": 0, "selector": {"matchLabels": labels}});
    object("policy/v1", "PodDisruptionBudget", "none").namespace(namespace).with("spec", spec)
}

#[test]
fn a_pod_may_name_only_a_quota_that_is_open_to_its_namespace() {
    let asking = || of_team("a", 1).label(QUOTA, "b");
    let closed = run([cards(1), quota("b", 1, 1).annotate(OPEN_TO, r#"["c"]"#), asking()]);
    closed.assert_says(
        "a",
        r#"kubectl -n b annotate elasticquotas.scheduling.sigs.k8s.io b --overwrite stowage.dev/open-to='["c","a"]'"#,
    );
    let child = quota("b", 1, 1).label("quota.scheduling.koordinator.sh/parent", "root");
    for opened in [
        vec![quota("b", 1, 1).annotate(OPEN_TO, r#"["c","a"]"#)],
        vec![quota("b", 1, 1).annotate(OPEN_TO, " * ")],
        vec![quota("b", 1, 1).annotate("quota.scheduling.koordinator.sh/namespaces", r#"["a"]"#)],
        vec![quota("b", 1, 1).namespace("a")],
        vec![quota("root", 1, 1).annotate(OPEN_TO, "*"), child],
    ] {
        let open = run(opened.into_iter().chain([cards(1), asking()]));
        assert_eq!((open.names(Running), open.used("b")), ("a".to_owned(), 1000));
    }
    let unreadable = run([cards(1), quota("b", 1, 1).annotate(OPEN_TO, "a"), asking()]);
    unreadable.assert_says("a", "is not open to namespace a");
    run([cards(1), asking()]).assert_says("a", r#"there is no quota "b""#);
}

#[test]
fn a_pod_that_something_else_has_bound_is_charged_to_its_namespace() {
    let thief = of_team("a", 1).label(QUOTA, "b").running("n", "g0,NVIDIA,16000,100:;");
    let run = run([cards(2), quota("a", 1, 1), quota("b", 1, 1), thief, of_team("b", 1)]);
    assert_eq!((run.used("a"), run.used("b"), run.count("", Running)), (1000, 1000, 2));
}

#[test]
fn whatever_a_borrower_writes_the_owner_gets_its_guarantee() {
    let borrower = || of_team("a", 2);
    let launcher = pod("a-launcher").namespace("a").gang("g", 2);
    let mirror = borrower().annotate("kubernetes.io/config.mirror", "x");
    let cpus_only = quota_of("a", json!({"cpu": 64}), json!({}));
    let only_max = quota_of("a", json!({}), json!({"nvidia.com/gpu": 2}));
    let tries = [
        vec![borrower()],
        vec![quota("a", 0, 2), borrower().label(LABELS[0].0, LABELS[0].1)],
        vec![only_max, borrower().label(LABELS[1].0, LABELS[1].1)],
        vec![quota("a", 0, 2), borrower(), budget("a", json!({}))],
        vec![quota("a", 0, 2), borrower().priority(SYSTEM)],
        vec![quota("a", 0, 2), mirror.running("n", "g0,NVIDIA,16000,100:g1,NVIDIA,16000,100:;")],
        vec![cpus_only, borrower().limit("cpu", 1)],
        vec![borrower().gang("g", 2), launcher.clone()],
        vec![quota("a", 0, 2), borrower().gang("g", 2), launcher.label(LABELS[0].0, "true")],
    ];
    for (number, objects) in tries.into_iter().enumerate() {
        let owner = [cards(2), quota("b", 2, 2), of_team("b", 2).after("1m")];
        let run = run(objects.into_iter().chain(owner));
        assert_eq!((run.names(Running), run.bound_at("b")), ("b".into(), Some(60)), "try {number}");
    }
}

#[test]
fn reclaim_takes_the_unprotected_then_those_under_a_budget_then_the_labelled() {
    let victims = |wanted| {
        let run = run([
            cards(3),
            quota("a", 0, 3),
            quota("b", 3, 3),
            budget("a", json!({"app": "served"})),
            of_team("a-plain", 1).priority(9),
            of_team("a-budget", 1).label("app", "served").priority(5),
            of_team("a-label", 1).label(LABELS[0].0, LABELS[0].1),
            of_team("b", wanted).after("1m"),
        ]);
        run.names(Evicted)
    };
    assert_eq!([1, 2, 3].map(victims), ["a-plain", "a-plain a-budget", "a-plain a-budget a-label"]);
}

#[test]
fn a_label_holds_against_priority_and_within_the_guarantee_against_reclaim() {
    for (key, value) in LABELS {
        let on = |node: &str, pod: Manifest| {
            pod.with("spec/nodeSelector", json!({"kubernetes.io/hostname": node}))
        };
        let run = run([
            cards(1),
            node("other", &[16_000]),
            quota("a", 1, 2),
            quota("b", 1, 1),
            on("n", of_team("a-label", 1).label(key, value)),
            on("other", of_team("a-borrower", 1)),
            on("n", of_team("a-urgent", 1).priority(9).after("1m")),
            on("n", of_team("b", 1).after("1m")),
        ]);
        assert_eq!(run.names(Running), "a-label a-borrower");
    }
}

#[test]
fn a_system_priority_outranks_a_guarantee_only_in_a_system_namespace() {
    for (namespace, running) in [("a", "b"), ("kube-system", "critical")] {
        let critical = whole("critical", 1).namespace(namespace).priority(SYSTEM).after("1m");
        assert_eq!(
            run([cards(1), quota("b", 1, 1), of_team("b", 1), critical]).names(Running),
            running
        );
    }
}

#[test]
fn a_borrower_gets_its_grace_period_up_to_five_minutes() {
    let slow = |seconds: u32| {
        let pod = of_team("a", 1).with("spec/terminationGracePeriodSeconds", seconds);
        pod.annotate("stowage.dev/stops-in", &format!("{seconds}s"))
    };
    let owner = |priority| of_team("b", 1).priority(priority).after("1m");
    for (seconds, priority, bound_at) in [(100, 0, 160), (31_536_000, 0, 360), (31_536_000, 9, 360)]
    {
        let run = run([cards(1), quota("b", 1, 1), slow(seconds), owner(priority)]);
        assert_eq!(run.bound_at("b"), Some(bound_at));
    }
    // The tenant has another of its own pods set off the long shutdown first.
    let accomplice = |name| of_team(name, 1).priority(9).after("10s");
    for guarantee in [vec![], vec![quota("a", 0, 2)]] {
        let objects = [cards(1), quota("b", 1, 1), slow(31_536_000), accomplice("a2"), owner(0)];
        assert_eq!(run(objects.into_iter().chain(guarantee)).bound_at("b"), Some(360));
    }
    // It does so while the owner waits already, still beyond its guarantee.
    let run = run([
        cards(1),
        node("other", &[16_000]).label("small", "true"),
        quota("a", 0, 2),
        quota("b", 1, 2),
        of_team("b-brief", 1).with("spec/nodeSelector", json!({"small": "true"})).lasts("1m"),
        slow(31_536_000),
        of_team("b", 1)
            .with("spec/nodeSelector", json!({"kubernetes.io/hostname": "n"}))
            .after("5s"),
        accomplice("a2"),
    ]);
    assert_eq!(run.bound_at("b"), Some(360));
}

#[test]
fn an_owner_starts_as_soon_as_a_borrower_that_outlasts_its_kill_has_gone() {
    let memory = |mib: u32| json!({"nvidia.com/gpumem": mib});
    let member = |name, cards| of_team(name, cards).gang("g", 2);
    let run = run([
        node("n0", &[8000, 16_000]),
        node("n1", &[8000, 8000]),
        quota_of("a", memory(16_000), json!({})),
        quota_of("b", memory(8000), json!({})),
        member("b-slow", 2).annotate("stowage.dev/stops-in", "2000s").times(2),
        member("b-urgent", 1).priority(1),
        of_team("a1", 1),
        of_team("a2", 1),
    ]);
    assert_eq!((run.bound_at("a1"), run.count("b", Evicted)), (Some(2001), 2));
}

#[test]
fn a_guarantee_holds_in_whatever_measure_it_is_written() {
    let no_cores = slice("a", 16_000).namespace("a");
    for (min, borrower) in [
        (json!({"nvidia.com/gpucores": 100}), no_cores),
        (json!({"nvidia.com/gpu": 1, "nvidia.com/gpu.T4": 0}), of_team("a", 1)),
    ] {
        let owner = [quota_of("b", min, json!({})), of_team("b", 1).after("1m")];
        let run = run([cards(1), borrower].into_iter().chain(owner));
        assert_eq!(run.names(Running), "b");
    }
}

#[test]
fn a_link_into_another_namespace_needs_that_gang_s_consent() {
    const GROUPS: &str = "gang.scheduling.koordinator.sh/groups";
    let linked = |name| of_team(name, 1).gang("g", 1).annotate(GROUPS, r#"["a/g","b/g"]"#);
    let one_sided = run([cards(1), linked("a"), of_team("b", 1).gang("g", 1)]);
    assert_eq!(one_sided.names(Running), "b");
    one_sided.assert_says("a", "waits until a gang of that name links back");
    assert_eq!(run([cards(2), linked("a"), linked("b")]).names(Running), "a b");
    let further = linked("b").annotate(GROUPS, r#"["a/g","b/g","b/secret"]"#);
    let held_up = run([cards(2), linked("a"), further]);
    held_up.assert_says("a", "a gang of namespace b has no PodGroup");
    held_up.assert_says("b", "gang b/secret has no PodGroup");
}

#[test]
fn messages_name_another_team_and_never_its_pods() {
    let run = run([
        cards(1),
        node("closed", &[16_000]),
        quota("b", 1, 1),
        quota("c", 1, 1),
        of_team("c-secret", 1).running("closed", ""),
        of_team("a", 1),
        of_team("b-secret", 1).after("1m"),
        of_team("d", 1).after("2m"),
    ]);
    let eviction = run.pod("a").eviction.as_deref().unwrap();
    assert_eq!(eviction, "preempted by a pod of namespace b, whose quota takes back what it lent");
    run.assert_says("d", "closed because a pod of namespace c uses some");
}
