//! Stands in for the controllers that make claims for pods and bind them to volumes.

use std::collections::{BTreeSet, HashMap};

use stowage_api::objects::{
    Claim, ClaimRef, CsiSource, Expression, NodeSelector, NodeSelectorTerm, Object, OwnerReference,
    Pod, StorageCapacity, StorageClass, Text, Volume, VolumeAffinity,
};
use stowage_api::quantity::Quantity;
use stowage_api::translate::selector;
use stowage_core::model::{Amount, Name, Node, ObjectKey, Supply, VolumeBinding};

const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";
const HOSTNAME: &str = "kubernetes.io/hostname";

#[derive(Default)]
pub(crate) struct Claims {
    claims: HashMap<ObjectKey, Claim>,
    volumes: HashMap<Name, Volume>,
    classes: Vec<StorageClass>,
    capacities: Vec<StorageCapacity>,
    /// Claims that pods name and the input lacks.
    assumed: BTreeSet<ObjectKey>,
}

impl Claims {
    /// Takes note of the storage objects, and gives new claims the default class.
    pub fn new(objects: &mut [Object]) -> Self {
        let mut known = Self::default();
        for object in objects.iter() {
            match object {
                Object::StorageClass(class) => known.classes.push((**class).clone()),
                Object::StorageCapacity(own) => known.capacities.push((**own).clone()),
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
    /// in the input is taken off the pod and named in [`Self::warning`].
    pub fn prepare(&mut self, pod: &mut Pod, templates: &[Claim]) -> Vec<Object> {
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
                self.assumed.insert(key);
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

    /// Says which claims were taken to be met on any node.
    pub fn warning(&self) -> Option<String> {
        let first = self.assumed.first()?;
        let more = match self.assumed.len() - 1 {
            0 => String::new(),
            others => format!(" (and {others} more)"),
        };
        Some(format!(
            "volume claim {first}{more} is not in the input; assuming that it can be met on any node"
        ))
    }

    /// Carries out a decision for a pod on `node`, and returns the objects that changed.
    pub fn bind(&mut self, binding: &VolumeBinding, node: &Node) -> Vec<Object> {
        // Pods that share a claim each bring the same decision.
        let unbound = self.claims.get(&binding.claim).filter(|own| own.spec.volume_name.is_empty());
        let Some(mut claim) = unbound.cloned() else { return Vec::new() };
        let mut changed = Vec::new();
        let volume = match &binding.supply {
            Supply::Existing(name) => self.volumes.get(name).cloned(),
            Supply::Provision(_) => {
                changed.extend(self.use_capacity(&claim, node));
                self.provision(&claim, node)
            }
        };
        let Some(mut volume) = volume else { return changed };
        let meta = &mut claim.metadata;
        let (namespace, name, uid) = (meta.namespace.clone(), meta.name.clone(), meta.uid.clone());
        volume.spec.claim_ref = Some(ClaimRef { namespace, name, uid });
        meta.annotations.insert("pv.kubernetes.io/bind-completed", "yes");
        claim.spec.volume_name = volume.metadata.name.clone();
        self.claims.insert(binding.claim.clone(), claim.clone());
        changed.extend([Object::Volume(Box::new(volume)), Object::Claim(Box::new(claim))]);
        changed
    }

    /// A new volume. Nothing in the input says how far it would reach, so one that many nodes may
    /// use reaches all that its class allows, and any other only its own node.
    fn provision(&self, claim: &Claim, node: &Node) -> Option<Volume> {
        let name = claim.spec.storage_class_name.as_ref()?;
        let class = self.classes.iter().find(|class| class.metadata.name == *name)?;
        let is_shared = claim.spec.access_modes.iter().any(|mode| mode.ends_with("Many"));
        let allowed =
            class.allowed_topologies.iter().map(|term| term.match_label_expressions.clone());
        let this_node = node.labels.get(HOSTNAME).map(|hostname| {
            let values = vec![Text(hostname.clone())];
            vec![Expression { key: HOSTNAME.into(), values, ..Expression::default() }]
        });
        let terms: Vec<_> = if is_shared { allowed.collect() } else { Vec::from_iter(this_node) };
        let term = |mut match_expressions: Vec<Expression>| {
            match_expressions.iter_mut().for_each(|own| own.operator = "In".into());
            NodeSelectorTerm { match_expressions, ..NodeSelectorTerm::default() }
        };
        let required = (!terms.is_empty())
            .then(|| NodeSelector { node_selector_terms: terms.into_iter().map(term).collect() });

        let mut volume = Volume::default();
        volume.metadata.name = format!("pvc-{}", claim.metadata.key()).into();
        volume.spec.node_affinity = Some(VolumeAffinity { required });
        volume.spec.storage_class_name = name.clone();
        volume.spec.access_modes = claim.spec.access_modes.clone();
        let volume_handle = volume.metadata.name.clone();
        volume.spec.csi = Some(CsiSource { driver: class.provisioner.clone(), volume_handle });
        Some(volume)
    }

    /// Takes the claim's size off the first report that has that much for the node.
    fn use_capacity(&mut self, claim: &Claim, node: &Node) -> Option<Object> {
        let bytes = |text: &str| Quantity::parse(text).ok().map(Quantity::units);
        let wanted: Amount = bytes(claim.spec.resources.requests.get("storage")?)?;
        self.capacities.iter_mut().find_map(|report| {
            let left = bytes(report.capacity.as_ref()?)? - wanted;
            let applies = claim.spec.storage_class_name.as_ref()
                == Some(&report.storage_class_name)
                && selector::labels(report.node_topology.as_ref()).matches(&node.labels);
            (applies && left >= 0).then(|| {
                report.capacity = Some(left.to_string().into());
                Object::StorageCapacity(Box::new(report.clone()))
            })
        })
    }
}
