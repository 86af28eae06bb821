//! `stowage simulate`

mod console;
mod tables;

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stowage_api::Translator;
use stowage_api::file::Source;
use stowage_api::wording::printable;
use stowage_observe::console::saved_page;
use stowage_sim::Outcome;
use stowage_sim::manifest::{Manifests, SIZE_LIMIT};

pub use self::console::ConsoleArgs;
use crate::engine::EngineArgs;
use crate::failure::Failure;
use crate::format::Format;

#[derive(clap::Args)]
pub struct Args {
    /// Files or folders of YAML or JSON; `-` for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    engine: EngineArgs,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,
    /// Then show the result in the console, until interrupted
    #[arg(long)]
    serve: bool,
    #[command(flatten)]
    console: ConsoleArgs,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let inputs = args.paths.iter().map(PathBuf::as_path).chain(args.engine.input_files());
    let report = args.console.report_file(inputs)?;
    let translator = Arc::new(args.engine.translator()?);
    let mut outcome = outcome(&translator, read(&args.paths)?)?;
    if let Some(report) = report {
        report.write(&saved_page(&mut outcome.scheduler, &translator))?;
    }
    let mut out = BufWriter::new(io::stdout().lock());
    match args.output {
        Format::Table => tables::print(&mut out, &outcome, translator.profiles())?,
        Format::Json => {
            serde_json::to_writer_pretty(&mut out, &outcome).map_err(io::Error::from)?;
            writeln!(out)?;
        }
    }
    out.flush()?;
    if args.serve { args.console.serve(&mut outcome.scheduler, translator) } else { Ok(()) }
}

/// Reads files, folders and standard input, and says what it skipped or ignored.
pub fn read(paths: &[PathBuf]) -> Result<Manifests, Failure> {
    let mut manifests = Manifests::default();
    for path in paths {
        if path == Path::new("-") {
            manifests.add(&Source::read("standard input".to_owned(), io::stdin(), SIZE_LIMIT)?)?;
        } else {
            manifests.add_path(path)?;
        }
    }
    let skipped = manifests.skipped.iter().map(|(kind, count)| format!("{count} {kind}"));
    if !manifests.skipped.is_empty() {
        eprintln!("skipped: {}", printable(&skipped.collect::<Vec<_>>().join(", ")));
    }
    for warning in manifests.warnings() {
        eprintln!("warning: {}", printable(&warning));
    }
    Ok(manifests)
}

/// Runs the simulation, and prints its warnings.
pub fn outcome(translator: &Translator, manifests: Manifests) -> Result<Outcome, Failure> {
    let outcome = stowage_sim::simulate(translator, manifests)?;
    for warning in &outcome.warnings {
        eprintln!("warning: {}", printable(warning));
    }
    Ok(outcome)
}

impl From<stowage_sim::Failure> for Failure {
    fn from(error: stowage_sim::Failure) -> Self {
        use stowage_sim::Failure::{Audit, BadWorkload, TooManyPods, TooManySteps};
        match error {
            TooManyPods(_) | BadWorkload(_) => Self::Input(error.to_string()),
            Audit(_) | TooManySteps(_) => Self::Other(error.to_string()),
        }
    }
}
