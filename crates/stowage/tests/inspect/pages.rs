//! What the console's pages say of clusters that are broken, crowded or oddly named.

use serde_json::json;
use stowage_lab::Browser;

use crate::browser::browser;
use crate::serving::Console;
use crate::*;

const LONG_NAME: &str = "gke-prod-us-central1-a100-pool-4f9c2b1e-x7k2";

fn node(name: &str, cards: &[(&str, bool)], spec: Value) -> Value {
    let card =
        |(at, (model, is_healthy))| format!("g{at},10,16000,100,NVIDIA {model},0,{is_healthy}:");
    let register: String = cards.iter().copied().enumerate().map(card).collect();
    json!({"kind": "Node", "metadata": {"name": name, "annotations": {"hami.io/node-nvidia-register": register}}, "spec": spec})
}

fn running(name: &str, node: &str, memory: u32, cores: u32) -> Value {
    let limits = json!({"nvidia.com/gpumem": memory, "nvidia.com/gpucores": cores});
    json!({
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "ml", "annotations": {"hami.io/vgpu-devices-allocated": format!("g0,NVIDIA,{memory},{cores}:;")}},
        "spec": {"nodeName": node, "containers": [{"resources": {"limits": limits}}]},
    })
}

fn member(gang: &str, at: u32, mut spec: Value) -> Value {
    spec["containers"] = json!([{"name": "main"}]);
    let annotations = json!({"gang.scheduling.koordinator.sh/name": gang, "gang.scheduling.koordinator.sh/min-available": "2"});
    json!({"kind": "Pod", "metadata": {"name": format!("{gang}-member-{at}"), "namespace": "ml", "annotations": annotations}, "spec": spec})
}

fn troubled_cluster() -> NamedTempFile {
    let tainted = |name| {
        node(
            name,
            &[("T4", true)],
            json!({"taints": [{"key": format!("node.kubernetes.io/{name}"), "effect": "NoSchedule"}]}),
        )
    };
    let labels = json!({"nvidia.com/gpu.product": "NVIDIA-L4"});
    let status = json!({"capacity": {"nvidia.com/gpu": 8}, "allocatable": {"nvidia.com/gpu": 6}});
    let limits = |cards: u32| json!({"nvidia.com/gpumem": 1_638_400, "cpu": "4500m", "nvidia.com/gpu": cards});
    let mut objects = vec![
        tainted("unreachable"),
        tainted("not-ready"),
        tainted("disk-pressure"),
        node("cordoned", &[("T4", false), ("T4", true)], json!({"unschedulable": true})),
        node("no-cores", &[("T4", true)], json!({})),
        node("over", &[("T4", true)], json!({})),
        node(LONG_NAME, &[("T4", true), ("A10", true)], json!({})),
        json!({"kind": "Node", "metadata": {"name": "counted", "labels": labels}, "status": status}),
        running("lost", "unreachable", 1000, 0),
        running("on-broken", "cordoned", 16_000, 100),
        running("busy", "no-cores", 1000, 100),
        running("over-0", "over", 16_000, 0),
        running("over-1", "over", 10_720, 0),
        running("half", LONG_NAME, 8000, 30),
        json!({"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "ElasticQuota", "metadata": {"name": "q".repeat(63), "namespace": "ml"}, "spec": {"min": limits(1), "max": limits(100)}}),
    ];
    objects.extend(
        (0..2).map(|at| member("train", at, json!({"schedulingGates": [{"name": "review"}]}))),
    );
    objects.extend((0..3).map(|at| member("train-2", at, json!({}))));
    file_with(&Value::from(objects).to_string())
}

fn row(browser: &Browser, key: &str) -> Vec<String> {
    browser.texts(&format!("tr[data-key='{key}'] td"))
}

#[test]
fn the_first_page_says_what_is_free_and_what_is_broken() {
    let Some(browser) = browser() else { return };
    let cluster = troubled_cluster();
    let console = Console::start(&["simulate", path(&cluster), "--serve"]);
    browser.open(&console.url("/"));
    assert_eq!(row(&browser, "NVIDIA T4"), ["8", "0", "1", "5", "none", "8,000 MiB, 70 cores"]);
    assert_eq!(row(&browser, "NVIDIA-L4"), ["8", "6", "0", "2", "6 cards", "none"]);
    assert_eq!(row(&browser, "unreachable unreachable")[1].trim(), "ml/lost");
    assert_eq!(row(&browser, "cordoned 1 unhealthy card")[1].trim(), "ml/on-broken");
    let problems = [
        "card g0 is given out at 167%",
        "cordoned",
        "1 unhealthy card",
        "unreachable",
        "2 unhealthy cards",
        "disk pressure",
        "not ready",
    ];
    assert_eq!(browser.texts(".problems .badge"), problems);
    assert_eq!(
        browser.texts(".tile[data-key=cordoned] :is(.figure, .badge)"),
        ["closed", "cordoned", "1 unhealthy card"]
    );
    let page = console.get("/").1;
    assert!(
        page.contains("g0 (closed): nothing free") && page.contains("g0 (ready): nothing free")
    );

    browser.click(".free [data-key='NVIDIA A10'] .name");
    browser.await_text(".stat", "of 1 NVIDIA A10");
    assert_eq!(browser.texts(".tile .figure"), ["25% allocated"]);
    browser.click(".tile");
    browser.await_text(".stat", "Cards allocated25%");

    browser.open(&console.url("/?view=map&sort=fullest"));
    assert_eq!(browser.texts(".legend span").len(), 9);
    browser.click(".map a:not(.problem)");
    browser.await_text("h1", LONG_NAME);
    assert_eq!(browser.complaints(), [Value::Null; 0]);

    let nodes = json_of(&["top", "nodes", "-f", path(&cluster)])["nodes"].take();
    let lost = nodes.as_array().unwrap().iter().find(|node| node["name"] == "not-ready").unwrap();
    assert_eq!((&lost["problems"], &lost["idleCards"]), (&json!(["not ready"]), &json!(0)));
}

#[test]
fn figures_lead_to_their_pods_and_every_page_fits_a_phone() {
    let Some(browser) = browser() else { return };
    let cluster = troubled_cluster();
    let console = Console::start(&["simulate", path(&cluster), "--serve"]);
    browser.open(&console.url("/gangs"));
    browser.click("[data-key='ml/train'] .name");
    browser.await_text("h2", "2 pods");
    browser.await_text(".reason", "review");

    browser.click("#tabs [href='/quotas']");
    browser.await_text("h1", "Quotas");
    let figures =
        |resource: usize| browser.texts(&format!(".quotas tr:nth-child({}) .figure", resource + 2));
    assert_eq!(
        [figures(0), figures(2)],
        [["0", "0", "0", "4.5", "4.5"], ["51.5", "0", "51.5", "1,600", "1,600"]]
    );
    browser.click(".quotas td.figure a[href]");
    browser.await_text("h2", "9 pods");
    browser.click(".sort");
    browser.await_text(".sort", "Pod ↓");
    browser.submit(".filter [name=q]", "over-");
    browser.await_text("h2", "2 pods");
    browser.click(".sort");
    browser.await_text(".sort", "Pod ↑");
    assert_eq!(browser.texts(".pods th .name"), ["ml/over-1", "ml/over-0"]);

    browser.set_width(390);
    let team = format!("/team?name={}", "q".repeat(63));
    for page in [
        "/",
        "/problems",
        "/waiting",
        "/gangs",
        "/teams",
        "/quotas",
        "/usage",
        &team,
        &format!("/node?name={LONG_NAME}"),
    ] {
        browser.open(&console.url(page));
        let cut_off = "return [...document.querySelectorAll(arguments[0])].filter(own => own.scrollWidth > own.clientWidth + 1).length";
        assert_eq!(browser.evaluate(cut_off, "html, .panel, .tile, .tile .name, td"), 0, "{page}");
    }
    browser.open(&console.url("/"));
    browser.click(".free td a[href]");
    browser.await_text("h2", "1 node");
    assert_eq!(
        browser.evaluate(
            "return document.querySelector(arguments[0]).getBoundingClientRect().top < innerHeight",
            ".tile"
        ),
        true
    );
}

#[test]
fn a_saved_page_has_problem_nodes_first_and_says_what_it_left_out() {
    let healthy = (0..250).map(|at| node(&format!("gpu-{at}"), &[("T4", at < 249)], json!({})));
    let (cluster, folder) =
        (file_with(&Value::from_iter(healthy).to_string()), tempfile::tempdir().unwrap());
    let report = folder.path().join("report.html");
    assert_eq!(stowage(&["simulate", path(&cluster), "--report", report.to_str().unwrap()]).0, 0);
    let page = fs::read_to_string(report).unwrap();
    assert!(
        page.split("class=\"tile\"").nth(1).unwrap().starts_with(" href=\"#node?name=gpu-249\"")
    );
    assert!(page.contains("was left out") && !page.contains("#node?name=gpu-248"));
}
