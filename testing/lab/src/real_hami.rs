//! HAMi's own scheduler: its extender behind a kube-scheduler, joined as its chart joins them.

use serde_json::{Value, json};

use crate::{ControlPlane, Peer, Replica, merge};

const RESOURCES: [&str; 5] = ["gpu", "gpumem", "gpucores", "gpumem-percentage", "priority"];

/// HAMi's folder.
pub struct Hami(pub Peer);

impl Hami {
    /// The `schedulerName` of its pods.
    pub const SCHEDULER: &str = "hami-scheduler";

    /// `flags` are for the extender, and `settings` are laid over kube-scheduler's configuration.
    pub fn start(&self, plane: &ControlPlane, flags: &[&str], settings: Value) -> Replica {
        let mut replica = Replica::default();
        let [address, metrics] = [(); 2].map(|()| format!("127.0.0.1:{}", replica.port()));
        let mut extender = self.0.program("scheduler", plane);
        extender.args(["--http_bind", &address, "--metrics-bind-address", &metrics]);
        extender.args([
            "--scheduler-name",
            Self::SCHEDULER,
            "--kube-qps=5000",
            "--kube-burst=5000",
        ]);
        replica.spawn(
            extender.arg("--device-config-file").arg(self.0.file("device-config.yaml")).args(flags),
        );

        let managed = RESOURCES
            .map(|name| json!({"name": format!("nvidia.com/{name}"), "ignoredByScheduler": true}));
        let mut config = json!({
            "profiles": [{"schedulerName": Self::SCHEDULER}],
            "extenders": [{
                "urlPrefix": format!("http://{address}"), "filterVerb": "filter", "bindVerb": "bind",
                "nodeCacheCapable": true, "weight": 1, "httpTimeout": "30s", "managedResources": managed,
            }],
        });
        merge(&mut config, settings);
        replica.processes.push(plane.kube_scheduler(config));
        replica
    }
}
