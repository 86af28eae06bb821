//! Makes any number of copies of one pod or workload, as events for the scheduler.

use std::borrow::Cow;
use std::collections::BTreeSet;

use stowage_api::objects::{Claim, Object, Pod};
use stowage_api::{Translator, admission, peers, translate, wording};
use stowage_core::Event;
use stowage_core::model::{GangSpec, Name, ObjectKey};

use crate::Failure;
use crate::claims::Claims;
use crate::cluster::{CONTEXT, unreadable_request};
use crate::manifest::{Item, Manifests};
use crate::resource_claims::ResourceClaims;
use crate::store::Store;

pub(super) struct Copies<'a> {
    translator: &'a Translator,
    claims: Claims,
    resource_claims: ResourceClaims<'a>,
    /// The pods of one copy, each with the volume claims that its workload makes for it. They are all the
    /// workload's pods if those start together or differ, and otherwise one.
    pods: Vec<(Box<Pod>, Vec<Claim>)>,
    gangs: Vec<(ObjectKey, Box<GangSpec>)>,
    /// The gangs that the pods are in. Each copy has its own.
    gang_names: BTreeSet<ObjectKey>,
    /// How many pods the file asks for.
    pub wanted: usize,
    warnings: Vec<String>,
    made: usize,
}

impl<'a> Copies<'a> {
    /// Also returns the events for the file's other objects, such as its volume claims.
    pub fn new(
        translator: &'a Translator,
        definitions: Manifests,
        file: Manifests,
    ) -> Result<(Self, Vec<Event>), Failure> {
        let workloads = BTreeSet::from_iter(file.items.iter().filter_map(|item| match item {
            Item::PodSet(set) => Some(format!("{} {}", set.owner.kind, set.owner.name)),
            Item::Object(Object::Pod(pod)) if translate::gang_of(pod).is_none() => {
                Some(format!("Pod {}", pod.metadata.name))
            }
            _ => None,
        }));
        if workloads.len() > 1 {
            return Err(Failure::BadWorkload(format!(
                "it must hold one pod or workload, and has {}",
                wording::listed(workloads)
            )));
        }
        let sets = file.items.iter().filter(|item| matches!(item, Item::PodSet(_))).count();
        let mut items = definitions.items;
        let known_objects = items.iter().filter(|item| matches!(item, Item::Object(_))).count();
        items.extend(file.items.into_iter().map(as_new));
        let mut store = Store::new(translator, items)?;
        let mut pods = Vec::new();
        for stored in &store.pods {
            let refused = |cause| {
                Failure::BadWorkload(format!(
                    "pod {} would be refused: {cause}",
                    stored.pod.metadata.key()
                ))
            };
            if !stored.pod.spec.node_name.is_empty() {
                return Err(Failure::BadWorkload(
                    "its template names a node, so no scheduler places its pods".to_owned(),
                ));
            }
            stored.refusal.clone().map_or(Ok(()), Err).map_err(refused)?;
            let pod = peers::rewritten(translator.profiles(), &stored.pod)
                .map(Cow::into_owned)
                .map_err(refused)?;
            translator.check_limits(&pod).map_err(refused)?;
            admission::review(translator.profiles(), &pod).map_err(refused)?;
            unreadable_request(&translator.pod(&pod, CONTEXT))
                .map_or(Ok(()), Err)
                .map_err(refused)?;
            pods.push((Box::new(pod), store.claim_templates(stored).to_vec()));
        }
        let gang_of = |(pod, _): &(Box<Pod>, _)| match translator.pod(pod, CONTEXT) {
            Event::Pod(own) => own.attributes.gang,
            _ => None,
        };
        let (wanted, gang_names) =
            (pods.len(), BTreeSet::from_iter(pods.iter().filter_map(gang_of)));
        if wanted == 0 {
            let cause = store
                .warnings
                .first()
                .map_or("it holds no pod, or its workload has no replicas", String::as_str);
            return Err(Failure::BadWorkload(cause.to_owned()));
        } else if gang_names.is_empty() && sets <= 1 {
            pods.truncate(1);
        }
        let claims = Claims::new(&mut store.objects);
        let resource_claims =
            ResourceClaims::new(translator, &store.objects, store.resource_claim_templates);
        let (mut gangs, mut events) = (Vec::new(), Vec::new());
        for (position, object) in store.objects.iter().enumerate() {
            match translator.event(object) {
                Event::Gang(key, Some(spec)) => {
                    gangs.extend(gang_names.contains(&key).then_some((key, spec)))
                }
                event => events.extend((position >= known_objects).then_some(event)),
            }
        }
        Ok((
            Self {
                translator,
                claims,
                resource_claims,
                pods,
                gangs,
                gang_names,
                wanted,
                warnings: store.warnings,
                made: 0,
            },
            events,
        ))
    }

    pub fn is_gang(&self) -> bool {
        !self.gang_names.is_empty()
    }

    /// How many pods one copy has.
    pub fn size(&self) -> usize {
        self.pods.len()
    }

    /// Hands the events of one more copy to `handle`, and returns the uids of its pods.
    pub fn add_one(&mut self, mut handle: impl FnMut(Event)) -> Vec<Name> {
        self.made += 1;
        let renamed = |name: &str| format!("{name}.copy-{}", self.made);
        let rename_gang = |key: &mut ObjectKey| {
            if self.gang_names.contains(key) {
                key.name = renamed(&key.name).into();
            }
        };
        for (mut key, mut spec) in self.gangs.iter().cloned() {
            spec.linked.iter_mut().chain([&mut key]).for_each(rename_gang);
            handle(Event::Gang(key, Some(spec)));
        }
        let mut uids = Vec::new();
        for (mut pod, templates) in self.pods.iter().cloned() {
            let volumes =
                pod.spec.volumes.iter_mut().filter_map(|own| own.persistent_volume_claim.as_mut());
            for source in volumes.filter(|own| {
                templates.iter().any(|it| {
                    *own.claim_name == format!("{}-{}", it.metadata.name, pod.metadata.name)
                })
            }) {
                source.claim_name = renamed(&source.claim_name).into();
            }
            pod.metadata.name = renamed(&pod.metadata.name).into();
            pod.metadata.uid = pod.metadata.key().to_string().into();
            self.claims
                .prepare(&mut pod, &templates)
                .iter()
                .for_each(|claim| handle(self.translator.event(claim)));
            self.resource_claims.generate(&mut pod).into_iter().flatten().for_each(&mut handle);
            let mut event = self.translator.pod(&pod, CONTEXT);
            if let Event::Pod(own) = &mut event {
                let linked = own.gang_spec.iter_mut().flat_map(|spec| &mut spec.linked);
                own.attributes.gang.iter_mut().chain(linked).for_each(rename_gang);
            }
            handle(event);
            uids.push(pod.metadata.uid.0);
        }
        uids
    }

    pub fn into_warnings(mut self) -> Vec<String> {
        self.warnings.extend(self.claims.warning());
        self.warnings
    }
}

/// The number of the copy that a pod belongs to, from its uid.
pub(super) fn number_of(uid: &str) -> &str {
    uid.rsplit('-').next().unwrap_or(uid)
}

/// A pod from `kubectl get` is on a node, and a workload may be suspended or have run.
fn as_new(mut item: Item) -> Item {
    match &mut item {
        Item::Object(Object::Pod(pod)) => {
            (pod.spec.node_name, pod.status, pod.metadata.deletion_timestamp) = Default::default()
        }
        Item::PodSet(set) => {
            (set.workload.spec.suspend, set.workload.status, set.after) = Default::default();
        }
        _ => {}
    }
    item
}
