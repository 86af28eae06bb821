//! The fields that we use of the messages in containerd/nri's `api.proto`.

use prost::Message;

use crate::cpus::assignment::PodCpuset;

#[derive(Message)]
pub(super) struct RegisterPluginRequest {
    #[prost(string, tag = "1")]
    pub name: String,
    /// Two digits, by which plugins are ordered.
    #[prost(string, tag = "2")]
    pub index: String,
}

#[derive(Message)]
pub(super) struct ConfigureResponse {
    /// One bit for each event that the plugin wants.
    #[prost(int32, tag = "2")]
    pub events: i32,
}

#[derive(Message)]
pub(super) struct SynchronizeRequest {
    /// The list of containers goes on in another call. The response must repeat this.
    #[prost(bool, tag = "3")]
    pub more: bool,
}

#[derive(Message)]
pub(super) struct SynchronizeResponse {
    #[prost(bool, tag = "2")]
    pub more: bool,
}

#[derive(Message)]
pub(super) struct CreateContainerRequest {
    #[prost(message, optional, tag = "1")]
    pub pod: Option<PodSandbox>,
}

#[derive(Message)]
pub(super) struct PodSandbox {
    #[prost(string, tag = "3")]
    pub uid: String,
}

#[derive(Message)]
pub(super) struct CreateContainerResponse {
    #[prost(message, optional, tag = "1")]
    adjust: Option<ContainerAdjustment>,
}

#[derive(Message)]
struct ContainerAdjustment {
    #[prost(message, required, tag = "6")]
    linux: LinuxContainerAdjustment,
}

#[derive(Message)]
struct LinuxContainerAdjustment {
    #[prost(message, required, tag = "2")]
    resources: LinuxResources,
}

#[derive(Message)]
struct LinuxResources {
    #[prost(message, required, tag = "2")]
    cpu: LinuxCpu,
}

#[derive(Message)]
struct LinuxCpu {
    #[prost(string, tag = "6")]
    cpus: String,
    #[prost(string, tag = "7")]
    mems: String,
}

impl From<PodCpuset> for CreateContainerResponse {
    fn from(PodCpuset { cpus, memory }: PodCpuset) -> Self {
        let cpu = LinuxCpu { cpus: cpus.to_string(), mems: memory.unwrap_or_default().to_string() };
        let linux = LinuxContainerAdjustment { resources: LinuxResources { cpu } };
        Self { adjust: Some(ContainerAdjustment { linux }) }
    }
}
