//! Which nodes have pulled each large image.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::holder::NodeId;
use crate::model::{ImageId, Node};

#[derive(Debug, Default)]
pub(crate) struct Images(HashMap<ImageId, BTreeSet<NodeId>>);

impl Images {
    pub(super) fn replace(&mut self, id: NodeId, before: &Node, after: &Node) {
        for (image, _) in &before.images {
            if self.0.get_mut(image).is_some_and(|nodes| nodes.remove(&id) && nodes.is_empty()) {
                self.0.remove(image);
            }
        }
        for (image, _) in &after.images {
            self.0.entry(*image).or_default().insert(id);
        }
    }

    pub fn nodes_with(&self, image: ImageId) -> impl Iterator<Item = NodeId> {
        self.0.get(&image).into_iter().flatten().copied()
    }
}
