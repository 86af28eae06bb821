//! Nodes, and the Leases of their agents.

use super::{Meta, Text, TextMap};

slim! {
    struct Node {
        metadata: Meta,
        spec: NodeSpec,
        status: NodeStatus,
    }

    struct NodeSpec {
        unschedulable: bool,
        taints: Vec<Taint>,
    }

    struct Taint {
        key: Text,
        value: Text,
        effect: Text,
    }

    struct NodeStatus {
        capacity: TextMap,
        allocatable: TextMap,
        images: Vec<NodeImage>,
        declared_features: Vec<Text>,
    }

    struct NodeImage {
        names: Option<Vec<Text>>,
        size_bytes: i64,
    }

    struct Lease {
        metadata: Meta,
        spec: LeaseSpec,
    }

    struct LeaseSpec {
        holder_identity: Text,
    }
}
