//! Files as people really have them.

use serde_json::json;
use stowage_sim::State::*;

use crate::cluster::*;

const CLEAN: &str = r#"apiVersion: v1
kind: Node
metadata:
  name: n1
  labels: {driver: "1.10", spot: "true", zone: "007"}
  annotations: {hami.io/node-nvidia-register: "g0,10,16000,100,NVIDIA Ä10,0,true:"}
status: {allocatable: {cpu: "4", memory: "8589934592"}}
---
apiVersion: v1
kind: Pod
metadata: {name: "42"}
spec:
  nodeSelector: {driver: "1.10", spot: "true"}
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
    {matchExpressions: [{key: zone, operator: In, values: ["007"]}]}]}}}
  containers: [{name: main, resources: {limits: {cpu: "0.5", nvidia.com/gpu: "1", nvidia.com/gpumem: "3000"}}}]
"#;

#[test]
fn how_a_file_was_saved_changes_nothing() {
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(bytes).collect::<Vec<u8>>()
    };
    let (node, pod) = CLEAN.split_once("---").unwrap();
    let forms = [
        CLEAN.into(),
        CLEAN.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{CLEAN}").into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        format!("---\n# nothing\n---\n{CLEAN}---\n\n---\nnull\n---\n{{}}\n").into_bytes(),
        format!("{node}---{}", pod.replace('"', "")).into_bytes(),
    ];
    for form in forms {
        assert_eq!(
            run_text("", &form).unwrap().record("42"),
            "g0,NVIDIA,3000,0:;",
            "{}",
            String::from_utf8_lossy(&form)
        );
    }
}

#[test]
fn lists_are_read_with_or_without_the_kind_of_each_item() {
    let mut kindless = pod("b").0;
    kindless.as_object_mut().unwrap().retain(|key, _| key == "metadata" || key == "spec");
    let dump = json!({"apiVersion": "v1", "items": [bare_node("n").0, pod("a").0], "kind": "List"});
    let raw = json!({"apiVersion": "v1", "kind": "PodList", "items": [kindless]});
    let empty = json!({"apiVersion": "v1", "kind": "List", "items": null});
    for separator in ["\n", "\n---\n"] {
        let text = [&dump, &raw, &empty].map(ToString::to_string).join(separator);
        assert_eq!(run_text("", text.as_bytes()).unwrap().names(Running), "a b");
    }
}

#[test]
fn a_broken_file_is_refused_with_its_line() {
    let deep = format!("a:\n  b: {}", "[".repeat(5000));
    let broken = [
        ("kind: Pod\nmetadata:\n  name: a\n name: b\n", 4),
        ("kind: Pod\n---\njust some words\n", 3),
        ("kind: Pod\n---\nmetadata: {name: a}\n", 3),
        ("{\"kind\": \"Pod\",\n\"spec\": }", 2),
        (&deep, 2),
    ];
    for (text, line) in broken {
        let error = run_text("", text.as_bytes()).err().unwrap();
        assert_eq!((&*error.file, error.line), ("input", Some(line)), "{error}");
    }
}

#[test]
fn aliases_work_but_cannot_blow_up() {
    let shared = "kind: Pod\nmetadata: {name: p, labels: &both {a: b}, annotations: *both}\nspec: {containers: [{name: c}]}";
    assert_eq!(run_text("", shared.as_bytes()).unwrap().names(Waiting), "p");
    let levels = (1..12).map(|n| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(10)));
    let bomb = format!("kind: Pod\nl0: &l0 x\n{}", levels.collect::<String>());
    assert!(run_text("", bomb.as_bytes()).is_err());
}

#[test]
fn a_bad_pod_affects_only_itself() {
    let run = run([
        bare_node("n"),
        pod("shape").with("spec/containers", 5),
        pod("time").after("soon"),
        pod("cpu").limit("cpu", "1 core"),
        pod("good"),
    ]);
    assert_eq!(run.names(Refused), "shape time cpu");
    run.assert_says("shape", "spec.containers");
    run.assert_says("time", "stowage.dev/arrives-after: \"soon\" is not a duration");
    assert_eq!(run.names(Running), "good");
}

#[test]
fn a_workload_stands_for_its_pods_unless_they_are_there() {
    let job = object("batch/v1", "Job", "job")
        .with("spec", json!({"parallelism": 5, "completions": 2, "template": pod("x").0}));
    let owner = json!([{"kind": "ReplicaSet", "name": "web-6d4b", "controller": true}]);
    let member = pod("web-6d4b-x7").with("metadata/ownerReferences", owner);
    let run = run([bare_node("n"), job, pod("web").times(3), member, pod("web-cache").times(1)]);
    assert_eq!(run.names(Running), "job-0 job-1 web-6d4b-x7 web-cache-0");
}

#[test]
fn at_each_instant_endings_come_before_arrivals_and_decisions() {
    let pods = [
        whole("first", 1).lasts("90s"),
        whole("patient", 1),
        whole("vip", 1).priority(1).after("90s"),
    ];
    let run = run(pods.into_iter().chain([node("n", &[16_000])]));
    assert_eq!(
        (run.pod("first").state, run.bound_at("vip"), run.pod("patient").state),
        (Finished, Some(90), Waiting)
    );
}
