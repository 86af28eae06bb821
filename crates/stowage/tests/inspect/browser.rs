//! The console in Chromium.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use stowage_lab::Browser;

use crate::serving::Console;
use crate::*;

/// Ends any element or attribute that it is put in, and a query too.
const MARKUP: &str =
    r#"'"></title></svg></style><img src=x onerror=alert(1)><b id=planted>&amp;#?=+%"#;

pub fn browser() -> Option<Browser> {
    Browser::start().or_else(|| {
        stowage_skip::skip("chromium or chromedriver");
        None
    })
}

#[test]
fn a_visitor_finds_their_way_through_the_demo() {
    let Some(browser) = browser() else { return };
    let console = Console::start(&["demo"]);
    browser.open(&console.url("/"));
    assert_eq!((browser.texts(".tile").len(), browser.texts(".tile .bay").len()), (18, 132));
    let fills: BTreeSet<_> = browser.styles(".tile .slice", "fill").into_iter().collect();
    let legend: BTreeSet<_> =
        browser.styles(".teams .dot", "background-color").into_iter().collect();
    assert!(fills == legend && legend.len() == 8, "{fills:?} {legend:?}");
    for (scheme, background) in [("light", "rgb(245, 246, 249)"), ("dark", "rgb(13, 17, 23)")] {
        browser.prefer(scheme);
        assert_eq!(browser.styles("body", "background-color"), [background]);
    }

    browser.click(".teams a[href='/team?name=studio']");
    browser.await_text("h1", "Team studio");
    browser.click(".stat");
    browser.await_text("h2", "1 node");
    assert_eq!(browser.texts(".tile .name"), ["render-1"]);

    browser.submit("input", "gpu-SERVE-3-5");
    browser.await_text("h1", "Search for");
    browser.click(".tile");
    browser.await_text("h1", "serve-3");
    assert_eq!(browser.texts(".zone h2"), ["NUMA node 0", "NUMA node 1"]);
    assert_eq!(browser.texts(".card .badge"), ["unhealthy"]);
    browser.click(".tenant a");
    browser.await_text(".verdict", "Why there");

    browser.click("a[href='/waiting']");
    browser.await_text(".reason", "quota speech has used");
    browser.click(".button[href*='distil-0']");
    browser.await_text(".remedies", "starts with a minimum of");
    browser.click("a[href='/gangs']");
    browser.await_text(".line", "has 3 of 4 members");
    browser.click("a[href='/quotas']");
    browser.await_text("tbody th", "robotics");
    assert_eq!(browser.complaints(), [Value::Null; 0]);
}

/// Every name, label and annotation that the console shows is markup.
fn cluster_of_markup() -> Value {
    let card = json!({"id": "<b id=planted>", "count": 10, "devmem": 1000, "devcore": 100, "type": format!("NVIDIA {MARKUP}"), "health": true});
    let node = json!({
        "kind": "Node",
        "metadata": {
            "name": MARKUP, "labels": {MARKUP: MARKUP},
            "annotations": {"hami.io/node-nvidia-register": json!([card]).to_string()},
        },
        "spec": {"taints": [{"key": MARKUP, "value": MARKUP, "effect": "PreferNoSchedule"}]},
    });
    let quota = json!({
        "apiVersion": "scheduling.sigs.k8s.io/v1alpha1", "kind": "ElasticQuota",
        "metadata": {"name": MARKUP, "namespace": MARKUP}, "spec": {"max": {MARKUP: 1}},
    });
    let pod = |name: &str, annotations: Value| {
        json!({
            "kind": "Pod",
            "metadata": {"name": format!("{name}{MARKUP}"), "namespace": MARKUP, "annotations": annotations},
            "spec": {"containers": [{"resources": {"limits": {"nvidia.com/gpumem": 400}}}]},
        })
    };
    let choosy = json!({
        "nvidia.com/use-gpuuuid": MARKUP, "gang.scheduling.koordinator.sh/name": MARKUP,
        "gang.scheduling.koordinator.sh/min-available": "1",
    });
    json!([node, quota, pod("placed", json!({})), pod("waiting", choosy)])
}

/// Goes through every page by its links.
fn tour_markup(browser: &Browser) {
    let step = |link: &str, selector: &str| {
        browser.click(link);
        browser.await_text(selector, MARKUP);
        assert_eq!(
            browser.evaluate("return document.querySelectorAll(arguments[0]).length", "img, b"),
            0
        );
    };
    step(".tile", "h1");
    browser.await_text("code", MARKUP);
    step(".tenant a", ".verdict");
    step("#tabs [href$='waiting']", ".reason");
    step(".button", ".remedies");
    step("#tabs [href$='gangs']", ".line .name");
    step("#tabs [href$='quotas']", ".quotas td");
    step(".brand", ".tile .name");
}

#[test]
fn markup_stays_text_in_the_console_and_in_a_saved_page() {
    let Some(browser) = browser() else { return };
    let (cluster, folder) =
        (file_with(&cluster_of_markup().to_string()), tempfile::tempdir().unwrap());
    let report = folder.path().join("report.html").display().to_string();
    let console = Console::start(&["simulate", path(&cluster), "--serve", "--report", &report]);
    browser.open(&console.url("/"));
    tour_markup(&browser);
    browser.click(".teams a");
    browser.await_text("h1", MARKUP);
    browser.submit(".filter [name=q]", MARKUP);
    browser.await_text(".pods th", MARKUP);
    browser.submit("input", MARKUP);
    browser.await_text("h1", &format!("Search for {MARKUP}"));
    assert_eq!(browser.texts("h2"), ["1 node", "1 gang", "1 quota", "2 pods"]);
    drop(console);

    browser.open(&format!("file://{report}"));
    assert_eq!(browser.texts("h1"), ["Fleet"]);
    tour_markup(&browser);
    assert_eq!(browser.styles(".tile", "border-radius")[0], "12px");
    assert_eq!(browser.complaints(), [Value::Null; 0]);
}
