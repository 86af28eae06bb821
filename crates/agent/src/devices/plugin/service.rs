//! The `DevicePlugin` gRPC service that the kubelet calls.

use std::pin::Pin;
use std::sync::{Arc, Weak};

use tokio::sync::{Notify, watch};
use tokio_stream::wrappers::WatchStream;
use tokio_stream::{Stream, StreamExt};
use tonic::{Request, Response, Status};

use super::Plugin;
use super::proto::device_plugin::device_plugin_server::DevicePlugin;
use super::proto::device_plugin::{
    AllocateRequest, AllocateResponse, Device, DevicePluginOptions, Empty, ListAndWatchResponse,
};

/// Serves one registration with the kubelet.
pub(super) struct Service {
    pub plugin: Arc<Plugin>,
    /// How many slots are offered. The reference is weak, so that every `ListAndWatch` stream ends
    /// with the registration even if its connection stays open.
    pub slots: Weak<watch::Sender<u32>>,
    /// Notified when the kubelet begins to watch.
    pub is_watched: Arc<Notify>,
}

#[tonic::async_trait]
impl DevicePlugin for Service {
    type ListAndWatchStream =
        Pin<Box<dyn Stream<Item = Result<ListAndWatchResponse, Status>> + Send>>;

    async fn get_device_plugin_options(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<DevicePluginOptions>, Status> {
        Ok(Response::new(DevicePluginOptions {}))
    }

    async fn list_and_watch(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<Self::ListAndWatchStream>, Status> {
        let ended = || Status::unavailable("this registration has ended");
        let slots = self.slots.upgrade().ok_or_else(ended)?.subscribe();
        self.is_watched.notify_one();
        Ok(Response::new(Box::pin(WatchStream::new(slots).map(|slots| Ok(devices(slots))))))
    }

    async fn allocate(
        &self,
        request: Request<AllocateRequest>,
    ) -> Result<Response<AllocateResponse>, Status> {
        self.plugin.allocate(request.into_inner()).await.map(Response::new)
    }
}

fn devices(slots: u32) -> ListAndWatchResponse {
    let device = |slot| Device { id: format!("slot-{slot}"), health: "Healthy".to_owned() };
    ListAndWatchResponse { devices: (0..slots).map(device).collect() }
}
