//! Reading a history of jobs, and replaying it in time.

use std::time::Duration;

use stowage_api::file::Source;
use stowage_core::model::NodePolicy;
use stowage_core::{Order, Settings};
use stowage_sim::jobs::{Cluster, JobTrace, Report, replay};

const PHILLY: &str = "timestamp,duration,num_gpus,gpu_time,cluster
2017-09-24 10:00:00,7200.0,1,7200.0,a
2017-09-24 10:01:00,3600.0,12,43200.0,b
";

fn read(text: &str) -> Result<JobTrace, String> {
    let source = Source::read("jobs.csv".to_owned(), text.as_bytes(), 1 << 20).unwrap();
    JobTrace::read(&source).map_err(|error| error.to_string())
}

fn cluster(nodes: u32) -> Cluster {
    let (guarantees, checkpoint_every) = (Vec::new(), Duration::from_secs(3600));
    Cluster {
        nodes,
        gpus_per_node: 8,
        node_policy: NodePolicy::Spread,
        guarantees,
        checkpoint_every,
    }
}

fn replayed(text: &str, cluster: &Cluster, settings: Settings) -> Report {
    replay(&read(text).unwrap().jobs, cluster, settings, |_| {})
}

#[test]
fn every_format_gives_the_same_jobs() {
    let expected = read(PHILLY).unwrap().jobs;
    for text in [
        "job_id,submission_time,duration,num_gpu,team\nx,5870,3600,12,b\ny,5810,7200,1,a\n",
        "\u{feff}Jobs of September\r\n\r\nCluster;Timestamp;Num GPUs;Duration\r\na;24.09.2017 10:00;1;7200\r\n;;;\r\nb;24.09.2017 10:01;12;3600\r\n",
        "JobID|Account|Submit|Elapsed|AllocTRES\n1|a|2017-09-24T10:00:00|02:00:00|cpu=4,gres/gpu=1,gres/gpu:a100=1,gres/gpumem=5G\n\
         1.batch|a|2017-09-24T10:00:00|02:00:00|gres/gpu=1\n2|b|2017-09-24T10:01:00|0-01:00:00|gres/gpu:a=8,gres/gpu:b=4\n",
        "Account|Submit|Start|End|AllocTRES|\na|2017-09-24T10:00:00|2017-09-24T11:00:00|2017-09-24T13:00:00|gres/gpu=1|\n\
         b|2017-09-24T10:01:00|2017-09-24T10:01:00|2017-09-24T11:01:00|gres/gpu=12|\nc|2017-09-24T09:00:00|None|Unknown||\n",
        "Account              Submit ElapsedRaw    AllocTRES \n------- ------------------- ---------- ------------ \n      \
         a 2017-09-24T10:00:00       7200   gres/gpu=1 \n      b 2017-09-24T10:01:00       3600  gres/gpu=12 \n",
    ] {
        assert_eq!(read(text).map(|trace| trace.jobs), Ok(expected.clone()), "{text}");
    }
    let trace = read("Submit|Elapsed|Timelimit|AllocTRES\n1506247200|00:10:00|1-00:00:00|gres/gpu=1\n1506247200|00:10:00|UNLIMITED|cpu=1\n").unwrap();
    assert_eq!(trace.jobs[0].limit, Some(Duration::from_secs(86_400)));
    assert_eq!(trace.warnings, ["jobs.csv: left out 1 job that had no GPU or never ran"]);
}

#[test]
fn a_bad_row_is_named_by_its_line() {
    for (text, part) in [
        (
            PHILLY.replace(",12,", ",many,"),
            "row 3, column num_gpus: \"many\" is not a whole number",
        ),
        (
            PHILLY.replace("10:01:00", "25:61:00"),
            "row 3, column timestamp: \"2017-09-24 25:61:00\" is not a date",
        ),
        (PHILLY.replace("3600.0", "-5"), "row 3, column duration"),
        (PHILLY.replace("duration", "time"), "the header has no column duration"),
        (
            "Submit|Elapsed|AllocTRES\n\n1|00:10:00|billing=8+\n".to_owned(),
            "row 3, column AllocTRES: \"billing=8+\" is cut short",
        ),
        ("a,b\n1,2\n".to_owned(), "not a list of jobs"),
    ] {
        let error = read(&text).unwrap_err();
        assert!(error.contains(part), "{error}");
    }
}

#[test]
fn the_figures_are_those_worked_out_by_hand() {
    // The two small jobs take a node each, so the job of 8 waits for two hours beside 14 free GPUs.
    let text = "submission_time,duration,num_gpu,team\n0,9000,1,a\n0,9000,1,a\n1800,3600,8,b\n";
    let report = replayed(text, &cluster(2), Settings::default());
    assert_eq!((report.waits.mean_wait_hours, report.waits.p99_wait_hours), (2.0 / 3.0, 2.0));
    assert_eq!((report.idle_gpu_hours.round(), report.evictions, report.unfinished), (16.0, 0, 0));
    let by_size = Vec::from_iter(
        report.by_size.iter().map(|own| (&*own.name, own.waits.jobs, own.waits.mean_wait_hours)),
    );
    assert_eq!(by_size, [("1", 2, 0.0), ("5-8", 1, 2.0)]);

    let guaranteed = Cluster { guarantees: vec![("b".into(), 8)], ..cluster(2) };
    for report in [
        replayed(text, &guaranteed, Settings::default()),
        replayed(text, &cluster(2), Settings { consolidate: true, ..Settings::default() }),
    ] {
        assert_eq!(
            (report.waits.mean_wait_hours, report.evictions, report.lost_gpu_hours),
            (0.0, 1, 0.5)
        );
    }
}

#[test]
fn the_order_does_not_know_how_long_a_job_will_run() {
    let waits = |[second, third]: [u32; 2]| {
        let text = format!(
            "submission_time,duration,num_gpu,team\n0,3600,8,a\n1,{second},8,b\n2,{third},8,c\n"
        );
        replayed(&text, &cluster(1), Settings { order: Order::Shortest, ..Settings::default() })
            .by_team[1]
            .waits
            .mean_wait_hours
    };
    assert_eq!(waits([60, 90_000]), waits([90_000, 60]));
}

#[test]
fn what_a_spreadsheet_has_made_ambiguous_is_refused() {
    let sacct = |rows: &str| read(&format!("JobID|Submit|Elapsed|AllocTRES\n{rows}\n"));
    for (row, cause) in [
        ("1.0|2017-09-24T10:00:00|02:00:00|gres/gpu=1", "saved as a decimal number"),
        ("1|2017-09-24T10:00:00|2:00|gres/gpu=1", "is not a time"),
        ("1|42982|02:00:00|gres/gpu=1", "is not a date"),
        ("1|20170904|02:00:00|gres/gpu=1", "is not a date"),
        ("1|2017-09-24T10:00:00|02:00:00", "is empty, although the job has run"),
    ] {
        assert!(sacct(row).unwrap_err().contains(cause), "{row}");
    }
    let twice = sacct(&"1|2017-09-24T10:00:00|02:00:00|gres/gpu=1\n".repeat(2)).unwrap();
    assert!(twice.jobs.len() == 1 && twice.warnings[0].contains("twice"));
}
