//! Each device container's own folder on the host: `containers/<pod uid>_<container name>`.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tracing::warn;

use crate::{Context, Pods};

/// The least time between two searches for stale folders.
const PAUSE: Duration = Duration::from_secs(2);

pub(super) fn parent(state: &Path) -> PathBuf {
    state.join("containers")
}

pub(super) fn path(state: &Path, pod_uid: &str, container: &str) -> PathBuf {
    parent(state).join(format!("{pod_uid}_{container}"))
}

/// Makes the folder, or empties it.
pub(super) fn create(state: &Path, pod_uid: &str, container: &str) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(parent(state))?;
    let folder = path(state, pod_uid, container);
    match fs::remove_dir_all(&folder) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => fs::create_dir(&folder).map(|()| folder),
    }
}

/// Removes the folders of pods that have finished or been deleted, even while no agent ran.
pub(super) async fn remove_stale(context: Context) {
    let mut watched = context.pods.clone();
    while watched.changed().await.is_ok() {
        let folders = fs::read_dir(parent(&context.paths.state)).into_iter().flatten().flatten();
        let mut folders: Vec<PathBuf> = folders.map(|entry| entry.path()).collect();
        folders.retain(|it| watched.borrow().as_ref().is_some_and(|pods| is_stale(it, pods)));
        // The watch may not have shown a new pod yet.
        if !folders.is_empty() {
            match context.list_pods().await {
                Ok(pods) => folders.retain(|folder| is_stale(folder, &pods)),
                Err(_) => {
                    folders.clear();
                    watched.mark_changed();
                }
            }
        }
        for folder in folders {
            // A container can have filled it with any number of files.
            tokio::task::spawn_blocking(move || {
                if let Err(error) = fs::remove_dir_all(&folder) {
                    warn!("cannot remove {}: {error}", folder.display());
                }
            });
        }
        tokio::time::sleep(PAUSE).await;
    }
}

fn is_stale(folder: &Path, pods: &Pods) -> bool {
    let owner = folder.file_name().and_then(|name| name.to_str()?.split_once('_'));
    owner.is_some_and(|(uid, _)| pods.get(uid).is_none_or(|pod| pod.is_terminal()))
}
