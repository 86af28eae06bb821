//! `stowage explain`, `top` and `plan`: they look at a live cluster or at files, and change nothing.

pub mod explain;
pub mod plan;
mod tenant;
pub mod top;
mod usage;

use std::io::{self, BufWriter, StdoutLock, Write};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use stowage_api::Translator;
use stowage_cluster::{ClusterReader, ReadError};
use stowage_core::Scheduler;
use stowage_core::model::Name;

use crate::client_flags::ClientArgs;
use crate::engine::EngineArgs;
use crate::failure::Failure;
use crate::format::Format;
use crate::service::object_name;
use crate::simulate;

/// What to look at.
#[derive(clap::Args)]
struct InspectArgs {
    /// Simulate these files or folders instead of reading a cluster; `-` for standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    #[arg(conflicts_with_all = ["kubeconfig", "context", "cluster", "user", "impersonate"])]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    connection: ClientArgs,
    /// Count as waiting the pods whose spec.schedulerName is this; may be repeated
    #[arg(long = "scheduler-name", value_name = "NAME", default_value = "stowage")]
    #[arg(value_parser = object_name)]
    scheduler_names: Vec<String>,
    #[command(flatten)]
    engine: EngineArgs,
}

type Out = BufWriter<StdoutLock<'static>>;

impl InspectArgs {
    fn connect(&self) -> Result<ClusterReader, Failure> {
        self.connection.connect()
    }

    /// The files at the end of their simulation, or else the live cluster.
    fn load(&self, translator: &Arc<Translator>) -> Result<Scheduler, Failure> {
        match self.paths.is_empty() {
            true => self.read_cluster(&self.connect()?, translator, None),
            false => Ok(simulate::outcome(translator, simulate::read(&self.paths)?)?.scheduler),
        }
    }

    /// Reads the cluster, taking the pods of `other_scheduler` for ours too.
    fn read_cluster(
        &self,
        reader: &ClusterReader,
        translator: &Arc<Translator>,
        other_scheduler: Option<Name>,
    ) -> Result<Scheduler, Failure> {
        let names = self.scheduler_names.iter().map(|name| Name::from(&**name));
        let (core, forbidden) =
            reader.read_cluster(translator.clone(), names.chain(other_scheduler).collect())?;
        if !forbidden.is_empty() {
            eprintln!("warning: left out, as you may not list them: {}", forbidden.join(", "));
        }
        Ok(core)
    }
}

fn print(
    format: Format,
    json: &impl Serialize,
    table: impl FnOnce(&mut Out) -> io::Result<()>,
) -> Result<(), Failure> {
    let mut out = BufWriter::new(io::stdout().lock());
    match format {
        Format::Table => table(&mut out)?,
        Format::Json => {
            serde_json::to_writer_pretty(&mut out, json).map_err(io::Error::from)?;
            writeln!(out)?;
        }
    }
    Ok(out.flush()?)
}

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Connect(_) => Self::Input(error.to_string()),
            _ => Self::Other(error.to_string()),
        }
    }
}
