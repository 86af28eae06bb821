//! What a test does when its data or tool is missing: it says so aloud.

use std::io::{self, Write};
use std::path::{self, PathBuf};
use std::{env, thread};

/// Names the folder of other projects' files, which are kept outside the repository.
const REFERENCE_DATA: &str = "STOWAGE_REFERENCE_DATA";

/// The absolute path of `name` in the reference data, for a test that has inputs of its own and
/// checks these in addition.
pub fn optional_reference_data(name: &str) -> Option<PathBuf> {
    let folder = env::var_os(REFERENCE_DATA)?;
    Some(path::absolute(folder).expect("the reference data's folder is named").join(name))
}

/// The same, for a test that is about those very files. Without them, says that it is skipped.
pub fn reference_data(name: &str) -> Option<PathBuf> {
    let path = optional_reference_data(name);
    if path.is_none() {
        print_skipped(REFERENCE_DATA);
    }
    path
}

/// Says that the running test is skipped for want of a tool. The caller then returns.
///
/// # Panics
///
/// If `CI` is set, where every tool must be installed.
#[track_caller]
pub fn skip(missing: &str) {
    assert!(env::var_os("CI").is_none(), "{missing} is missing, and CI needs every tool");
    print_skipped(missing);
}

fn print_skipped(missing: &str) {
    let test = thread::current();
    let notice = format!("SKIPPED {}: {missing} is missing\n", test.name().unwrap_or("a test"));
    // Unlike `eprintln!`, this gets past the test harness's capture.
    io::stderr().write_all(notice.as_bytes()).expect("standard error is open");
}
