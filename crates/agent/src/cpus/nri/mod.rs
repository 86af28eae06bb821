//! Gives a container its exclusive CPUs before it starts, as a plugin of the runtime's Node Resource
//! Interface. Programs size their thread pools by the CPUs that they see first.
//!
//! Shared CPUs change while a container runs, so those are left to the writer of cgroups.

mod connection;
mod messages;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use self::connection::Connection;
use self::messages::{
    ConfigureResponse, CreateContainerRequest, CreateContainerResponse, RegisterPluginRequest,
    SynchronizeRequest, SynchronizeResponse,
};
use super::assignment::{CpuAssignment, PodCpuset};

const SOCKET: &str = "run/nri/nri.sock";
const RECONNECT_AFTER: Duration = Duration::from_secs(2);
/// Our watch may hear of a pod after the kubelet's does. The runtime gives up on us after 2 s.
const WAIT_FOR_A_POD: Duration = Duration::from_millis(1500);
const CREATE_CONTAINER_EVENT: i32 = 1 << 3;

type InForce = watch::Receiver<Option<Arc<CpuAssignment>>>;

/// Many runtimes have no such socket, which is no fault.
pub(super) async fn run(sysroot: PathBuf, mut in_force: InForce) {
    let mut warning = String::new();
    loop {
        if let Ok(stream) = UnixStream::connect(sysroot.join(SOCKET)).await {
            let Err(error) = serve(Connection::new(stream), &mut in_force).await;
            if warning != error.to_string() {
                warn!("lost the runtime's NRI socket, and will connect again: {error}");
                warning = error.to_string();
            }
        }
        sleep(RECONNECT_AFTER).await;
    }
}

async fn serve(
    mut runtime: Connection,
    in_force: &mut InForce,
) -> io::Result<std::convert::Infallible> {
    let plugin = RegisterPluginRequest { name: "stowage".into(), index: "50".into() };
    runtime.send_call("nri.pkg.api.v1alpha1.Runtime", "RegisterPlugin", &plugin).await?;
    loop {
        let call = runtime.next_call().await?;
        let reply = match &*call.method {
            "Configure" => {
                info!("exclusive CPUs are set through NRI");
                ConfigureResponse { events: CREATE_CONTAINER_EVENT }.encode_to_vec()
            }
            "Synchronize" => {
                let SynchronizeRequest { more } = Message::decode(&*call.payload)?;
                SynchronizeResponse { more }.encode_to_vec()
            }
            "CreateContainer" => {
                let CreateContainerRequest { pod } = Message::decode(&*call.payload)?;
                let cpuset = exclusive_cpuset(&pod.unwrap_or_default().uid, in_force).await;
                cpuset.map(CreateContainerResponse::from).unwrap_or_default().encode_to_vec()
            }
            _ => Vec::new(),
        };
        runtime.reply(&call, reply).await?;
    }
}

async fn exclusive_cpuset(uid: &str, in_force: &mut InForce) -> Option<PodCpuset> {
    let knows_the_pod = |assignment: &Option<Arc<CpuAssignment>>| {
        assignment.as_ref().is_none_or(|own| own.has_exclusive_cpus.contains_key(uid))
    };
    let assignment =
        timeout(WAIT_FOR_A_POD, in_force.wait_for(knows_the_pod)).await.ok()?.ok()?.clone()?;
    let cpuset = assignment.by_pod.get(uid)?;
    assignment.has_exclusive_cpus.get(uid)?.then(|| cpuset.clone())
}
