//! `stowage top usage`

use std::io::{self, Write};

use jiff::civil::Date;
use serde_json::Value;
use stowage_api::protocol::usage_record::{self, KEY};
use stowage_cluster::ClusterReader;
use stowage_core::usage::UsageRecord;
use stowage_observe::report::{self, Period, UsageReport};

use crate::failure::Failure;
use crate::format::Format;
use crate::service::object_name;
use crate::table;

const USUAL_DAYS: u16 = 30;
const ALL_LEASES: &str = "/apis/coordination.k8s.io/v1/leases";

#[derive(clap::Args)]
#[group(id = "usage")]
#[command(next_help_heading = "For usage")]
pub struct Args {
    /// How many days, today included [default: 30]
    #[arg(long, value_name = "N", conflicts_with = "since", value_parser = clap::value_parser!(u16).range(1..))]
    days: Option<u16>,
    /// The first day, in UTC
    #[arg(long, value_name = "YYYY-MM-DD")]
    since: Option<Date>,
    /// The last day [default: today]
    #[arg(long, value_name = "YYYY-MM-DD")]
    until: Option<Date>,
    /// The Lease on which the scheduler stores the usage [default: the only one in the cluster]
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = lease_path, conflicts_with = "paths")]
    lease: Option<String>,
}

fn lease_path(text: &str) -> Result<String, String> {
    let (namespace, name) =
        text.split_once('/').ok_or("write it as in kube-system/stowage-usage")?;
    Ok(format!("{}/{}", stowage_client::leases(&object_name(namespace)?), object_name(name)?))
}

impl Args {
    pub fn is_given(&self) -> bool {
        self.days.is_some() || self.since.is_some() || self.until.is_some() || self.lease.is_some()
    }

    pub fn period(&self) -> Result<Period, Failure> {
        if self.since.zip(self.until).is_some_and(|(since, until)| since > until) {
            return Err(Failure::Input("--since is after --until".to_owned()));
        }
        Ok(Period { since: self.since, until: self.until, days: self.days.unwrap_or(USUAL_DAYS) })
    }

    /// A tenant can put the label on a Lease too, so of several none is chosen.
    pub fn read_stored(&self, reader: &ClusterReader) -> Result<UsageRecord, Failure> {
        let found = match &self.lease {
            Some(path) => reader.get(path).map(|lease| vec![lease]),
            None => reader
                .get(&format!("{ALL_LEASES}?labelSelector={KEY}"))
                .map(|list| list["items"].as_array().cloned().unwrap_or_default()),
        };
        let leases = found.map_err(|error| {
            Failure::Other(format!("cannot read the Lease with the usage: {error}"))
        })?;
        let name = |lease: &Value| {
            ["namespace", "name"]
                .map(|key| lease["metadata"][key].as_str().unwrap_or_default())
                .join("/")
        };
        match &leases[..] {
            [] => Err(Failure::Other(
                "no usage is stored yet: the scheduler writes it once a minute, as soon as a pod has held a card".to_owned(),
            )),
            [lease] => {
                let text = lease["metadata"]["annotations"][KEY].as_str().ok_or_else(|| format!("it has no annotation {KEY}"));
                text.and_then(usage_record::parse).map_err(|cause| Failure::Other(format!("Lease {}: {cause}", name(lease))))
            }
            several => {
                let names = stowage_api::wording::listed(several.iter().map(name));
                Err(Failure::Input(format!("usage is stored on {names}: choose the scheduler's with --lease")))
            }
        }
    }
}

/// Without a format it prints CSV.
pub fn print(record: &UsageRecord, period: Period, format: Option<Format>) -> Result<(), Failure> {
    let report = report::usage(record, period);
    match format {
        Some(format) => super::print(format, &report, |out| tables(out, &report)),
        None => Ok(io::stdout().write_all(report.to_csv().as_bytes())?),
    }
}

fn tables(out: &mut impl Write, report: &UsageReport) -> io::Result<()> {
    let hours = |hours: f64| format!("{hours:.2}");
    let rows = report.usage.iter().map(|row| {
        [
            row.team.to_string(),
            row.model.to_string(),
            hours(row.gpu_hours),
            row.busy_gpu_hours.map(|_| hours(row.measured_gpu_hours)).unwrap_or_default(),
            row.busy_gpu_hours.map(hours).unwrap_or_default(),
            row.busy_percent().unwrap_or_default(),
            row.gpus_now.to_string(),
        ]
    });
    table::print(
        out,
        ["TEAM", "MODEL", "GPU-HOURS", "MEASURED", "BUSY", "BUSY OF MEASURED", "GPUS NOW"],
        rows,
    )?;
    let idle = report.idle_pods.iter().map(|pod| {
        [
            format!("{}/{}", pod.namespace, pod.name),
            pod.team.to_string(),
            pod.gpus.to_string(),
            pod.idle_since.clone(),
        ]
    });
    table::print(out, ["IDLE POD", "TEAM", "GPUS", "SINCE"], idle)?;
    let nothing = if report.usage.is_empty() { "no pod held a card from " } else { "" };
    writeln!(out, "{nothing}{}", report.describe_period())
}
