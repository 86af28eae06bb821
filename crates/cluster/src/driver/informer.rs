//! Tracks how far each kind has been listed and watched, and which objects exist.
//!
//! Unlike client-go's informers it keeps no copy of an object, only enough to drop repeated events
//! and to find what was deleted while a watch was down. Pods are tracked by the pod cache instead.

use std::collections::BTreeMap;

use stowage_api::objects::{Meta, ObjectKind, Text};
use stowage_core::model::{Name, ObjectKey};

use crate::protocol::ResourceVersion;

/// How far the lists of one kind have come.
#[derive(Clone, Copy, Default)]
pub(super) struct ListState {
    /// How many lists have begun. An object last seen in an earlier generation has been deleted.
    pub generation: u32,
    pub in_progress: bool,
    /// Every event up to this version has been taken in. `None` until the first list has ended.
    pub version: Option<ResourceVersion>,
}

#[derive(Default)]
struct KindCache {
    list: ListState,
    /// Each object's uid, and the generation in which it was last seen.
    objects: BTreeMap<ObjectKey, (Name, u32)>,
}

#[derive(Default)]
pub(super) struct InformerCache {
    kinds: BTreeMap<ObjectKind, KindCache>,
}

impl InformerCache {
    pub fn is_synced(&self) -> bool {
        ObjectKind::ALL.into_iter().all(|kind| self.list_state(kind).version.is_some())
    }

    pub fn list_state(&self, kind: ObjectKind) -> ListState {
        self.kinds.get(&kind).map(|cache| cache.list).unwrap_or_default()
    }

    /// Whether every write to a pod up to `version` has been taken in.
    pub fn has_seen_pods_up_to(&self, version: ResourceVersion) -> bool {
        self.list_state(ObjectKind::Pod).version >= Some(version)
    }

    pub fn begin_list(&mut self, kind: ObjectKind) {
        let list = &mut self.cache(kind).list;
        (list.in_progress, list.generation) = (true, list.generation + 1);
    }

    /// Returns the objects that the list did not contain, which have therefore been deleted.
    pub fn end_list(&mut self, kind: ObjectKind, version: ResourceVersion) -> Vec<Meta> {
        let KindCache { list, objects } = self.cache(kind);
        (list.in_progress, list.version) = (false, Some(version));
        let unlisted = objects.iter().filter(|(_, (_, seen_in))| *seen_in != list.generation);
        unlisted.map(|(key, (uid, _))| minimal_meta(key, uid)).collect()
    }

    /// Advances to an event's version. Returns false if the event is older, and so a repeat.
    pub fn advance_to(&mut self, kind: ObjectKind, version: ResourceVersion) -> bool {
        let list = &mut self.cache(kind).list;
        if list.in_progress {
            return true;
        }
        let is_new = list.version.is_some_and(|reached| reached <= version);
        if is_new {
            list.version = Some(version);
        }
        is_new
    }

    /// The object that had this name before, if it has been replaced without a deletion event.
    pub fn replaced_by(&self, kind: ObjectKind, meta: &Meta) -> Option<Meta> {
        let key = meta.key();
        let (uid, _) = self.kinds.get(&kind)?.objects.get(&key)?;
        (*uid != meta.uid.0).then(|| minimal_meta(&key, uid))
    }

    pub fn insert(&mut self, kind: ObjectKind, meta: &Meta) {
        let cache = self.cache(kind);
        cache.objects.insert(meta.key(), (meta.uid.0.clone(), cache.list.generation));
    }

    pub fn remove(&mut self, kind: ObjectKind, meta: &Meta) {
        self.cache(kind).objects.remove(&meta.key());
    }

    pub fn footprint(&self) -> usize {
        self.kinds.values().map(|cache| cache.objects.len()).sum()
    }

    fn cache(&mut self, kind: ObjectKind) -> &mut KindCache {
        self.kinds.entry(kind).or_default()
    }
}

fn minimal_meta(key: &ObjectKey, uid: &Name) -> Meta {
    Meta {
        namespace: Text(key.namespace.clone()),
        name: Text(key.name.clone()),
        uid: Text(uid.clone()),
        ..Meta::default()
    }
}
