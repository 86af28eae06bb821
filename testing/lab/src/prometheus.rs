//! A real Prometheus that scrapes the programs under test, and its `promtool`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use http::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::port::Port;
use crate::{Api, Object, Process, eventually, programs};

const LOG_LINES_SHOWN: usize = 10;

/// Prometheus' two programs.
pub struct PrometheusTools(PathBuf);

/// A running Prometheus.
pub struct Prometheus {
    _process: Process,
    http: Api,
    _port: Port,
    _folder: TempDir,
}

/// One series in the answer to a query.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    /// Its labels, with the metric's name under `__name__` if the query has kept that.
    pub labels: BTreeMap<String, String>,
    /// Its value.
    pub value: f64,
}

impl PrometheusTools {
    /// `None` if they are not installed and cannot be fetched on this system.
    pub fn find() -> Option<Self> {
        programs::prometheus().expect("Prometheus").map(Self)
    }

    /// Runs `promtool` with `input` on its standard input. If it fails, returns what it printed.
    pub fn promtool(&self, arguments: &[&str], input: &str) -> Result<(), String> {
        let file = tempfile::NamedTempFile::new().expect("a temporary file");
        fs::write(&file, input).expect("promtool's input");
        let mut command = Command::new(self.0.join("promtool"));
        command.args(arguments).stdin(File::open(&file).expect("promtool's input"));
        let output = command.output().expect("promtool");
        let printed =
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        output.status.success().then_some(()).ok_or(printed)
    }

    /// Scrapes each job's addresses twice a second, and evaluates the file of `rules`. Returns once
    /// every address has been scraped.
    #[track_caller]
    pub fn start(&self, jobs: &[(&str, &[&str])], rules: &Path) -> Prometheus {
        let folder = TempDir::with_prefix("stowage-lab-prometheus-").expect("a temporary folder");
        let job = |(name, targets): &(&str, &[&str])| json!({"job_name": name, "honor_labels": true, "static_configs": [{"targets": targets}]});
        let config = json!({
            "global": {"scrape_interval": "500ms", "evaluation_interval": "1s"},
            "rule_files": [rules],
            "scrape_configs": jobs.iter().map(job).collect::<Vec<_>>(),
        });
        fs::write(folder.path().join("prometheus.yml"), config.to_string()).expect("a config file");

        let port = Port::claim();
        let address = format!("127.0.0.1:{port}");
        let mut command = Command::new(self.0.join("prometheus"));
        command.current_dir(folder.path()).arg(format!("--web.listen-address={address}"));
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        let (mut process, http) =
            (Process::spawn(&mut command, LOG_LINES_SHOWN), Api::plain_http(&address));
        process.wait_until_ready(|| http.raw(Method::GET, "/-/ready", &Value::Null).is_ok());

        let prometheus = Prometheus { _process: process, http, _port: port, _folder: folder };
        let targets: usize = jobs.iter().map(|(_, targets)| targets.len()).sum();
        eventually("every target is up", || prometheus.query("up == 1").len() == targets);
        prometheus
    }
}

impl Prometheus {
    /// The present answer to a query that gives series.
    #[track_caller]
    pub fn query(&self, query: &str) -> Vec<Sample> {
        let encoded: String = form_urlencoded::byte_serialize(query.as_bytes()).collect();
        let answer = self.http.try_get(&format!("/api/v1/query?query={encoded}"));
        let answer = answer.unwrap_or_else(|refusal| panic!("{query}: {}", refusal.message));
        let sample = |series: &Value| Sample {
            labels: serde_json::from_value(series["metric"].clone()).expect("labels"),
            value: series.text("/value/1").parse().expect("a number"),
        };
        answer.items("/data/result").iter().map(sample).collect()
    }
}
