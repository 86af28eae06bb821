//! What a test does when its data or tool is missing: it says so aloud, and in CI it fails.

use std::io::{self, Write};
use std::path::{self, PathBuf};
use std::{env, thread};

/// Names the folder of other projects' files, which are kept outside the repository.
const REFERENCE_DATA: &str = "STOWAGE_REFERENCE_DATA";

/// The absolute path of `name` in the reference data. Without that data, [`skip`]s the test.
#[track_caller]
pub fn reference_data(name: &str) -> Option<PathBuf> {
    let Some(folder) = env::var_os(REFERENCE_DATA) else {
        skip(REFERENCE_DATA);
        return None;
    };
    Some(path::absolute(folder).expect("the reference data's folder is named").join(name))
}

/// Says that the running test is skipped for want of `missing`. The caller then returns.
///
/// # Panics
///
/// If `CI` is set, where nothing may be skipped.
#[track_caller]
pub fn skip(missing: &str) {
    assert!(env::var_os("CI").is_none(), "{missing} is missing, and CI skips nothing");
    let test = thread::current();
    let notice = format!("SKIPPED {}: {missing} is missing\n", test.name().unwrap_or("a test"));
    // Unlike `eprintln!`, this gets past the test harness's capture.
    io::stderr().write_all(notice.as_bytes()).expect("standard error is open");
}
