//! The files that a container gets.
//!
//! Each is mounted on its own, so a container can neither replace one nor put others beside them.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use stowage_api::Profile;
use stowage_api::config::Config;
use stowage_api::profile::CorePolicy;
use stowage_limiter_files::limits::{Limits, Policy, Slice};
use stowage_limiter_files::{LIBRARY, LIMITS, STATE, turn_file};

use crate::devices::container_edits::{CardShare, ContainerEdits, Mount};
use crate::devices::enforcement::ContainerSetup;

/// Where containers find the files.
const HOME: &str = "/usr/local/stowage";
/// Takes the place of all the files for a container with whole cards, which has nothing to be held to.
/// Only the agent reads it. It is written as the limits are.
pub(super) const WHOLE_CARDS: &str = "whole-cards";
/// A container's processes may run as any user.
const READABLE: u32 = 0o644;
const WRITABLE: u32 = 0o666;

/// Our own library, preloaded into every process.
#[derive(Clone, Debug)]
pub struct Limiter {
    library: PathBuf,
    policy: Policy,
}

impl Limiter {
    /// The library at this path or else beside this program, with the policy that the config sets.
    pub fn new(
        library: Option<PathBuf>,
        config: &Config,
        profiles: &[Profile],
    ) -> io::Result<Self> {
        let library = match library {
            Some(library) => library,
            None => std::env::current_exe()?.with_file_name(LIBRARY),
        };
        let profile = profiles.iter().find(|it| it.agent.as_ref().is_some_and(|own| own.nvml));
        let section = profile.and_then(|profile| config.section(profile));
        let policy = match profile.map(|profile| &profile.admission.core_policy) {
            _ if section.is_some_and(|it| it["disableCoreLimit"] == true) => Policy::Disable,
            Some(CorePolicy::Force) => Policy::Force,
            Some(CorePolicy::Disable) => Policy::Disable,
            Some(CorePolicy::Default) | None => Policy::Default,
        };
        Ok(Self { library, policy })
    }

    pub(in crate::devices) fn apply(
        &self,
        container: &ContainerSetup,
        edits: &mut ContainerEdits,
    ) -> io::Result<()> {
        let slice = |CardShare { card, slice }: &CardShare| Slice {
            card: card.detected.id.to_string(),
            mib: slice.memory.into(),
            percent: slice.cores,
        };
        let limits =
            Limits { policy: self.policy, slices: container.shares.iter().map(slice).collect() };
        if container.shares.iter().all(CardShare::is_whole) {
            return fs::write(container.folder.join(WHOLE_CARDS), limits.to_string());
        }
        edits.mounts.extend(self.install(&limits, container.folder, container.state)?);
        Ok(())
    }

    fn install(&self, limits: &Limits, folder: &Path, state: &Path) -> io::Result<Vec<Mount>> {
        // An id becomes a word of the limit file, and part of a file's name.
        let is_plain = |id: &str| id.bytes().all(|it| it.is_ascii_graphic() && it != b'/');
        if let Some(Slice { card, .. }) = limits.slices.iter().find(|it| !is_plain(&it.card)) {
            return Err(io::Error::other(format!("the card's id {card:?} is no UUID")));
        }
        let text = limits.to_string();
        text.parse::<Limits>()
            .map_err(|cause| io::Error::other(format!("the limit file: {cause}")))?;
        // A copy of its own, which stays as it is when the agent is upgraded.
        let library = fs::read(&self.library).map_err(|cause| {
            io::Error::other(format!("cannot read the limiter {}: {cause}", self.library.display()))
        })?;

        let inside = |name: &str| format!("{HOME}/{name}");
        let own = |name: &str, content: &[u8], mode| {
            let path = folder.join(name);
            fs::write(&path, content)?;
            fs::set_permissions(&path, Permissions::from_mode(mode)).map(|()| path)
        };
        let preload = format!("{}\n", inside(LIBRARY));
        let mut mounts = vec![
            Mount::read_only(&own(LIBRARY, &library, READABLE)?, &inside(LIBRARY)),
            Mount::read_only(&own(LIMITS, text.as_bytes(), READABLE)?, &inside(LIMITS)),
            Mount::writable(&own(STATE, &[], WRITABLE)?, &inside(STATE)),
            Mount::read_only(
                &own("ld.so.preload", preload.as_bytes(), READABLE)?,
                "/etc/ld.so.preload",
            ),
        ];
        let turns = turn_folder(state);
        DirBuilder::new().recursive(true).mode(0o700).create(&turns)?;
        for name in limits.slices.iter().map(|slice| turn_file(&slice.card)) {
            let file = File::options().append(true).create(true).open(turns.join(&name))?;
            file.set_permissions(Permissions::from_mode(WRITABLE))?;
            mounts.push(Mount::writable(&turns.join(&name), &inside(&name)));
        }
        Ok(mounts)
    }
}

/// Where the files are through which the containers on a card take turns.
pub(super) fn turn_folder(state: &Path) -> PathBuf {
    state.join("turns")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_is_refused_rather_than_left_without_a_working_limiter() {
        let host = tempfile::tempdir().unwrap();
        let limiter = Limiter { library: host.path().join("missing.so"), policy: Policy::Default };
        let refusal = |cards: &[String]| {
            let slice = |card: &String| Slice { card: card.clone(), mib: 1, percent: 0 };
            let limits =
                Limits { policy: limiter.policy, slices: cards.iter().map(slice).collect() };
            limiter.install(&limits, host.path(), host.path()).unwrap_err().to_string()
        };
        assert!(refusal(&["GPU-0".into()]).contains("missing.so: No such file"));
        assert!(refusal(&["../GPU-0".into()]).contains("is no UUID"));
        assert!(refusal(&["GPU-0 1 0\ncard GPU-1".into()]).contains("is no UUID"));
        let many: Vec<_> = (0..17).map(|number| format!("GPU-{number}")).collect();
        assert!(refusal(&many).contains("1 to 16 cards"));
        assert_eq!(fs::read_dir(host.path()).unwrap().count(), 0);
    }
}
