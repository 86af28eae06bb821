//! What limits a container to its slices of NVIDIA cards.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::Limiter;
use super::container_edits::{CardShare, ContainerEdits, Mount};

/// Where containers find HAMi-core's files.
const HAMI_HOME: &str = "/usr/local/vgpu";

/// What limits a container to its slices.
#[derive(Clone, Debug)]
pub enum Enforcement {
    /// Our own library.
    Limiter(Limiter),
    /// Containers are trusted to stay within their slices.
    None,
    /// HAMi's library, preloaded into every process.
    HamiCore {
        /// Where it is on the host.
        library: PathBuf,
    },
}

/// What enforcement needs to know to set up one container.
pub(super) struct ContainerSetup<'a> {
    pub shares: &'a [CardShare],
    /// Its own empty folder on the host, which is removed when its pod has ended.
    pub folder: &'a Path,
    /// The agent's folder on the host, for what all containers share.
    pub state: &'a Path,
}

impl Enforcement {
    /// Writes what the container will mount, and adds the mounts to `edits`. The kubelet reuses the
    /// edits for every restart of the container, so the files must stay.
    pub(super) fn apply(
        &self,
        container: &ContainerSetup,
        edits: &mut ContainerEdits,
    ) -> io::Result<()> {
        match self {
            Self::Limiter(limiter) => limiter.apply(container, edits),
            Self::None => Ok(()),
            Self::HamiCore { library } => hami_core(library, container, edits),
        }
    }
}

fn hami_core(
    library: &Path,
    container: &ContainerSetup,
    edits: &mut ContainerEdits,
) -> io::Result<()> {
    let ContainerSetup { shares, folder, state } = *container;
    // The runtime would mount an empty folder in its place, and the container would run unchecked.
    if !library.is_file() {
        return Err(io::Error::other(format!("HAMi-core is not at {}", library.display())));
    }
    let (cache, preload) = (folder.join("vgpu"), folder.join("ld.so.preload"));
    let (locks, preloaded) = (state.join("vgpulock"), format!("{HAMI_HOME}/libvgpu.so"));
    for open_to_all in [&cache, &locks] {
        fs::create_dir_all(open_to_all)?;
        fs::set_permissions(open_to_all, Permissions::from_mode(0o777))?;
    }
    fs::write(&preload, format!("{preloaded}\n"))?;
    fs::set_permissions(&preload, Permissions::from_mode(0o644))?;
    edits.mounts.extend([
        Mount::writable(&cache, HAMI_HOME),
        Mount::read_only(library, &preloaded),
        Mount::writable(&locks, "/tmp/vgpulock"),
        Mount::read_only(&preload, "/etc/ld.so.preload"),
    ]);

    let mut set = |name: &str, value: String| edits.env.insert(name.to_owned(), value);
    set("CUDA_DEVICE_MEMORY_SHARED_CACHE", format!("{HAMI_HOME}/limits.cache"));
    for (position, CardShare { card, slice }) in shares.iter().enumerate() {
        // Zero would lift the limit.
        set(&format!("CUDA_DEVICE_MEMORY_LIMIT_{position}"), format!("{}m", slice.memory.max(1)));
        if position == 0 {
            set("CUDA_DEVICE_SM_LIMIT", slice.cores.to_string());
        }
        if card.memory > card.detected.memory {
            set("CUDA_OVERSUBSCRIBE", "true".to_owned());
        }
    }
    Ok(())
}
