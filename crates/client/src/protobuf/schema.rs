//! The numbers of the fields that are read, from the `generated.proto` files of `k8s.io/api` and
//! `k8s.io/apimachinery`. A live test reads the same pods in both encodings.

use Type::*;

/// A field's number, its name in JSON, and its type.
pub(crate) struct Field(pub(super) u64, pub(super) &'static str, pub(super) Type);

pub(super) enum Type {
    Text,
    Int,
    Bool,
    Time,
    Quantity,
    /// A message with every field of the struct that it is read into. Debug builds check that.
    Message(&'static [Field]),
    /// A message that is read into a struct which serves other messages too.
    Part(&'static [Field]),
    /// A message whose fields JSON shows among those of the message around it.
    Inline(&'static [Field]),
    List(&'static Type),
    /// From text to this.
    Map(&'static Type),
}

const TEXTS: Type = List(&Text);
const TEXT_MAP: Type = Map(&Text);
const RESOURCES: Type = Map(&Quantity);
/// Only its presence matters.
const OPAQUE: Type = Message(&[]);
const NAMED: Type = Message(&[Field(1, "name", Text)]);

pub(crate) const STATUS: &[Field] = &[Field(3, "message", Text), Field(6, "code", Int)];
pub(crate) const LIST_META: &[Field] =
    &[Field(2, "resourceVersion", Text), Field(3, "continue", Text)];
pub(crate) const POD: &[Field] =
    &[Field(1, "metadata", META), Field(2, "spec", POD_SPEC), Field(3, "status", POD_STATUS)];

const META: Type = Message(&[
    Field(1, "name", Text),
    Field(3, "namespace", Text),
    Field(5, "uid", Text),
    Field(6, "resourceVersion", Text),
    Field(7, "generation", Int),
    Field(8, "creationTimestamp", Time),
    Field(9, "deletionTimestamp", Time),
    Field(11, "labels", TEXT_MAP),
    Field(12, "annotations", TEXT_MAP),
    Field(13, "ownerReferences", List(&OWNER)),
    Field(14, "finalizers", TEXTS),
]);

const OWNER: Type = Message(&[
    Field(1, "kind", Text),
    Field(3, "name", Text),
    Field(4, "uid", Text),
    Field(5, "apiVersion", Text),
    Field(6, "controller", Bool),
]);

const POD_SPEC: Type = Message(&[
    Field(1, "volumes", List(&VOLUME)),
    Field(2, "containers", List(&CONTAINER)),
    Field(3, "restartPolicy", Text),
    Field(4, "terminationGracePeriodSeconds", Int),
    Field(5, "activeDeadlineSeconds", Int),
    Field(7, "nodeSelector", TEXT_MAP),
    Field(10, "nodeName", Text),
    Field(11, "hostNetwork", Bool),
    Field(18, "affinity", AFFINITY),
    Field(19, "schedulerName", Text),
    Field(20, "initContainers", List(&CONTAINER)),
    Field(22, "tolerations", List(&TOLERATION)),
    Field(24, "priorityClassName", Text),
    Field(25, "priority", Int),
    Field(29, "runtimeClassName", Text),
    Field(31, "preemptionPolicy", Text),
    Field(32, "overhead", RESOURCES),
    Field(33, "topologySpreadConstraints", List(&SPREAD)),
    Field(37, "hostUsers", Bool),
    Field(38, "schedulingGates", List(&NAMED)),
    Field(39, "resourceClaims", List(&POD_CLAIM)),
    Field(40, "resources", REQUIREMENTS),
    Field(42, "workloadRef", OPAQUE),
    Field(43, "schedulingGroup", Message(&[Field(1, "podGroupName", Text)])),
]);

const CONTAINER: Type = Message(&[
    Field(1, "name", Text),
    Field(2, "image", Text),
    Field(6, "ports", List(&PORT)),
    Field(8, "resources", REQUIREMENTS),
    Field(15, "securityContext", Message(&[Field(2, "privileged", Bool)])),
    Field(24, "restartPolicy", Text),
    Field(25, "restartPolicyRules", List(&Message(&[Field(1, "action", Text)]))),
]);

const REQUIREMENTS: Type =
    Message(&[Field(1, "limits", RESOURCES), Field(2, "requests", RESOURCES)]);

const PORT: Type = Message(&[
    Field(2, "hostPort", Int),
    Field(3, "containerPort", Int),
    Field(4, "protocol", Text),
    Field(5, "hostIP", Text),
]);

const TOLERATION: Type = Message(&[
    Field(1, "key", Text),
    Field(2, "operator", Text),
    Field(3, "value", Text),
    Field(4, "effect", Text),
]);

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

const AFFINITY: Type = Message(&[
    Field(1, "nodeAffinity", NODE_AFFINITY),
    Field(2, "podAffinity", POD_AFFINITY),
    Field(3, "podAntiAffinity", POD_AFFINITY),
]);

const NODE_AFFINITY: Type = Message(&[
    Field(1, REQUIRED, Message(&[Field(1, "nodeSelectorTerms", List(&NODE_TERM))])),
    Field(2, PREFERRED, List(&Message(&[WEIGHT, Field(2, "preference", NODE_TERM)]))),
]);

const POD_AFFINITY: Type = Message(&[
    Field(1, REQUIRED, List(&POD_TERM)),
    Field(2, PREFERRED, List(&Message(&[WEIGHT, Field(2, "podAffinityTerm", POD_TERM)]))),
]);

const WEIGHT: Field = Field(1, "weight", Int);

const NODE_TERM: Type =
    Message(&[Field(1, "matchExpressions", EXPRESSIONS), Field(2, "matchFields", EXPRESSIONS)]);

const POD_TERM: Type = Message(&[
    Field(1, "labelSelector", SELECTOR),
    Field(2, "namespaces", TEXTS),
    Field(3, "topologyKey", Text),
    Field(4, "namespaceSelector", SELECTOR),
    Field(5, "matchLabelKeys", TEXTS),
    Field(6, "mismatchLabelKeys", TEXTS),
]);

const SELECTOR: Type =
    Message(&[Field(1, "matchLabels", TEXT_MAP), Field(2, "matchExpressions", EXPRESSIONS)]);

const EXPRESSIONS: Type =
    List(&Message(&[Field(1, "key", Text), Field(2, "operator", Text), Field(3, "values", TEXTS)]));

const SPREAD: Type = Message(&[
    Field(1, "maxSkew", Int),
    Field(2, "topologyKey", Text),
    Field(3, "whenUnsatisfiable", Text),
    Field(4, "labelSelector", SELECTOR),
    Field(5, "minDomains", Int),
    Field(6, "nodeAffinityPolicy", Text),
    Field(7, "nodeTaintsPolicy", Text),
    Field(8, "matchLabelKeys", TEXTS),
]);

const VOLUME: Type = Message(&[Field(1, "name", Text), Field(2, "", VOLUME_SOURCE)]);

const VOLUME_SOURCE: Type = Inline(&[
    Field(3, "gcePersistentDisk", Part(&[disk_id(1), read_only(4)])),
    Field(4, "awsElasticBlockStore", Part(&[disk_id(1), read_only(4)])),
    Field(8, "iscsi", Part(&[disk_id(2), read_only(6)])),
    Field(10, "persistentVolumeClaim", Message(&[Field(1, "claimName", Text)])),
    Field(
        11,
        "rbd",
        Part(&[Field(1, "monitors", TEXTS), disk_id(2), Field(4, "pool", Text), read_only(8)]),
    ),
    Field(13, "cinder", Part(&[disk_id(1), read_only(3)])),
    Field(22, "azureDisk", Part(&[disk_id(2), read_only(5)])),
    Field(24, "portworxVolume", Part(&[disk_id(1), read_only(3)])),
    Field(29, "ephemeral", Message(&[Field(1, "volumeClaimTemplate", CLAIM_TEMPLATE)])),
]);

const fn disk_id(number: u64) -> Field {
    Field(number, "id", Text)
}

const fn read_only(number: u64) -> Field {
    Field(number, "readOnly", Bool)
}

const CLAIM_TEMPLATE: Type = Part(&[Field(1, "metadata", META), Field(2, "spec", CLAIM_SPEC)]);

const CLAIM_SPEC: Type = Message(&[
    Field(1, "accessModes", TEXTS),
    Field(2, "resources", REQUIREMENTS),
    Field(3, "volumeName", Text),
    Field(4, "selector", SELECTOR),
    Field(5, "storageClassName", Text),
    Field(6, "volumeMode", Text),
    Field(9, "volumeAttributesClassName", Text),
]);

const POD_CLAIM: Type = Message(&[
    Field(1, "name", Text),
    Field(3, "resourceClaimName", Text),
    Field(4, "resourceClaimTemplateName", Text),
]);

const CLAIM_STATUS: Type = Part(&[Field(1, "name", Text), Field(2, "resourceClaimName", Text)]);

const POD_STATUS: Type = Message(&[
    Field(1, "phase", Text),
    Field(2, "conditions", List(&CONDITION)),
    Field(7, "startTime", Time),
    Field(8, "containerStatuses", List(&CONTAINER_STATUS)),
    Field(10, "initContainerStatuses", List(&CONTAINER_STATUS)),
    Field(11, "nominatedNodeName", Text),
    Field(15, "resourceClaimStatuses", List(&CLAIM_STATUS)),
    Field(18, "extendedResourceClaimStatus", Part(&[Field(2, "resourceClaimName", Text)])),
    Field(19, "allocatedResources", RESOURCES),
    Field(20, "resources", REQUIREMENTS),
]);

const CONDITION: Type = Message(&[
    Field(1, "type", Text),
    Field(2, "status", Text),
    Field(5, "reason", Text),
    Field(6, "message", Text),
]);

const CONTAINER_STATUS: Type = Message(&[
    Field(1, "name", Text),
    Field(2, "state", Message(&[Field(3, "terminated", Message(&[Field(1, "exitCode", Int)]))])),
    Field(10, "allocatedResources", RESOURCES),
    Field(11, "resources", REQUIREMENTS),
]);
