//! The checks on one machine's driver, runtime and kubelet. They only read files.

use std::fs;
use std::path::{Path, PathBuf};

use stowage_agent::KubeletConfig;
use stowage_api::file::FileError;

use super::{Check, Finding};
use crate::failure::Failure;

const STATE: &str = "/var/lib/stowage";

/// A machine's files, below the folder where its root is mounted.
struct Host<'a>(&'a Path);

pub(super) fn check(sysroot: &Path) -> Result<Vec<Check>, Failure> {
    fs::read_dir(sysroot).map_err(|error| FileError::new(sysroot.display(), error))?;
    let host = Host(sysroot);
    Ok(vec![
        host.driver().named("driver"),
        host.cdi().named("cdi"),
        host.nri().named("nri"),
        host.state_folder().named("state-folder"),
        host.selinux().named("selinux"),
        host.kubelet_config().named("kubelet-config"),
        host.topology_manager().named("topology-manager"),
    ])
}

impl Host<'_> {
    fn has(&self, path: &str) -> bool {
        self.0.join(path).exists()
    }

    fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.0.join(path)).unwrap_or_default()
    }

    fn files_in(&self, folder: &str) -> impl Iterator<Item = PathBuf> {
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
        let has_spec =
            |folder| self.files_in(folder).any(|file| self.read(file).contains("nvidia.com/gpu"));
        let config: String = self.read("etc/containerd/config.toml").split_whitespace().collect();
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

    /// The words of the running kubelet's command line, with each flag and its value apart.
    fn kubelet_command(&self) -> Option<Vec<String>> {
        let mut commands = self.files_in("proc").map(|process| self.read(process.join("cmdline")));
        let is_kubelet = |line: &String| {
            line.split('\0').next().is_some_and(|it| it.rsplit('/').next() == Some("kubelet"))
        };
        Some(commands.find(is_kubelet)?.split(['\0', '=']).map(str::to_owned).collect())
    }

    fn topology_manager(&self) -> Finding {
        let Some(words) = self.kubelet_command() else {
            return Finding::skip("no kubelet is seen to run");
        };
        let on_host =
            |name| value_of(&words, name).map(|path| self.0.join(path.trim_start_matches('/')));
        let config = KubeletConfig {
            file: on_host("--config").unwrap_or_default(),
            drop_ins: on_host("--config-dir"),
        };
        match config.aligns_cpus_with_devices() {
            Ok(true) => Finding::warn(
                "the kubelet pins CPUs near a pod's devices, but cannot be told which card a pod gets from the agent",
                "Set cpuManagerPolicy: none, and ask Stowage for exclusive CPUs as docs/cpus.md shows.",
            ),
            Ok(false) => Finding::pass("the kubelet does not pin CPUs near a pod's devices"),
            Err(error) => Finding::skip(format!("not checked: {error}")),
        }
    }

    fn kubelet_config(&self) -> Finding {
        let Some(words) = self.kubelet_command() else {
            return Finding::skip("no kubelet is seen to run");
        };
        let flag = |name| value_of(&words, name);
        let usual_config =
            Path::new(flag("--root-dir").unwrap_or("/var/lib/kubelet")).join("config.yaml");
        let unusual = [
            ("kubelet", flag("--root-dir").filter(|own| *own != "/var/lib/kubelet")),
            ("kubeletConfig", flag("--config").filter(|own| Path::new(own) != usual_config)),
            ("kubeletConfigDir", flag("--config-dir")),
        ];
        let values = unusual
            .into_iter()
            .filter_map(|(key, path)| Some(format!("agent.hostPaths.{key}={}", path?)));
        match values.collect::<Vec<_>>().join(",") {
            none if none.is_empty() => {
                Finding::pass("the kubelet's files are where the chart looks")
            }
            values => Finding::warn(
                format!("the kubelet's files are elsewhere: the chart needs {values}"),
                "Set those values, unless you have.",
            ),
        }
    }
}

fn value_of<'a>(words: &'a [String], flag: &str) -> Option<&'a str> {
    words.windows(2).find(|pair| pair[0] == flag).map(|pair| &*pair[1])
}
