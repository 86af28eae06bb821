//! Shows the end of a simulation in the console, or saves it as one page.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stowage_api::Translator;
use stowage_core::Scheduler;
use stowage_observe::{Role, SnapshotChannel, console};
use stowage_server::Server;

use crate::failure::Failure;
use crate::output_file::{OutputFile, OutputFormat};
use crate::service::{address, termination};

const REPORT: OutputFormat = OutputFormat {
    flag: "--report",
    noun: "report",
    extensions: &["html", "htm"],
    prefix: "<!DOCTYPE html>",
    signature: "<title>Simulation · Stowage</title>",
};

#[derive(clap::Args)]
pub struct ConsoleArgs {
    /// Save the console as one page that needs no server
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Where to serve the console; port 0 takes any that is free
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:10252", value_parser = address)]
    console_listen: SocketAddr,
    /// A host name by which it may be reached, beside localhost and addresses; may be repeated
    #[arg(long = "console-host", value_name = "NAME")]
    console_hosts: Vec<String>,
}

impl ConsoleArgs {
    /// Where the report goes, if one is wanted. Refuses a path at which it would destroy a file.
    pub fn report_file<'i>(
        &self,
        inputs: impl IntoIterator<Item = &'i Path>,
    ) -> Result<Option<OutputFile<'_>>, Failure> {
        self.report.as_deref().map(|path| OutputFile::check(path, &REPORT, inputs)).transpose()
    }

    /// Serves until SIGINT or SIGTERM arrives.
    pub fn serve(
        &self,
        scheduler: &mut Scheduler,
        translator: Arc<Translator>,
    ) -> Result<(), Failure> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            let mut stop = std::pin::pin!(termination()?);
            let server = Server::bind(self.console_listen, None).await.map_err(|error| {
                Failure::Other(format!("{error}; --console-listen takes another address"))
            })?;
            eprintln!("The console is at http://{}/ until you press Ctrl-C.", server.address());
            let (channel, mut snapshot_server) =
                SnapshotChannel::open(translator, Role::Simulation);
            let routes = console::router(channel, self.console_hosts.clone());
            tokio::spawn(server.serve(routes));
            loop {
                tokio::select! {
                    Some(request) = snapshot_server.next() => request.answer(scheduler),
                    () = &mut stop => return Ok(()),
                }
            }
        })
    }
}
