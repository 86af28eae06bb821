//! What passes between the driver and the API server, as plain values.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use stowage_api::objects::{Meta, ObjectKind, Pod};
pub use stowage_client::{ResourceVersion, WatchEvent};
use stowage_core::model::{Moment, Name, ObjectKey};

/// The current time on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Monotonic time, by which every wait is measured.
    pub moment: Moment,
    /// Wall time, which is written into objects.
    pub wall: Timestamp,
}

/// Refers to one object, and not to a later one of the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectRef {
    /// The namespace is empty for an object that has none.
    pub key: ObjectKey,
    /// Every write has this as a precondition.
    pub uid: Name,
    /// If set, the write fails with a conflict unless the object is still at this version.
    pub version: Option<ResourceVersion>,
}

impl ObjectRef {
    /// Refers to the object at any version.
    pub fn of(meta: &Meta) -> Self {
        Self { key: meta.key(), uid: meta.uid.0.clone(), version: None }
    }

    pub(crate) fn at(&self, version: ResourceVersion) -> Self {
        Self { version: Some(version), ..self.clone() }
    }
}

/// A pod condition to be written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    /// The condition's `type`, such as `PodScheduled`.
    pub kind: &'static str,
    /// Written as `True` or `False`.
    pub status: bool,
    /// The cause as one CamelCase word, for programs.
    pub reason: &'static str,
    /// The cause as a sentence, for people.
    pub message: String,
    /// The `lastTransitionTime`. `None` keeps the time that is on the pod.
    pub since: Option<Timestamp>,
}

/// The `type` of a Kubernetes event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum EventType {
    Normal,
    Warning,
}

/// A Kubernetes event about an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KubeEvent {
    /// The same occurrence always gets the same name, so the API server refuses a repeat.
    pub name: String,
    /// The kind of the involved object.
    pub kind: ObjectKind,
    /// The involved object.
    pub object: ObjectRef,
    /// Whether it reports a problem.
    pub event_type: EventType,
    /// What happened as one CamelCase word, for programs.
    pub reason: &'static str,
    /// What happened as a sentence, for people.
    pub message: String,
    /// When it happened, which can be long before it is sent.
    pub time: Timestamp,
}

/// One request to the API server.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Call {
    /// Lists the pods that have no node, consistently. Answered by [`Response::Pods`].
    ListUnboundPods,
    /// Lists the pods that are bound to a node, consistently. Answered by [`Response::Pods`].
    ListPodsOnNode(Name),
    /// Reads a pod, consistently. Answered by [`Response::Pod`].
    ReadPod(ObjectKey),
    /// Creates a Binding.
    Bind { pod: ObjectRef, node: Name, annotations: BTreeMap<String, String> },
    /// Sets one annotation. Answered by [`Response::Pod`].
    AnnotatePod { pod: ObjectRef, key: &'static str, value: String },
    /// Sets one label.
    LabelPod { pod: ObjectRef, key: &'static str, value: Name },
    /// Sets a condition, the nominated node (empty for none), or both.
    SetPodStatus { pod: ObjectRef, condition: Option<Condition>, nominated: Option<Name> },
    /// Deletes a pod, with this grace period or else its own.
    DeletePod(ObjectRef, Option<Duration>),
    /// Sets annotations, or removes those given as `None`.
    AnnotateNode { node: ObjectRef, annotations: Vec<(Name, Option<Name>)> },
    /// Sets a volume's `claimRef`.
    ReserveVolume { volume: ObjectRef, claim: ObjectRef },
    /// Asks the provisioner to create a claim's volume where a node can reach it.
    SelectNode { claim: ObjectRef, node: Name },
    /// Merges a patch into an object, or into its `status` subresource.
    Patch { kind: ObjectKind, object: ObjectRef, through_status: bool, patch: Value },
    /// Creates a ResourceClaim.
    CreateClaim { key: ObjectKey, object: Value },
    /// Deletes a ResourceClaim.
    DeleteClaim(ObjectRef),
    /// Creates an event.
    CreateEvent(Box<KubeEvent>),
}

impl Call {
    /// Whether it changes anything, and so is for the leader alone.
    pub fn is_write(&self) -> bool {
        !matches!(self, Self::ListUnboundPods | Self::ListPodsOnNode(_) | Self::ReadPod(_))
    }

    /// The object that it writes to.
    pub fn target(&self) -> Option<&ObjectRef> {
        match self {
            Self::ListUnboundPods
            | Self::ListPodsOnNode(_)
            | Self::ReadPod(_)
            | Self::CreateClaim { .. }
            | Self::CreateEvent(_) => None,
            Self::Bind { pod: target, .. }
            | Self::AnnotatePod { pod: target, .. }
            | Self::LabelPod { pod: target, .. }
            | Self::SetPodStatus { pod: target, .. }
            | Self::DeletePod(target, _)
            | Self::DeleteClaim(target)
            | Self::AnnotateNode { node: target, .. }
            | Self::ReserveVolume { volume: target, .. }
            | Self::SelectNode { claim: target, .. }
            | Self::Patch { object: target, .. } => Some(target),
        }
    }
}

/// How a request ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// It took effect.
    Done(Response),
    /// It had no effect.
    Failed(Failure, Name),
    /// It may have taken effect, or may yet: a timeout, a server error or a cut connection.
    Unknown(Name),
}

impl Outcome {
    /// Whether sending the same request again could change the outcome.
    pub(crate) fn is_retriable(&self) -> bool {
        matches!(self, Self::Unknown(_) | Self::Failed(Failure::TryLater, _))
    }
}

/// Why a request had no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The object is not in the state that the request assumed.
    Conflict,
    /// The object does not exist.
    NotFound,
    /// The server is busy, or the request was not sent. The same request may succeed later.
    TryLater,
    /// The request is forbidden or invalid.
    Refused,
}

/// What a successful request returned.
#[derive(Clone, Debug, PartialEq)]
pub enum Response {
    /// The version of what was written; zero where the server returns no object.
    Written(ResourceVersion),
    /// The pod that was read or annotated.
    Pod(PodSummary),
    /// The list's version, and its pods.
    Pods(ResourceVersion, Vec<PodSummary>),
}

/// The few facts that the driver needs from a pod in a response.
#[derive(Clone, Debug, PartialEq)]
pub struct PodSummary {
    /// Refers to the pod at any version.
    pub pod: ObjectRef,
    /// The pod's version in this response.
    pub version: ResourceVersion,
    /// From `spec.schedulerName`.
    pub scheduler: Name,
    /// `None` while the pod is unbound.
    pub node: Option<Name>,
    /// It has no node, and is not gated, being deleted or finished.
    pub bindable: bool,
    /// The kubelet has reported on it or it has finished, so no device plugin will be asked.
    pub past_admission: bool,
}

impl From<&Pod> for PodSummary {
    fn from(pod: &Pod) -> Self {
        let node = pod.spec.node_name.filled();
        Self {
            pod: ObjectRef::of(&pod.metadata),
            version: ResourceVersion::of(&pod.metadata),
            scheduler: pod.spec.scheduler_name.0.clone(),
            bindable: node.is_none()
                && pod.spec.scheduling_gates.is_empty()
                && pod.metadata.deletion_timestamp.is_none()
                && !pod.is_terminal(),
            node,
            past_admission: pod.is_admitted(),
        }
    }
}
