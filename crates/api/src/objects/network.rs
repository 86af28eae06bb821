//! Objects that describe the network between nodes.

use super::{LabelSelector, Meta, Named, Text};

slim! {
    /// Kueue's or KAI's Topology, or Koordinator's ClusterNetworkTopology.
    struct Network {
        metadata: Meta,
        spec: NetworkSpec,
    }

    struct NetworkSpec {
        /// Widest first.
        levels: Vec<NetworkLevel>,
        #[serde(rename = "networkTopologySpec")]
        layers: Vec<NetworkLayer>,
    }

    struct NetworkLevel {
        node_label: Text,
        alias: Text,
    }

    struct NetworkLayer {
        topology_layer: Text,
        parent_topology_layer: Text,
        label_key: Vec<Text>,
    }

    struct HyperNode {
        metadata: Meta,
        spec: HyperNodeSpec,
    }

    struct HyperNodeSpec {
        tier: u32,
        tier_name: Text,
        members: Vec<HyperNodeMember>,
    }

    struct HyperNodeMember {
        r#type: Text,
        selector: MemberSelector,
    }

    struct MemberSelector {
        exact_match: Option<Named>,
        regex_match: Option<RegexMatch>,
        label_match: Option<LabelSelector>,
    }

    struct RegexMatch {
        pattern: Text,
    }
}
