//! The checks on one machine's driver, runtime and kubelet. They only read files.

use std::fs;
use std::path::{Path, PathBuf};

use stowage_api::file::FileError;

use super::{Check, Finding, kubelet};
use crate::failure::Failure;

const STATE: &str = "/var/lib/stowage";

/// A machine's files, below the folder where its root is mounted.
pub(super) struct Host<'a>(pub &'a Path);

pub(super) fn check(sysroot: &Path) -> Result<Vec<Check>, Failure> {
    fs::read_dir(sysroot).map_err(|error| FileError::new(sysroot.display(), error))?;
    let host = Host(sysroot);
    let mut checks = vec![
        host.driver().named("driver"),
        host.cdi().named("cdi"),
        host.nri().named("nri"),
        host.state_folder().named("state-folder"),
        host.selinux().named("selinux"),
    ];
    checks.extend(kubelet::check(&host));
    Ok(checks)
}

impl Host<'_> {
    pub fn has(&self, path: &str) -> bool {
        self.0.join(path).exists()
    }

    /// Empty unless it is a plain file. Reading a pipe would never end.
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let file = Some(self.0.join(path)).filter(|file| file.is_file());
        String::from_utf8_lossy(&file.and_then(|file| fs::read(file).ok()).unwrap_or_default())
            .into_owned()
    }

    pub fn files_in(&self, folder: &str) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(self.0.join(folder)).into_iter().flatten().flatten();
        entries.map(move |entry| Path::new(folder).join(entry.file_name()))
    }

    fn driver(&self) -> Finding {
        let is_a_card = |device: PathBuf| {
            self.read(device.join("vendor")).trim() == "0x10de"
                && self.read(device.join("class")).starts_with("0x03")
        };
        match (self.files_in("sys/bus/pci/devices").any(is_a_card), self.has("sys/module/nvidia")) {
            (_, true) => Finding::pass("NVIDIA's driver is loaded"),
            (false, false) => Finding::skip("the machine has no NVIDIA card"),
            (true, false) => Finding::fail(
                "the machine has NVIDIA cards and no driver",
                "Install the driver, or wait for the GPU Operator to.",
            ),
        }
    }

    fn cdi(&self) -> Finding {
        if !self.has("sys/module/nvidia") {
            return Finding::skip("NVIDIA's driver is not loaded");
        }
        let is_spec = |file: PathBuf| {
            file.extension().is_some_and(|own| own == "json" || own == "yaml")
                && self.read(file).contains("nvidia.com/gpu")
        };
        let has_spec = |folder| self.files_in(folder).any(is_spec);
        // NVIDIA's toolkit puts its settings into a folder that the main file imports.
        let imported = self
            .files_in("etc/containerd/conf.d")
            .filter(|file| file.extension().is_some_and(|own| own == "toml"));
        let files = imported.chain(["etc/containerd/config.toml".into()]);
        let text: String = files.map(|file| self.read(file) + "\n").collect();
        let config: String = text
            .lines()
            .filter_map(|line| line.split('#').next())
            .flat_map(str::split_whitespace)
            .collect();
        // Version 3 of that file came with containerd 2, which is the first to have CDI on by default.
        let may_be_off = config.contains("version=2") && !config.contains("enable_cdi=true");
        if may_be_off || config.contains("enable_cdi=false") {
            Finding::warn(
                "containerd's config does not turn CDI on, so pods may get cards only in NVIDIA's runtime",
                "Set enable_cdi = true.",
            )
        } else if !has_spec("run/cdi") && has_spec("etc/cdi") {
            Finding::warn(
                "NVIDIA's CDI spec is in /etc/cdi",
                "Set agent.hostPaths.cdiSpecs=/etc/cdi, unless you have.",
            )
        } else if has_spec("run/cdi") {
            Finding::pass("there is a CDI spec of NVIDIA's, from which the agent makes its own")
        } else {
            Finding::warn(
                "/var/run/cdi has no spec of NVIDIA's, so pods get cards only in NVIDIA's runtime",
                "Install version 1.18 or newer of NVIDIA's container toolkit, which writes one.",
            )
        }
    }

    fn nri(&self) -> Finding {
        match self.has("run/nri/nri.sock") {
            true => Finding::pass("the runtime has NRI"),
            false => Finding::warn(
                "the runtime has no NRI socket, so a container gets its exclusive CPUs only after its start",
                "Turn NRI on in the runtime. containerd 2 has it on by default.",
            ),
        }
    }

    fn state_folder(&self) -> Finding {
        let mounts = self.read("proc/1/mounts");
        let rows = mounts.lines().filter_map(|line| {
            let [_, folder, _, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            Path::new(STATE).starts_with(folder).then_some((folder, options))
        });
        match rows.max_by_key(|(folder, _)| folder.len()) {
            None => Finding::skip("the machine's mounts cannot be read"),
            Some((folder, options)) if options.split(',').any(|own| own == "noexec") => {
                Finding::fail(
                    format!(
                        "{folder} is mounted noexec, so containers cannot load the limiter from {STATE}"
                    ),
                    "Set agent.hostPaths.state to a folder on another file system.",
                )
            }
            Some(_) => Finding::pass(format!("containers can load the limiter from {STATE}")),
        }
    }

    fn selinux(&self) -> Finding {
        match self.read("sys/fs/selinux/enforce").trim() {
            "1" => Finding::warn(
                "SELinux is enforcing: a container that cannot read the limiter runs without limits",
                "Label /var/lib/stowage with the type container_file_t.",
            ),
            _ => Finding::pass("SELinux is not enforcing"),
        }
    }
}
