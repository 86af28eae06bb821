//! Chores of this workspace, run as `cargo xtask`.

// Included by path, so that the Kubernetes client is not built a second time for this small tool.
#[path = "../../crates/lab/src/programs.rs"]
mod programs;

use std::process::{Command, ExitCode};
use std::{env, io, thread};

const USAGE: &str = "\
Usage: cargo xtask COMMAND

Commands:
  test [ARGUMENTS]  Run all tests, those on a real control plane too; ARGUMENTS go to `cargo test`
  lab-programs      Fetch etcd and the Kubernetes programs, and print their folder";

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let outcome = match arguments.split_first() {
        Some((command, rest)) if command == "test" => test(rest),
        Some((command, [])) if command == "lab-programs" => print_programs_folder(),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn print_programs_folder() -> io::Result<ExitCode> {
    println!("{}", programs::folder()?.display());
    Ok(ExitCode::SUCCESS)
}

fn test(arguments: &[String]) -> io::Result<ExitCode> {
    programs::folder()?;
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(["test", "--workspace", "--no-fail-fast"]).args(arguments);
    // `cargo run` has described this package in the environment. Build scripts that watch those
    // variables would run again after every plain `cargo build`.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    if env::var_os("RUST_TEST_THREADS").is_none() {
        // A live test spends about half its time waiting, and needs some 500 MiB of memory.
        let threads = (2 * thread::available_parallelism()?.get()).min(8);
        cargo.env("RUST_TEST_THREADS", threads.to_string());
    }
    Ok(if cargo.status()?.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
