//! Chores of this workspace, run as `cargo xtask`.

mod bench;
mod cargo;
mod dashboards;
mod dist;
mod image;
mod oci;
mod peers;
// Included by path, so that the Kubernetes client is not built a second time for this small tool.
#[path = "../../testing/lab/src/programs.rs"]
mod programs;

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::{env, io, thread};

use crate::cargo::cargo;
use crate::programs::run;

const USAGE: &str = "\
Usage: cargo xtask COMMAND

Commands:
  test [ARGUMENTS]       Run all tests, those on a real control plane too; ARGUMENTS go to `cargo test`
  lab                    Run a real control plane with made-up GPU nodes and Stowage, to try with kubectl
  dist [--profile NAME]  Build an archive to install from, and print its path [default profile: release]
  image [--profile NAME] [amd64] [arm64]
                         Build the image for the chart, and print its path [default: for this machine]
  bench [PART]…          Measure the speed, beside the real kube-scheduler; docs/performance.md names the parts
  peers FOLDER [PART]…   Run beside the ready programs of HAMi, Volcano, KAI and Koordinator in FOLDER
  dashboards             Write the Grafana dashboards in dashboards/ from their source in xtask
  lab-programs           Fetch etcd and the Kubernetes programs, and print their folder";

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let outcome = match arguments[..] {
        ["test", ref rest @ ..] => test(rest),
        ["lab"] => lab(),
        ["dist"] => dist::build("release"),
        ["dist", "--profile", profile] => dist::build(profile),
        ["image", "--profile", profile, ref architectures @ ..] => {
            image::build(profile, architectures)
        }
        ["image", ref architectures @ ..] => image::build("release", architectures),
        ["bench", ref parts @ ..] => bench::run(parts),
        ["peers", folder, ref parts @ ..] => peers::compare(folder, parts),
        ["dashboards"] => dashboards::write(),
        ["lab-programs"] => programs::folder().map(|folder| println!("{}", folder.display())),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    if let Err(error) = outcome {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn test(arguments: &[&str]) -> io::Result<()> {
    // The first time, the programs are downloaded while the tests are built.
    let fetching = thread::spawn(|| -> io::Result<()> {
        programs::folder()?;
        programs::helm()?;
        programs::prometheus()?;
        programs::container_runtime().map(drop)
    });
    let for_the_build = arguments.iter().filter(|word| **word != "--no-run");
    let built = run(cargo().args(["test", "--workspace", "--no-run"]).args(for_the_build));
    fetching.join().map_err(|_| io::Error::other("the programs cannot be fetched"))?.and(built)?;

    let mut cargo = cargo();
    cargo.args(["test", "--workspace", "--no-fail-fast"]).args(arguments);
    if env::var_os("RUST_TEST_THREADS").is_none() {
        // A live test spends about half its time waiting, and needs some 500 MiB of memory.
        let threads = (2 * thread::available_parallelism()?.get()).min(8);
        cargo.env("RUST_TEST_THREADS", threads.to_string());
    }
    run(&mut cargo)
}

fn lab() -> io::Result<()> {
    programs::folder()?;
    programs::helm()?;
    let built = cargo::build("dev", &["stowage", "stowage-lab"])?;
    let mut lab = Command::new(built.join("stowage-lab"));
    // In our place, so that the prompt returns only when it has cleaned up after Ctrl-C.
    Err(lab.arg(built.join("stowage")).arg(cargo::workspace().join("charts/stowage")).exec())
}
