//! Keeps the files that containers can write from filling the host's disk.
//!
//! A bind-mounted file has no size limit, and the kubelet does not count it as the pod's storage.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use stowage_limiter_files::STATE;
use tracing::warn;

use crate::devices::folders;

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// More than any version of the limiter writes to either file.
const LARGEST_FILE: u64 = 1 << 20;
/// The unit of `st_blocks`.
const BLOCK: u64 = 512;

/// Starts a thread, because a call can hang with the host's disk.
pub fn trim_writable_files(state: PathBuf) {
    std::thread::spawn(move || {
        loop {
            trim_all(&state);
            std::thread::sleep(CHECK_EVERY);
        }
    });
}

fn trim_all(state: &Path) {
    let entries = |folder| fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
    let states = entries(folders::parent(state)).map(|folder| folder.join(STATE));
    for path in states.chain(entries(super::install::turn_folder(state))) {
        match trim(&path) {
            Ok(true) => warn!("a container has filled {}, which was cut back", path.display()),
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                warn!("cannot check the size of {}: {error}", path.display());
            }
            _ => {}
        }
    }
}

/// Returns whether the file was too large. `fallocate` can take blocks without changing the length,
/// and setting the length frees those too.
fn trim(path: &Path) -> io::Result<bool> {
    let metadata = fs::symlink_metadata(path)?;
    let is_too_large = metadata.is_file() && metadata.blocks() * BLOCK > 2 * LARGEST_FILE;
    if is_too_large {
        File::options().write(true).open(path)?.set_len(metadata.len().min(LARGEST_FILE))?;
    }
    Ok(is_too_large)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_a_container_has_filled_is_cut_back_and_keeps_its_start() {
        let host = tempfile::tempdir().unwrap();
        let turns = super::super::install::turn_folder(host.path());
        fs::create_dir(&turns).unwrap();
        let state = |pod| folders::create(host.path(), pod, "main").unwrap().join(STATE);
        let files = [(state("a"), 8 << 20), (turns.join("turn"), 8 << 20), (state("b"), 393_792)];
        files.iter().for_each(|(path, size)| fs::write(path, vec![7; *size]).unwrap());
        trim_all(host.path());
        for (path, size) in files {
            assert!(fs::read(path).unwrap() == vec![7; size.min(1 << 20)]);
        }
    }
}
