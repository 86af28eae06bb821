//! HAMi's files, which are kept outside the repository.

use std::io::Write;
use std::path::Path;

/// The text of one. Without the reference data, says that the test is skipped.
pub fn read(name: &str) -> Option<String> {
    let Some(folder) = std::env::var_os("STOWAGE_REFERENCE_DATA") else {
        assert!(std::env::var_os("CI").is_none(), "CI must set STOWAGE_REFERENCE_DATA");
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let notice = format!("SKIPPED {test}: STOWAGE_REFERENCE_DATA is not set\n");
        // Unlike `eprintln!`, this gets past the test harness's capture.
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
        return None;
    };
    Some(std::fs::read_to_string(Path::new(&folder).join("hami").join(name)).unwrap())
}
