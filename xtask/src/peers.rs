//! `cargo xtask peers`: Stowage beside ready programs of HAMi, Volcano, KAI and Koordinator.

use std::io;
use std::path::Path;

use crate::bench::cargo_with_stowage;
use crate::programs::run;

/// Those of `testing/lab/benches/peers`.
const BENCHMARKS: [&str; 6] = ["whole", "slices", "gangs", "reclaim", "trace", "failover"];
/// Those of `testing/lab/tests/hami`.
const TESTS: &str = "hami";

/// Runs the named parts, or all the benchmarks.
pub fn compare(folder: &str, parts: &[&str]) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    if !["hami", "volcano", "kai", "koordinator"].iter().any(|peer| folder.join(peer).is_dir()) {
        let missing = "has no folder called hami, volcano, kai or koordinator; see docs/peers.md";
        return Err(io::Error::other(format!("{} {missing}", folder.display())));
    }
    if let Some(unknown) = parts.iter().find(|part| !BENCHMARKS.contains(part) && **part != TESTS) {
        let known = BENCHMARKS.join(", ");
        return Err(io::Error::other(format!(
            "no part is called {unknown}; choose from {known}, {TESTS}"
        )));
    }
    if parts.contains(&TESTS) {
        cargo(&folder, &["test", "--test=hami", "--", "--ignored"])?;
    }
    if parts != [TESTS] {
        cargo(&folder, &[&["bench", "--bench=peers", "--"], parts].concat())?;
    }
    Ok(())
}

fn cargo(folder: &Path, arguments: &[&str]) -> io::Result<()> {
    let (command, rest) = arguments.split_at(1);
    run(cargo_with_stowage()?
        .env("STOWAGE_PEERS", folder)
        .args(command)
        .arg("--package=stowage-lab")
        .args(rest))
}
