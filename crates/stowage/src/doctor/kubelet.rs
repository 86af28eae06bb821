//! The checks on the settings of the kubelet that runs on one machine.

use std::path::{Path, PathBuf};

use stowage_agent::{KubeletConfig, KubeletPolicies};
use stowage_api::file::FileError;

use super::this_node::Host;
use super::{Check, Finding};

const USUAL_FOLDER: &str = "/var/lib/kubelet";
/// k3s has the kubelet built in, and keeps its whole configuration here.
const DROP_INS_OF_K3S: &str = "var/lib/rancher/k3s/agent/etc/kubelet.conf.d";

/// The words of its command line, with each flag and its value apart.
struct Flags(Vec<String>);

pub(super) fn check(host: &Host<'_>) -> [Check; 2] {
    let [config, topology] = match Flags::of_kubelet(host) {
        Some(flags) => {
            let policies = flags.read_policies(host);
            [config(&flags, &policies), topology_manager(&flags, policies)]
        }
        None => [(); 2].map(|()| Finding::skip("no kubelet is seen to run")),
    };
    [config.named("kubelet-config"), topology.named("topology-manager")]
}

impl Flags {
    fn of_kubelet(host: &Host<'_>) -> Option<Self> {
        let commands = host.files_in("proc").map(|process| host.read(process.join("cmdline")));
        let mut commands =
            commands.map(|line| Vec::from_iter(line.split(['\0', '=']).map(str::to_owned)));
        let of_k3s = || {
            host.has(DROP_INS_OF_K3S)
                .then(|| vec!["--config-dir".to_owned(), format!("/{DROP_INS_OF_K3S}")])
        };
        commands.find(|words| Path::new(&words[0]).ends_with("kubelet")).or_else(of_k3s).map(Self)
    }

    /// The last one counts, as it does for the kubelet.
    fn get(&self, flag: &str) -> Option<&str> {
        self.0.windows(2).rfind(|pair| pair[0] == flag).map(|pair| &*pair[1])
    }

    /// `None` if a file that the kubelet was given cannot be seen from here.
    fn read_policies(&self, host: &Host<'_>) -> Result<Option<KubeletPolicies>, FileError> {
        let [file, drop_ins] = ["--config", "--config-dir"]
            .map(|flag| self.get(flag).map(|path| host.0.join(path.trim_start_matches('/'))));
        let is_missing = |path: &PathBuf| {
            !path.exists()
                || path
                    .read_link()
                    .is_ok_and(|target| target.is_absolute() && host.0 != Path::new("/"))
        };
        if file.iter().chain(&drop_ins).any(is_missing) {
            return Ok(None);
        }
        let file = file.unwrap_or_else(|| host.0.join("var/lib/kubelet/config.yaml"));
        KubeletConfig { file, drop_ins }.policies().map(Some)
    }
}

fn config(flags: &Flags, policies: &Result<Option<KubeletPolicies>, FileError>) -> Finding {
    if let Err(error) = policies {
        return Finding::fail(
            format!("the agent cannot read the kubelet's configuration: {error}"),
            "Correct that file.",
        );
    }
    if flags.get("--reserved-cpus").is_some() {
        return Finding::warn(
            "the kubelet reserves CPUs by a flag, which the agent does not see and so can give them to a pod",
            "Set reservedSystemCPUs in the kubelet's configuration instead.",
        );
    }
    let usual_config =
        Path::new(flags.get("--root-dir").unwrap_or(USUAL_FOLDER)).join("config.yaml");
    let unusual = [
        (
            "kubelet",
            flags.get("--root-dir").filter(|own| Path::new(own) != Path::new(USUAL_FOLDER)),
        ),
        ("kubeletConfig", flags.get("--config").filter(|own| Path::new(own) != usual_config)),
        ("kubeletConfigDir", flags.get("--config-dir")),
    ];
    let values = unusual
        .into_iter()
        .filter_map(|(key, path)| Some(format!("agent.hostPaths.{key}={}", path?)));
    match values.collect::<Vec<_>>().join(",") {
        none if none.is_empty() => Finding::pass("the kubelet's files are where the chart looks"),
        values => Finding::warn(
            format!("the kubelet's files are elsewhere: the chart needs {values}"),
            "Set those values, unless you have.",
        ),
    }
}

fn topology_manager(
    flags: &Flags,
    policies: Result<Option<KubeletPolicies>, FileError>,
) -> Finding {
    let Ok(Some(policies)) = policies else {
        return Finding::skip("the kubelet's configuration cannot be read");
    };
    let cpu_policy = flags.get("--cpu-manager-policy").unwrap_or(&policies.cpu_manager);
    let topology_policy =
        flags.get("--topology-manager-policy").unwrap_or(&policies.topology_manager);
    if cpu_policy == "static" && !matches!(topology_policy, "" | "none") {
        return Finding::warn(
            "the kubelet pins CPUs near a pod's devices, but cannot be told which card a pod gets from the agent",
            "Set cpuManagerPolicy: none, and ask Stowage for exclusive CPUs as docs/cpus.md shows.",
        );
    }
    Finding::pass("the kubelet does not pin CPUs near a pod's devices")
}
