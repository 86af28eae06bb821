//! The images that a pod needs and that a node has, under names that can be compared.

use std::hash::{DefaultHasher, Hash, Hasher};

use stowage_core::model::ImageId;

use crate::objects::{Node, Pod};

/// A smaller image is pulled in seconds. Leaving those out also spares the scheduler most changes.
const LEAST_MIB: u32 = 256;
/// The kubelet lists 50 images by default, each under up to five names.
const MOST_NAMES: usize = 1024;
const MOST_CONTAINERS: usize = 16;

pub(super) fn of_pod(pod: &Pod) -> Vec<ImageId> {
    let named = pod.all_containers().filter(|own| !own.image.is_empty());
    in_order(named.take(MOST_CONTAINERS).map(|own| id(&own.image)))
}

pub(super) fn of_node(node: &Node) -> Vec<(ImageId, u32)> {
    let names = node.status.images.iter().flat_map(|image| {
        let mib = u32::try_from(image.size_bytes >> 20).unwrap_or(0);
        image
            .names
            .iter()
            .flatten()
            .filter(move |_| mib >= LEAST_MIB)
            .map(move |name| (id(name), mib))
    });
    in_order(names.take(MOST_NAMES))
}

fn in_order<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    std::collections::BTreeSet::from_iter(items).into_iter().collect()
}

/// A runtime fills in Docker Hub and the tag `latest`, and a digest says everything by itself.
fn id(name: &str) -> ImageId {
    let name = name.rsplit_once('@').map_or(name, |(_, digest)| digest);
    let name = name.strip_prefix("docker.io/").unwrap_or(name);
    let name = name.strip_prefix("library/").unwrap_or(name);
    let mut hasher = DefaultHasher::new();
    name.strip_suffix(":latest").unwrap_or(name).hash(&mut hasher);
    hasher.finish()
}
