//! What `explain`, `top` and `completion` print.

use std::process::Command;

use serde_json::{Value, json};

use crate::*;

const CLUSTER: &str = "examples/waiting";

fn explain(pod: &str, files: &str) -> Value {
    json_of(&["explain", pod, "-f", files])
}

fn column<'a>(rows: &'a Value, field: &str) -> Vec<&'a Value> {
    rows.as_array().unwrap().iter().map(|row| &row[field]).collect()
}

#[test]
fn a_waiting_pod_gets_a_verdict_from_every_node_and_the_message_of_its_condition() {
    let pod = explain("research/notebook", CLUSTER);
    let fates = json_of(&["simulate", CLUSTER]);
    let fate = fates["pods"].as_array().unwrap().iter().find(|own| own["name"] == "notebook");
    assert_eq!((&pod["state"], &pod["message"]), (&json!("waiting"), &fate.unwrap()["message"]));
    let nodes = json!([["serve-1", "serve-2"], ["cpu-1"], ["train-1"]]);
    assert_eq!(json!(column(&pod["groups"], "nodes")), nodes);
    let nearest = json!([
        {"node": "serve-1", "verdict": "needs 10,000 MiB on one card; the most free is 8,028"},
        {"node": "serve-2", "verdict": "needs 10,000 MiB on one card; the most free is 6,644"},
    ]);
    assert_eq!(pod["nearest"], nearest);
    assert_eq!(
        json!(column(&pod["remedies"], "action")),
        json!(["waitForPods", "setResources", "tolerate"])
    );
    assert_eq!(pod["remedies"][1]["resources"], json!({"nvidia.com/gpumem": "8028"}));
}

#[test]
fn a_pod_over_its_quota_is_told_how_much_must_be_freed_and_that_the_nodes_have_capacity() {
    let cluster = file_with(
        r#"
kind: Node
metadata: {name: n1}
status: {allocatable: {nvidia.com/gpu: 8}}
---
apiVersion: scheduling.sigs.k8s.io/v1alpha1
kind: ElasticQuota
metadata: {name: team-a, namespace: team-a}
spec: {max: {nvidia.com/gpu: 4}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: train, namespace: team-a}
spec: {replicas: 2, template: {spec: {containers: [{resources: {limits: {nvidia.com/gpu: 3}}}]}}}"#,
    );
    let pod = explain("team-a/train-1", path(&cluster));
    let advice = [
        "fits when quota team-a frees 2 of nvidia.com/gpu, or its cap is raised to 6",
        "fits with 1 card (nvidia.com/gpu: 1)",
    ];
    assert_eq!(json!(column(&pod["remedies"], "text")), json!(advice));
    assert_eq!(
        pod["groups"],
        json!([{"fits": false, "model": null, "verdict": "no objection; it waits for the reason above", "nodes": ["n1"]}])
    );
}

#[test]
fn a_pod_that_was_running_already_is_judged_with_its_selector() {
    let node = |name, pool| {
        format!("{{kind: Node, metadata: {{name: {name}, labels: {{pool: {pool}}}}}}}\n---\n")
    };
    let pod = "{kind: Pod, metadata: {name: a}, spec: {nodeName: n2, nodeSelector: {pool: b}}}";
    let cluster = file_with(&(node("n1", "a") + &node("n2", "b") + pod));
    let pod = explain("pod/a", path(&cluster));
    assert_eq!((&pod["state"], &pod["node"]), (&json!("placed"), &json!("n2")));
    assert_eq!(pod["message"], "n2 is the only node that can take it");
    assert_eq!(pod["groups"][1]["verdict"], "does not match its node selector or affinity");
}

#[test]
fn pods_that_have_left_say_how() {
    assert_eq!(explain("pretrain-0", "examples/gangs")["state"], "finished");
    let evicted = explain("vision/detect-3", "examples/quota");
    assert_eq!(evicted["state"], "evicted");
    assert!(evicted["message"].as_str().unwrap().contains("takes back what it lent"));
}

#[test]
fn a_pod_that_is_not_there_is_an_error_that_names_its_namesakes() {
    let (status, out, said) = stowage(&["explain", "notebook", "-f", CLUSTER]);
    assert_eq!((status, &*out), (1, ""));
    assert!(said.contains("no pod default/notebook in the input, but there is research/notebook"));
    for usage in [
        &["explain", "-n", "serving", "research/notebook", "-f", CLUSTER][..],
        &["explain", "a", "-f", "no-such-file.yaml"],
        &["top", "nodes", "--kubeconfig", "no-such-file"],
        &["top", "pods", "-f", CLUSTER],
    ] {
        assert_eq!(stowage(usage).0, 2, "{usage:?}");
    }
}

#[test]
fn top_has_the_promised_fields() {
    let of = |used: u64, total: u64| json!({"used": used, "total": total});
    let node = json!({
        "name": "serve-2", "problems": ["1 unhealthy card"], "models": ["NVIDIA A10"],
        "cards": of(1, 2), "idleCards": 0, "cardMemoryMiB": of(16_384, 46_056),
        "cardCores": of(60, 200), "cpuMillis": of(4000, 32_000),
        "memoryBytes": of(16 << 30, 128 << 30), "pods": of(1, 110),
    });
    assert_eq!(json_of(&["top", "nodes", "-f", CLUSTER])["nodes"][2], node);
    let slice = json!({
        "namespace": "serving", "pod": "chat-1", "team": "serving", "container": 0,
        "card": "GPU-c0", "memoryMiB": 16_384, "cores": 60,
    });
    let card = json!({
        "node": "serve-2", "id": "GPU-c0", "index": 0, "model": "NVIDIA A10", "numa": 0,
        "status": "ready", "fault": null, "memoryMiB": of(16_384, 23_028), "cores": of(60, 100),
        "slots": of(1, 10), "slices": [slice],
    });
    assert_eq!(json_of(&["top", "devices", "-f", CLUSTER])["devices"][2], card);
    let quota = json!({
        "name": "speech", "kind": "ElasticQuota", "parent": null, "depth": 0, "problem": null,
        "resources": [{"resource": "nvidia.com/gpu", "used": 2, "wanted": 3, "min": 2, "max": 4}],
    });
    assert_eq!(json_of(&["top", "quotas", "-f", "examples/quota"])["quotas"][0], quota);
    let gang = json!({
        "namespace": "default", "name": "sweep", "state": "running", "minimum": 3, "running": 3,
        "binding": 0, "terminating": 0, "waiting": 0, "succeeded": 0, "levels": [], "message": null,
    });
    let gangs = json_of(&["top", "gangs", "-f", "examples/gangs"])["gangs"].take();
    assert_eq!(json!(column(&gangs, "state")), json!(["waiting", "running", "finished"]));
    assert_eq!(gangs[1], gang);
}

#[test]
fn quotas_are_listed_below_their_parents() {
    let demo = file_with(&stowage(&["demo", "--manifests"]).1);
    let quotas = json_of(&["top", "quotas", "-f", path(&demo)])["quotas"].take();
    let names = "product assistant search speech research language robotics vision";
    assert_eq!(json!(column(&quotas, "name")), json!(names.split(' ').collect::<Vec<_>>()));
    assert_eq!(json!(column(&quotas, "depth")), json!([0, 1, 1, 1, 0, 1, 1, 1]));
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let name = "a\u{1b}[2J\tb";
    let node = json!({"kind": "Node", "metadata": {"name": name}});
    let cluster =
        file_with(&json!([node, {"kind": "Pod", "metadata": {"name": name}}]).to_string());
    for command in [["explain", name], ["top", "nodes"]] {
        let (_, out, _) = stowage(&[&command[..], &["-f", path(&cluster)]].concat());
        assert!(out.contains(r"a\u{1b}[2J\tb") && !out.contains('\u{1b}'), "{out}");
    }
}

#[test]
fn bash_completes_commands_and_their_values() {
    let complete = |words: &str, last: usize| {
        let script = format!(
            r#"source <("$0" completion bash); COMP_WORDS=(stowage {words}); COMP_CWORD={last}
            _stowage stowage "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[*]}}""#
        );
        let output = Command::new("bash").args(["-c", &script, STOWAGE]).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(complete("expl", 1), "explain\n");
    assert_eq!(complete("top qu", 2), "quotas\n");
}

#[test]
fn a_gang_s_domains_are_shown_for_each_level() {
    let gangs = json_of(&["top", "gangs", "-f", "examples/network"])["gangs"].take();
    let levels = json!([
        {"level": "spine", "required": true, "domains": {"s2": 4}},
        {"level": "leaf", "required": false, "domains": {"b": 2, "c": 2}},
    ]);
    assert_eq!(gangs[0]["levels"], levels);
    assert_eq!(explain("train-0", "examples/network")["gangLevels"], levels);
}

#[test]
fn kubectl_is_told_how_to_complete_the_plugin() {
    let folder = tempfile::tempdir().unwrap();
    let completer = folder.path().join("kubectl_complete-stowage");
    std::os::unix::fs::symlink(STOWAGE, &completer).unwrap();
    let complete = |words: &[&str]| {
        String::from_utf8(Command::new(&completer).args(words).output().unwrap().stdout).unwrap()
    };
    assert_eq!(complete(&["plan", ""]), "fit\ndrain\nrepack\n:4\n");
    assert_eq!(complete(&["top", "nodes", "-o", "j"]), "json\n:4\n");
    assert_eq!(complete(&["explain", "--as"]), "--as\n--as-group\n:4\n");
    assert_eq!(complete(&["explain", "-f", ""]), ":0\n");
}

#[test]
fn a_pod_is_told_of_every_cause_and_why_it_has_no_remedy() {
    let node = "{kind: Node, metadata: {name: n1}, status: {allocatable: {cpu: 4, memory: 4Gi}}}";
    let pod = "{kind: Pod, metadata: {name: a}, spec: {containers: [{resources: {limits: {cpu: 8, memory: 8Gi}}}]}}";
    let pod = explain("a", path(&file_with(&format!("{node}\n---\n{pod}"))));
    let verdict = pod["nearest"][0]["verdict"].as_str().unwrap();
    assert!(verdict.contains("cpu") && verdict.contains("memory"), "{verdict}");
    assert!(pod["remedies"] == json!([]) && pod["whyNoRemedy"].is_string(), "{pod}");
}

#[test]
fn a_team_beyond_its_share_is_behind_one_within_it_and_a_pod_that_never_preempts_is_told_so() {
    let quota = |team, min| json!({"apiVersion": "scheduling.sigs.k8s.io/v1alpha1", "kind": "ElasticQuota", "metadata": {"name": team, "namespace": team}, "spec": {"min": {"nvidia.com/gpu": min}}});
    let pod = |team, name, priority, node: Option<&str>| {
        let containers = json!([{"resources": {"limits": {"nvidia.com/gpu": 1}}}]);
        json!({"kind": "Pod", "metadata": {"name": name, "namespace": team}, "spec": {"priority": priority, "preemptionPolicy": "Never", "nodeName": node, "containers": containers}})
    };
    let node = json!({"kind": "Node", "metadata": {"name": "n1"}, "status": {"allocatable": {"nvidia.com/gpu": 2}}});
    let cluster = json!([
        node,
        quota("a", 1),
        quota("b", 1),
        pod("a", "one", 100, Some("n1")),
        pod("a", "two", 100, Some("n1")),
        pod("a", "high", 100, None),
        pod("b", "low", 0, None)
    ]);
    let cluster = file_with(&cluster.to_string());
    let [high, low] = ["a/high", "b/low"].map(|pod| explain(pod, path(&cluster)));
    assert_eq!((&high["podsAhead"], &low["podsAhead"]), (&json!(1), &json!(0)));
    assert!(low["message"].as_str().unwrap().contains("preemptionPolicy"), "{low}");
}
