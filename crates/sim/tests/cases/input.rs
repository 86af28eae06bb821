//! Files as people really have them.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;
use stowage_api::config::Config;
use stowage_api::file::{FileError, Source};
use stowage_sim::State::*;
use stowage_sim::manifest::Manifests;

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
    let error = run_text("", bomb.as_bytes()).err().unwrap();
    assert!(
        error.cause.contains("hold more than the limit of 1,000,000 keys and values"),
        "{error}"
    );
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
fn a_workload_stands_for_those_of_its_pods_that_are_not_there() {
    let job = object("batch/v1", "Job", "job")
        .with("spec", json!({"parallelism": 5, "completions": 2, "template": pod("x").0}));
    let owner = json!([{"kind": "ReplicaSet", "name": "web-6d4b", "controller": true}]);
    let member = pod("web-6d4b-x7").with("metadata/ownerReferences", owner);
    let run = run([bare_node("n"), job, pod("web").times(3), member, pod("web-cache").times(1)]);
    assert_eq!(run.names(Running), "job-0 job-1 web-1 web-2 web-6d4b-x7 web-cache-0");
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

fn source(text: &str) -> Source {
    Source { name: "input".to_owned(), text: text.to_owned() }
}

fn read(text: &str) -> Result<Manifests, FileError> {
    let mut manifests = Manifests::default();
    manifests.add(&source(text)).map(|()| manifests)
}

#[test]
fn a_pod_with_a_misspelt_or_misplaced_field_is_refused_by_its_path() {
    let cards = || json!({"nvidia.com/gpu": 8});
    let container = "spec.containers[0]";
    let cases = [
        ("spec.containers[0].limits", cards(), "spec.containers[0].resources.limits"),
        ("spec.containers[0].resources.limit", cards(), "spec.containers[0].resources.limits"),
        ("spec.containers[0].resource", json!({}), "spec.containers[0].resources"),
        ("spec.containers[0].resources.cpu", json!(4), "spec.containers[0].resources.limits.cpu"),
        ("spec.containers[0].nodeSelector", json!({}), "spec.nodeSelector"),
        ("spec.containers[0].env[0].resources", json!({}), "spec.containers[0].resources"),
        ("spec.nodeselector", json!({}), "spec.nodeSelector"),
        ("spec.node_selector", json!({}), "spec.nodeSelector"),
        ("spec.nodeAffinity", json!({}), "spec.affinity.nodeAffinity"),
        ("metadata.tolerations", json!([]), "spec.tolerations"),
        ("metadata.annotation", json!({}), "metadata.annotations"),
        ("labels", json!({}), "metadata.labels"),
        ("Spec", json!({}), "spec"),
    ];
    for (path, value, intended) in cases {
        let mistaken = pod("p")
            .with("spec/containers/0/env", json!([{"name": "A"}]))
            .with(&path.replace("[0]", ".0").replace('.', "/"), value);
        let run = run([bare_node("n"), mistaken, pod("good")]);
        assert_eq!((&*run.names(Refused), &*run.names(Running)), ("p", "good"), "{path}");
        assert_eq!(run.message("p"), format!("unknown field `{path}`: did you mean `{intended}`?"));
    }
    let mut bare_resource = pod("p");
    bare_resource.0["spec"]["containers"][0]["nvidia.com/gpu"] = json!(8);
    let expected = format!("unknown field `{container}.nvidia.com/gpu`");
    assert_eq!(run([bare_resource]).message("p"), expected);
}

#[test]
fn any_other_object_with_a_mistaken_field_is_left_out_with_a_warning() {
    let group = object("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g");
    let job = object("batch/v1", "Job", "j");
    for (manifest, path, intended) in [
        (pod("web").times(1), "spec.replica", "spec.replicas"),
        (pod("web").times(1), "spec.template.nodeSelector", "spec.template.spec.nodeSelector"),
        (job, "spec.containers", "spec.template.spec.containers"),
        (bare_node("m"), "spec.taint", "spec.taints"),
        (bare_node("m"), "allocatable", "status.allocatable"),
        (group, "spec.minMembers", "spec.minMember"),
    ] {
        let run = run([bare_node("n"), manifest.with(&path.replace('.', "/"), 4)]);
        let expected =
            format!("cannot be read: unknown field `{path}`: did you mean `{intended}`?");
        assert!(run.0.warnings[0].ends_with(&expected), "{:?}", run.0.warnings);
        assert_eq!((run.0.pods.len(), run.0.nodes.len()), (0, 1), "{path}");
    }
}

#[test]
fn fields_of_a_newer_kubernetes_are_ignored_with_one_warning_each() {
    let stored = |name| {
        let pod = pod(name).with("metadata/resourceVersion", "7").with("status/weather", "fine");
        pod.with("spec/containers/0/limits", json!({}))
    };
    let written = pod("c").with("spec/teleport", true);
    let items = [bare_node("n"), stored("a"), stored("b"), written].map(|manifest| manifest.0);
    let dump = json!({"kind": "List", "items": items});
    for text in [dump.to_string(), serde_saphyr::to_string(&dump).unwrap()] {
        assert_eq!(run_text("", text.as_bytes()).unwrap().names(Running), "a b c");
        assert_eq!(
            read(&text).unwrap().warnings(),
            [
                "Pod default/c: ignored the unknown field `spec.teleport`",
                "Pod default/a and 1 other place: ignored the unknown field \
                 `spec.containers[0].limits`: did you mean `spec.containers[0].resources.limits`?",
                "Pod default/a and 1 other place: ignored the unknown field `status.weather`",
            ]
        );
    }
    let many = (0..80).fold(pod("p"), |pod, number| pod.with(&format!("spec/new{number}"), 1));
    let warnings = read(&many.0.to_string()).unwrap().warnings();
    assert_eq!(warnings[50..], ["ignored unknown fields in 30 other places"]);
}

#[test]
fn a_newer_field_is_not_taken_for_its_namesake_elsewhere() {
    for path in ["spec/containers/0/livenessProbe/httpGet/protocol", "status/overhead"] {
        let newer = pod("p").with(path, "new");
        assert_eq!(read(&newer.0.to_string()).unwrap().warnings().len(), 1, "{path}");
        assert_eq!(run([bare_node("n"), newer]).names(Running), "p", "{path}");
    }
}

#[test]
fn fields_that_scheduling_does_not_need_are_known() {
    let text = "
kind: Pod
metadata: {name: p, finalizers: [a], managedFields: [{fieldsV1: {'f:spec': {}}}]}
spec:
  dnsPolicy: None
  volumes: [{name: v, configMap: {name: c, items: [{key: a, path: b}]}}]
  containers:
  - name: main
    args: [a]
    env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
    readinessProbe: {httpGet: {path: /, port: http}}";
    assert_eq!(read(text).unwrap().warnings(), [""; 0]);
    assert_eq!(run_text("", text.as_bytes()).unwrap().names(Waiting), "p");
}

#[test]
fn a_valid_object_of_another_kind_is_skipped_whatever_its_keys() {
    for body in [
        "spec: {limits: [{type: Pod, max: {memory: 1Gi}}]}",
        "spec: {requests: [{name: a, exactly: {count: 2}}], values: {image: {tag: 1e999}}}",
        "spec: {labels: {include: [a, b]}, min: {of: {two: 2}}, 80: tcp, true: on}",
        "items: [apples, 3, {kind: Pod}]",
        "payload: !!binary /w==",
    ] {
        for kind in ["Widget", "AllowList"] {
            let head = format!("apiVersion: example.com/v1\nkind: {kind}\nmetadata: {{name: w}}");
            for other in [format!("{head}\n{body}"), format!("{body}\n{head}")] {
                let text = format!("{other}\n---\n{CLEAN}");
                assert_eq!(run_text("", text.as_bytes()).unwrap().names(Running), "42", "{other}");
                assert_eq!(Vec::from_iter(read(&text).unwrap().skipped), [(kind.to_owned(), 1)]);
            }
        }
    }
    let namesake = read("{apiVersion: example.com/v1, kind: Job}").unwrap();
    assert_eq!(namesake.skipped["Job with apiVersion example.com/v1"], 1);
}

#[test]
fn a_list_where_a_quantity_belongs_affects_only_its_pod() {
    let bad =
        "kind: Pod\nmetadata: {name: p}\nspec: {containers: [{resources: {limits: {cpu: [1]}}}]}";
    let run = run_text("", format!("{CLEAN}---\n{bad}").as_bytes()).unwrap();
    run.assert_says("p", "spec.containers[0].resources.limits.cpu");
    assert_eq!(run.names(Running), "42");
}

#[test]
fn an_unquoted_label_keeps_its_spelling() {
    for label in ["1.10", "007", "0x1F", "1e3", "1234e567", "1_000", "True", &"9".repeat(30)] {
        let text = format!(
            "# Größe\nkind: Node\nmetadata: {{name: n, labels: {{a: '{label}', b: '{label}'}}}}\n---\n\
             kind: Pod\nmetadata: {{name: p}}\nspec: {{nodeSelector: {{a: &both {label}, b: *both}}, containers: [{{}}]}}"
        );
        for start in ["", "\u{feff}", "\u{feff}\u{feff}"] {
            let run = run_text("", format!("{start}{text}").as_bytes()).unwrap();
            assert_eq!(run.names(Running), "p", "{label}");
        }
    }
}

#[test]
fn a_mistake_in_yaml_is_explained_in_plain_words() {
    // Files are read on the main thread. A debug build needs its stack to reach the depth limit.
    let like_main = std::thread::Builder::new().stack_size(8 << 20);
    like_main.spawn(check_yaml_mistakes).unwrap().join().unwrap();
}

fn check_yaml_mistakes() {
    let nested = |levels| format!("a: {}{}", "[".repeat(levels), "]".repeat(levels));
    let cases = [
        ("kind: Node\nspec: {}\nkind: Pod\n", 3, "`---` is probably missing between two objects"),
        ("spec:\n  a: 1\n  a: 2\n", 3, "the key `a` appears twice"),
        (&nested(100), 1, "nest deeper than the limit of 100 levels"),
        (&nested(5000), 1, "nest deeper than the limit of 100 levels"),
        ("limits:\n  cpu: {{ .Values.cpu }}\n", 2, "this line has a template placeholder"),
        ("a: 1\n{{- if .Values.b }}\nb: 2\n", 2, "this line has a template placeholder"),
        (
            "spec:\n  a:\u{a0}1\n  b: 2\n",
            2,
            "this line has a no-break or other special space (U+00A0)",
        ),
        ("spec:\n\ta: 1\n", 2, "indented with spaces"),
        ("a: 1\n  b: 2\n", 2, "check this line's indentation"),
        ("a:\n    b: 1\n  c: 2\n", 3, "does not line up"),
        ("a: *nowhere\n", 1, "has no anchor"),
        ("```yaml\na: 1\n```\n", 1, "this line is a Markdown code fence"),
        ("// Ours\n{\n  \"a\": 1\n}\n", 1, "this line is a `//` comment"),
        (
            "a: 1\n<<<<<<< HEAD\nb: 2\n",
            2,
            "this line is the marker of an unresolved merge conflict",
        ),
    ];
    for (text, line, expected) in cases {
        for error in [read(text).err().unwrap(), Config::parse(&source(text)).err().unwrap()] {
            assert!(error.line == Some(line) && error.cause.contains(expected), "{text}: {error}");
        }
    }
    assert_eq!(read(&format!("kind: Widget\n{}", nested(99))).unwrap().skipped["Widget"], 1);
}

#[test]
fn the_yaml_librarys_own_lower_limits_do_not_apply() {
    let documents = "kind: Widget\n---\n".repeat(2000);
    assert_eq!(read(&documents).unwrap().skipped["Widget"], 2000);
    let comments = format!("kind: Widget\na:\n-\n{}  b: c", "# a comment\n".repeat(100));
    assert_eq!(read(&comments).unwrap().skipped["Widget"], 1);
}

#[test]
fn an_empty_file_is_warned_about_and_an_empty_list_is_not() {
    assert_eq!(read("\n").unwrap().warnings(), ["input is empty"]);
    assert_eq!(read("{kind: List, items: []}").unwrap().warnings(), [""; 0]);
}

#[test]
fn links_in_a_folder_are_followed_and_each_file_is_read_once() {
    let root = tempfile::tempdir().unwrap();
    let path = |name: &str| root.path().join(name);
    for (folder, kind) in [("input", "Near"), ("elsewhere", "Far")] {
        fs::create_dir(path(folder)).unwrap();
        fs::write(path(folder).join("a.yaml"), format!("kind: {kind}")).unwrap();
    }
    for (link, target) in [
        ("input/jobs", "elsewhere"),
        ("input/same-jobs", "elsewhere"),
        ("input/same.yaml", "input/a.yaml"),
        ("elsewhere/back", "input"),
        ("input/.hidden.yaml", "nowhere"),
        ("input/gone", "nowhere"),
        ("input/knot", "input/knot"),
    ] {
        symlink(path(target), path(link)).unwrap();
    }
    let mut manifests = Manifests::default();
    manifests.add_path(&path("input")).unwrap();
    assert_eq!(manifests.skipped, [("Far".to_owned(), 1), ("Near".to_owned(), 1)].into());
    let [gone, knot] = &manifests.warnings()[..] else { panic!("{:?}", manifests.warnings()) };
    assert!(gone.contains("input/gone cannot be followed"), "{gone}");
    assert!(knot.contains("input/knot cannot be followed"), "{knot}");

    symlink(path("nowhere"), path("input/lost.yaml")).unwrap();
    assert!(manifests.add_path(&path("input")).unwrap_err().file.ends_with("input/lost.yaml"));
}
