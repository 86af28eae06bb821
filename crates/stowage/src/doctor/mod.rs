//! `stowage doctor`: finds what would keep Stowage from working, and says what to change.

mod cluster;
mod kubelet;
mod nodes;
mod this_node;

use std::io::{self, Write};
use std::path::PathBuf;

use serde::Serialize;
use serde_json::json;
use stowage_api::wording::{counted, printable};

use crate::client_flags::ClientArgs;
use crate::failure::Failure;
use crate::format::Format;

#[derive(clap::Args)]
pub struct Args {
    /// Check this machine in place of a cluster
    #[arg(long, conflicts_with_all = ["kubeconfig", "context"])]
    node: bool,
    /// Where this machine's root is mounted, as /host is under kubectl debug
    #[arg(long, value_name = "DIR", default_value = "/", requires = "node")]
    sysroot: PathBuf,
    #[command(flatten)]
    connection: ClientArgs,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Pass,
    /// It does not apply, or could not be checked.
    Skip,
    /// Stowage works, with less than it could.
    Warn,
    Fail,
}

/// The result of one check.
#[derive(Serialize)]
struct Finding {
    status: Status,
    message: String,
    /// What to change.
    advice: Option<&'static str>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

impl Finding {
    fn pass(message: impl Into<String>) -> Self {
        Self { status: Status::Pass, message: message.into(), advice: None }
    }

    fn skip(message: impl Into<String>) -> Self {
        Self { status: Status::Skip, ..Self::pass(message) }
    }

    fn warn(message: impl Into<String>, advice: &'static str) -> Self {
        Self { status: Status::Warn, message: message.into(), advice: Some(advice) }
    }

    fn fail(message: impl Into<String>, advice: &'static str) -> Self {
        Self { status: Status::Fail, ..Self::warn(message, advice) }
    }

    fn named(self, name: &'static str) -> Check {
        Check { name, finding: self }
    }
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let checks = if args.node {
        this_node::check(&args.sysroot)?
    } else {
        cluster::check(&args.connection.connect()?)?
    };
    let mut out = io::stdout().lock();
    match args.output {
        Format::Json => writeln!(out, "{:#}", json!({"checks": checks}))?,
        Format::Table => checks.iter().try_for_each(|check| print(&mut out, check))?,
    }
    match checks.iter().filter(|check| check.finding.status == Status::Fail).count() {
        0 => Ok(()),
        failed => Err(Failure::Other(format!("{} failed", counted(failed as u64, "check")))),
    }
}

fn print(out: &mut impl Write, Check { name, finding }: &Check) -> io::Result<()> {
    let status = match finding.status {
        Status::Pass => "pass",
        Status::Skip => "skip",
        Status::Warn => "WARN",
        Status::Fail => "FAIL",
    };
    writeln!(out, "{status}  {name:16}  {}", printable(&finding.message))?;
    finding.advice.map_or(Ok(()), |advice| writeln!(out, "{:24}{advice}", ""))
}
