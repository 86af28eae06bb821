//! Stands in for the controllers that make claims for pods and bind them to volumes.

use std::collections::HashMap;

use stowage_api::objects::{
    Claim, ClaimRef, Object, OwnerReference, Pod, StorageClass, Text, Volume,
};
use stowage_core::model::{Name, ObjectKey, Supply, VolumeBinding};

const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";

#[derive(Default)]
pub(crate) struct Claims {
    claims: HashMap<ObjectKey, Claim>,
    volumes: HashMap<Name, Volume>,
    classes: Vec<StorageClass>,
}

impl Claims {
    /// Takes note of the storage objects, and gives new claims the default class.
    pub fn new(objects: &mut [Object]) -> Self {
        let mut known = Self::default();
        for object in objects.iter() {
            match object {
                Object::StorageClass(class) => known.classes.push((**class).clone()),
                Object::Volume(own) => {
                    drop(known.volumes.insert(own.metadata.name.0.clone(), (**own).clone()))
                }
                _ => {}
            }
        }
        for object in objects {
            if let Object::Claim(claim) = object {
                known.default_class(claim);
                known.claims.insert(claim.metadata.key(), (**claim).clone());
            }
        }
        known
    }

    fn default_class(&self, claim: &mut Claim) {
        let is_default =
            |class: &&StorageClass| class.metadata.annotations.get(DEFAULT_CLASS) == Some("true");
        if claim.spec.storage_class_name.is_none() && claim.metadata.resource_version.is_empty() {
            claim.spec.storage_class_name =
                self.classes.iter().find(is_default).map(|class| class.metadata.name.clone());
        }
    }

    /// Makes the claims that controllers would make for an unbound pod. Any other claim that is not
    /// in the input is taken off the pod and named in `assumed`.
    pub fn prepare(
        &mut self,
        pod: &mut Pod,
        templates: &[Claim],
        assumed: &mut Vec<ObjectKey>,
    ) -> Vec<Object> {
        let mut made = Vec::new();
        let meta = &pod.metadata;
        pod.spec.volumes.retain(|volume| {
            let (name, template): (Text, _) =
                match (&volume.persistent_volume_claim, &volume.ephemeral) {
                    (Some(source), _) => {
                        let makes_it = |own: &&Claim| {
                            *source.claim_name == format!("{}-{}", own.metadata.name, meta.name)
                        };
                        (source.claim_name.clone(), templates.iter().find(makes_it))
                    }
                    (_, Some(own)) => (
                        format!("{}-{}", meta.name, volume.name).into(),
                        Some(&own.volume_claim_template),
                    ),
                    _ => return true,
                };
            let key = ObjectKey::new(meta.namespace.0.clone(), name.0.clone());
            if self.claims.contains_key(&key) {
                return true;
            }
            let Some(mut claim) = template.and_then(|template| self.instantiate(template)) else {
                assumed.push(key);
                return false;
            };
            (claim.metadata.namespace, claim.metadata.name) = (meta.namespace.clone(), name);
            let owner = OwnerReference {
                uid: meta.uid.clone(),
                controller: true,
                ..OwnerReference::default()
            };
            claim.metadata.owner_references = vec![owner];
            made.push(Object::Claim(Box::new(claim.clone())));
            self.claims.insert(key, claim);
            true
        });
        made
    }

    /// Only a claim that waits for its pod's node has any bearing on the choice of that node.
    fn instantiate(&self, template: &Claim) -> Option<Claim> {
        let mut claim = template.clone();
        self.default_class(&mut claim);
        let name = claim.spec.storage_class_name.as_ref()?;
        let class = self.classes.iter().find(|class| class.metadata.name == *name)?;
        (&*class.volume_binding_mode == "WaitForFirstConsumer").then_some(claim)
    }

    /// Carries out a decision, and returns the objects that changed.
    pub fn bind(&mut self, VolumeBinding { claim: key, supply }: &VolumeBinding) -> Vec<Object> {
        let Some(claim) = self.claims.get_mut(key) else { return Vec::new() };
        let mut changed = Vec::new();
        match supply {
            Supply::Provision(node) => {
                claim.metadata.annotations.insert("volume.kubernetes.io/selected-node", &**node);
            }
            Supply::Existing(name) => {
                claim.spec.volume_name = Text(name.clone());
                claim.metadata.annotations.insert("pv.kubernetes.io/bind-completed", "yes");
                if let Some(volume) = self.volumes.get_mut(name) {
                    let (namespace, name) =
                        (claim.metadata.namespace.clone(), claim.metadata.name.clone());
                    volume.spec.claim_ref =
                        Some(ClaimRef { namespace, name, uid: claim.metadata.uid.clone() });
                    changed.push(Object::Volume(Box::new(volume.clone())));
                }
            }
        }
        changed.push(Object::Claim(Box::new(claim.clone())));
        changed
    }
}
