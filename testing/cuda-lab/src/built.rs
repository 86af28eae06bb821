//! Builds the limiter as it ships, and the programs that try it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The file name of the library under test.
pub const LIMITER: &str = "libstowage_limiter.so";

/// The path of a release build's file. Cargo would build the library for a test with std and
/// unwinding, and would not say where it is, so the first call runs Cargo itself.
pub fn built(file: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let program = env::current_exe().expect("this program's path");
        let target = program.ancestors().nth(3).expect("a program in target/PROFILE/deps");
        let target = target.join("cuda-lab");
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")));
        cargo.args(["build", "--quiet", "--offline", "--release", "--target-dir"]).arg(&target);
        cargo.args(["-pstowage-limiter", "-pstowage-cuda-stand-in", "-pstowage-cuda-lab"]);
        let output = cargo.output().expect("Cargo");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        target.join("release")
    });
    FOLDER.join(file)
}
