//! Replays: their files, their protocol, and what the policies make of the public trace.

use stowage_api::file::{FileError, Source};
use stowage_sim::replay::{Policy, Protocol, Run, SIZE_LIMIT, Trace, TracePod, replay};

const NODES: &str =
    "sn,cpu_milli,memory_mib,gpu,model\na,64000,262144,2,T4\nb,96000,393216,8,A10\n";
const HEADER: &str = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n";

fn read(nodes: &str, pods: &[u8]) -> Result<Trace, FileError> {
    let source = |name: &str, bytes| Source::read(name.to_owned(), bytes, SIZE_LIMIT);
    Trace::read(&source("nodes.csv", nodes.as_bytes())?, &source("pods.csv", pods)?)
}

fn trace(nodes: &str, rows: &str) -> Trace {
    read(nodes, format!("{HEADER}{rows}").as_bytes()).unwrap()
}

fn fill(trace: &Trace, policy: Policy) -> Run {
    replay(trace, Protocol::Fill, policy, 42, |_| {}).unwrap()
}

#[test]
fn a_list_means_the_same_however_a_spreadsheet_saves_it() {
    let clean = format!("{HEADER}p,12000,16384,1,460,T4|A10\nq,500,0,0,0,\n");
    let utf16 = |text: String| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let saved: [Vec<u8>; 8] = [
        clean.replace('\n', "\r").into(),
        format!("\u{feff}sep=;\r\n{}", clean.replace(',', ";").replace('\n', "\r\n")).into(),
        utf16(format!("\u{feff}{}", clean.replace(',', "\t"))),
        format!("Pods, May 2026,,\n\n{},,,,,\n", clean.replace('\n', "\n\n")).into(),
        clean.replace("12000", "\"12,000\"").replace("460", "460.00").replace("0,\n", "0\n").into(),
        clean.replace(',', " , ").replace("T4|A10", "\"a10 | t4|T4\"").into(),
        clean.replace("\nq", &format!("\n{HEADER}q")).into(),
        "GPU Spec,GPU milli,Num GPU,memoryMiB,CPU-Milli\nT4|A10,460,1,16384,12000\n,0,0,0,500"
            .into(),
    ];
    let models = vec!["A10".to_owned(), "T4".to_owned()];
    let expected = [
        TracePod { cpu: 12_000, memory: 16_384, cards: 1, milli: 460, models },
        TracePod { cpu: 500, memory: 0, cards: 0, milli: 0, models: Vec::new() },
    ];
    for bytes in saved.iter().chain([&clean.clone().into()]) {
        assert_eq!(read(NODES, bytes).unwrap().jobs(), expected, "{}", bytes.escape_ascii());
    }
}

#[test]
fn a_bad_value_is_named_by_row_and_column() {
    for (rows, expected) in [
        (
            "p,1,1,1,5\r\n\r\nq,8 cores,1,1,5",
            r#"row 4, column cpu_milli: "8 cores" is not a whole"#,
        ),
        ("p,1,,1,5", r#"row 2, column memory_mib: "" is not a whole number"#),
        ("p,1,16.384,1,5", r#"row 2, column memory_mib: "16.384" could have decimals or"#),
        ("p,1,1,65,1000", r#"row 2, column num_gpu: "65" is over the limit of 64"#),
        ("p,1,1,2,500", "row 2, column gpu_milli: 500 should be 1000 for a pod with several"),
        ("p,12,000,1,1,5,T4", "row 2: more cells than the header has"),
        ("p,1,1,1,5\nTotal,1,1,1,5", r#"row 3: "Total" looks like a row of sums"#),
        ("p,1,1,0,0", "no pod asks for a GPU"),
        ("", "no pod asks for a GPU"),
    ] {
        let error = read(NODES, format!("{HEADER}{rows}").as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with(&format!("pods.csv: {expected}")), "{error}");
    }
    let swapped = read(NODES, NODES.as_bytes()).unwrap_err();
    assert_eq!(swapped.cause, "the header has no column num_gpu or gpu_milli");
}

#[test]
fn a_heading_that_is_nearly_an_optional_one_is_warned_about() {
    let warnings = |model: &str, gpu_spec: &str| {
        let pods = format!("{}p,1,1,1,500,T4", HEADER.replace("gpu_spec", gpu_spec));
        read(&NODES.replace("model", model), pods.as_bytes()).unwrap().warnings().join("; ")
    };
    for heading in ["gpu_specs", "GPU sepc", "gpu_specification"] {
        let expected = format!("pods.csv: ignored the column {heading:?}: did you mean gpu_spec?");
        assert_eq!(warnings("model", heading), expected);
    }
    for heading in ["models", "modle", "GPU model"] {
        let expected = format!("nodes.csv: ignored the column {heading:?}: did you mean model?");
        assert_eq!(warnings(heading, "gpu_spec"), expected);
    }
    assert_eq!(warnings("Model", "GPU spec"), "");
    assert_eq!(warnings("node", "qos"), "");
    let twice = read(&NODES.replace("sn,", "model,"), HEADER.as_bytes()).unwrap_err();
    assert_eq!(twice.cause, "two columns are called model");
}

#[test]
fn a_run_that_would_never_end_is_refused() {
    let pods = format!("{HEADER}p,1,1,1,1\n{}", "q,1,1,0,0\n".repeat(200));
    assert!(read(NODES, pods.as_bytes()).unwrap_err().cause.contains("limit of 5,000,000"));
}

#[test]
fn pods_arrive_until_they_come_to_130_percent_and_those_that_do_not_fit_are_dropped() {
    for policy in Policy::ALL {
        // One to a card, so 10 of the 21 that make up 13 cards.
        let run = fill(&trace(NODES, "p,1,1,1,600"), policy);
        assert_eq!((run.placed, run.dropped, run.at_100, run.at_end), (10, 11, 60.0, 60.0));
        assert_eq!(
            (run.curve[5], run.curve[6], run.curve[11], run.curve[12]),
            (0.0, 6.0, 6.0, 12.0)
        );

        let too_many = fill(&trace(NODES, &"p,1,1,1,1000\n".repeat(50)), policy);
        assert_eq!((too_many.placed, too_many.dropped), (10, 3));
    }
}

#[test]
fn a_model_is_matched_by_its_whole_name() {
    let trace = trace(&NODES.replace("T4", "A100"), "p,1,1,1,1000,a10|H20");
    assert_eq!(fill(&trace, Policy::Fragmentation).placed, 8);
    assert_eq!(Vec::from_iter(trace.unknown_models()), ["H20"]);
}

#[test]
fn with_departures_capacity_is_given_back_and_used_again() {
    for policy in Policy::ALL {
        let run = replay(&trace(NODES, "p,1,1,1,500"), Protocol::Departures, policy, 1, |_| {});
        let Run { placed, dropped, at_end, .. } = run.unwrap();
        assert_eq!((placed, dropped, at_end), (60, 0, 100.0));
    }
}

#[test]
fn fragmentation_leads_on_the_example_trace() {
    let nodes = include_str!("../../../../examples/replay/nodes.csv");
    let trace = read(nodes, include_bytes!("../../../../examples/replay/pods.csv")).unwrap();
    let mean = |policy| {
        let run = |seed| replay(&trace, Protocol::Fill, policy, seed, |_| {}).unwrap().at_100;
        (0..10).map(run).sum::<f64>() / 10.0
    };
    let [ours, binpack, spread, claims, fgd, best_fit, first_fit] = Policy::ALL.map(mean);
    let all = [ours, binpack, spread, claims, fgd, best_fit, first_fit];
    assert!((ours - claims).abs() < 0.2 && claims > first_fit + 1.0, "{all:?}");
    assert!(ours > binpack + 0.3 && binpack > spread + 5.0, "{all:?}");
    assert!(ours > fgd + 1.0 && fgd > best_fit && best_fit > spread + 5.0, "{all:?}");
}

/// One in `every` of the public trace's nodes, with one of its pod lists.
fn public_trace(list: &str, every: usize) -> Option<Trace> {
    let folder = stowage_skip::reference_data("openb")?;
    let open = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap();
    let nodes = open("openb_node_list_gpu_node.csv");
    let nodes = Vec::from_iter(nodes.lines().step_by(every)).join("\n");
    Some(read(&nodes, open(&format!("openb_pod_list_{list}.csv")).as_bytes()).unwrap())
}

#[test]
fn the_comparison_policies_give_the_published_figures() {
    let Some(trace) = public_trace("default", 1) else { return };
    for (policy, published) in [(Policy::Fgd, 95.23), (Policy::BestFit, 92.86)] {
        let measured = fill(&trace, policy).at_100;
        assert!((measured - published).abs() < 0.3, "{policy:?}: {measured}");
    }
}

#[test]
fn fragmentation_leads_on_a_part_of_the_public_trace() {
    for (list, lead) in [("default", 0.3), ("gpuspec33", 3.0)] {
        let Some(trace) = public_trace(list, 6) else { return };
        let [ours, theirs] = [Policy::Fragmentation, Policy::Fgd].map(|p| fill(&trace, p).at_100);
        assert!(ours > theirs + lead, "{list}: {ours} against {theirs}");
    }
}
