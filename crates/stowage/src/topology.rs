//! `stowage topology`

use std::io::{self, Write};
use std::path::PathBuf;

use stowage_topology::Machine;

use crate::failure::Failure;

#[derive(clap::Args)]
pub struct Args {
    /// The folder that holds sys and proc
    #[arg(long, value_name = "DIR", default_value = "/")]
    sysroot: PathBuf,
    /// How to print it
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A tree of sockets, NUMA nodes, L3 groups, cores and accelerators
    Table,
    /// As Koordinator's node agent keeps it
    Json,
    /// As `lscpu -e=CPU,NODE,SOCKET,CORE,CACHE,ONLINE` prints it
    Lscpu,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let machine =
        Machine::read(&args.sysroot).map_err(|error| Failure::Input(error.to_string()))?;
    let text = match args.output {
        Format::Table => machine.to_tree(),
        Format::Json => format!("{:#}\n", machine.to_json()),
        Format::Lscpu => machine.to_lscpu(),
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}
