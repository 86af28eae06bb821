//! A pod's demands for devices.

use std::collections::HashMap;

use stowage_core::device::{Ask, CardFilter, CardPolicy, Demand, KindId, Memory, Role};
use stowage_core::model::{Name, Resources};
use stowage_core::reason::Blocker;

use super::{Context, Translator, policy};
use crate::objects::{Meta, Pod, Requirements, Text};
use crate::profile::{Keys, Profile};
use crate::protocol::{boolean, list};
use crate::request::{RequestForm, Stated};
use crate::{keys, limits};

/// What a device resource belongs to.
#[derive(Debug)]
pub(super) enum Owner {
    Kind(KindId),
    /// A resource of a product that is no longer supported, with the message for pods that request
    /// it.
    Retired(Name),
}

pub(super) fn owners(profiles: &[Profile]) -> HashMap<String, Owner> {
    let mut owners = HashMap::new();
    for (kind, profile) in profiles.iter().enumerate() {
        for (name, why) in &profile.retired {
            owners.insert(name.clone(), Owner::Retired(format!("{name} ({why})").into()));
        }
        owners.extend(
            profile.resources.all().map(|name| (name.to_owned(), Owner::Kind(KindId(kind)))),
        );
    }
    owners
}

impl Translator {
    /// Checks the limits on what a pod says about devices.
    pub(super) fn check_device_limits(&self, pod: &Pod) -> Result<(), String> {
        let kind_of = |name: &Text| match self.owners.get(&**name) {
            Some(Owner::Kind(kind)) => Some(*kind),
            _ => None,
        };
        let (mut containers, mut kinds) = (0, Vec::new());
        for Requirements { requests, limits } in pod.all_containers().map(|own| &own.resources) {
            let before = kinds.len();
            kinds
                .extend(limits.iter().chain(requests.iter()).filter_map(|(name, _)| kind_of(name)));
            containers += usize::from(kinds.len() > before);
        }
        limits::DEVICE_CONTAINERS.check(containers)?;
        kinds.sort_unstable();
        kinds.dedup();
        let annotation = |key: &str| pod.metadata.annotations.get(key).unwrap_or_default();
        for filters in kinds.into_iter().map(|kind| &self.profiles[kind.0].filters) {
            let keys = [
                &filters.models,
                &filters.not_models,
                &filters.ids,
                &filters.not_ids,
                &filters.modes,
            ];
            let names =
                || keys.iter().flat_map(|keys| keys.iter()).flat_map(|key| list(annotation(key)));
            limits::CARD_FILTERS.check(names().count())?;
            names().try_for_each(|name| limits::CARD_NAME.check(name.len()))?;
        }
        limits::CARD_POLICIES.check(list(annotation(keys::DEVICE_POLICY)).count())
    }

    /// Takes each kind's resources out of `requests` and returns them as demands.
    ///
    /// A bound pod holds its devices whatever is wrong with it, so for one this never fails.
    pub(super) fn demands(
        &self,
        pod: &Pod,
        requests: &mut Resources,
        context: Context,
    ) -> Result<Vec<Demand>, Blocker> {
        let unbound = pod.spec.node_name.is_empty();
        let mut kinds = Vec::new();
        for (name, _) in requests.others() {
            match self.owners.get(&**name) {
                Some(Owner::Kind(kind)) => kinds.push((*kind, name.clone())),
                Some(Owner::Retired(what)) if unbound => {
                    return Err(Blocker::Unsupported(what.clone()));
                }
                _ => {}
            }
        }
        kinds.sort_by_key(|(kind, _)| *kind);
        let mut demands = Vec::new();
        for named in kinds.chunk_by(|a, b| a.0 == b.0) {
            let (kind, profile) = (named[0].0, &self.profiles[named[0].0.0]);
            let count = requests.get(&profile.resources.count).try_into().unwrap_or(u32::MAX);
            // Cores that the kubelet counts stay an ordinary request as well.
            let kept = profile.units.core_lots.and(profile.resources.cores.as_deref());
            for (_, name) in named.iter().filter(|(_, name)| Some(&**name) != kept) {
                requests.set(name, 0);
            }
            let options = profile.rules.options(&pod.metadata);
            let mut demand = Demand { kind, count, whole: true, options, ..Demand::default() };
            let read = read_asks(profile, pod, context, &mut demand);
            if unbound {
                read.map_err(|cause| Blocker::Invalid(cause.into()))?;
                self.read_wishes(profile, &pod.metadata, &mut demand)?;
            } else {
                // A bound pod's filter is read only so that the packing policy can learn which
                // models are scarce.
                demand.filter.models = names(&pod.metadata, &profile.filters.models);
                demand.filter.not_models = names(&pod.metadata, &profile.filters.not_models);
            }
            if demand.count > 0 || !demand.asks.is_empty() {
                demands.push(demand);
            }
        }
        Ok(demands)
    }

    fn read_wishes(
        &self,
        profile: &Profile,
        meta: &Meta,
        demand: &mut Demand,
    ) -> Result<(), Blocker> {
        let names = |keys: &Keys| names(meta, keys);
        let keys = &profile.filters;
        demand.filter = CardFilter {
            models: names(&keys.models),
            not_models: names(&keys.not_models),
            ids: names(&keys.ids),
            not_ids: names(&keys.not_ids),
            modes: names(&keys.modes),
        };
        let soft_mode = profile.sizes.as_ref().and_then(|sizes| sizes.soft_mode_of(meta));
        demand.filter.modes.extend(soft_mode.map(|mode| Name::from(mode.name.as_str())));
        // A node that only counts its devices could not honour a filter.
        demand.whole &= demand.filter == CardFilter::default();

        let (served, wanted) = (&profile.inventory.modes, &mut demand.filter.modes);
        if wanted.is_empty() {
            wanted.extend(served.iter().map(|mode| Name::from(mode.as_str())));
        } else if !served.is_empty() {
            let asked = wanted.join(" or ");
            wanted.retain(|mode| served.iter().any(|own| **own == **mode));
            if wanted.is_empty() {
                return Err(Blocker::Unsupported(
                    format!("{} cards in {asked} mode", profile.word).into(),
                ));
            }
        }
        demand.policy = self.card_policy(meta).map_err(|cause| Blocker::Invalid(cause.into()))?;
        if keys.same_numa.as_ref().and_then(|key| meta.annotations.get(key)).and_then(boolean)
            == Some(true)
        {
            policy::bind_to_numa(&mut demand.policy);
        }
        Ok(())
    }

    /// A policy name that we do not know leaves the default in force, as a pod that ran under HAMi
    /// must still run. Bad weights stopped it there too.
    fn card_policy(&self, meta: &Meta) -> Result<CardPolicy, String> {
        let own =
            meta.annotations.get(keys::DEVICE_POLICY).filter(|names| !names.trim().is_empty());
        let own = own.and_then(|names| policy::device_policy(names).ok());
        let mut chosen = own.unwrap_or_else(|| self.device_policy.clone());
        if let Some(text) = meta.annotations.get(keys::DEVICE_WEIGHTS) {
            let named = |cause| format!("{}: {cause}", keys::DEVICE_WEIGHTS);
            chosen.weights = policy::weights(text).map_err(named)?;
        }
        Ok(chosen)
    }
}

fn read_asks(
    profile: &Profile,
    pod: &Pod,
    context: Context,
    demand: &mut Demand,
) -> Result<(), String> {
    let bound = !pod.spec.node_name.is_empty();
    let (mut lasting, mut peak) = (0u32, 0);
    for (position, container) in pod.all_containers().enumerate() {
        let written = Stated::read(profile, container)?;
        let mut admitted = match written.admitted(profile, &pod.metadata, container) {
            Err(_) if bound => written,
            admitted => admitted?,
        };
        // The kubelet goes by the count that is written. Without one it never asks the plugin.
        let uncounted = admitted.count.is_none() && written.names_a_share();
        if uncounted || (admitted.count != written.count && !context.offline) {
            if !bound {
                return Err(miscounted(profile, &container.name, written, admitted));
            }
            if !matches!(written.form, RequestForm::Koordinator(_)) {
                admitted.count = written.count;
            }
        }
        let Some(request) = admitted.request(profile) else { continue };
        let is_init = position < pod.spec.init_containers.len() && !container.is_sidecar();
        let role = if is_init { Role::Init } else { Role::Lasting };
        let mut ask = Ask {
            container: position,
            role,
            count: request.count,
            memory: request.memory,
            cores: request.cores,
            slots: request.slots,
        };
        let has_record = || pod.metadata.annotations.get(&profile.record.allocated).is_some();
        if bound && has_record() {
            // The defaults may have changed since the pod was placed, so its record takes precedence. But a
            // tenant can edit that, so in a cluster a pod that asks for a whole card is charged for one.
            if context.offline || !admitted.is_whole(profile) {
                ask.cores = written.cores.map_or(0, |cores| cores.min(ask.cores));
            }
            let is_default_size = context.offline || matches!(ask.memory, Memory::Mib(_));
            if written.memory.or(written.percent).is_none() && is_default_size {
                ask.memory = Memory::Mib(0);
            }
        }
        demand.whole &= admitted.is_whole(profile);
        demand.asks.push(ask);
        peak = peak.max(lasting.saturating_add(request.counted));
        if role == Role::Lasting {
            lasting = lasting.saturating_add(request.counted);
        }
    }
    demand.count = peak;
    if !bound && !demand.whole {
        crate::admission::check_card_count(profile, demand.asks.iter().map(|ask| ask.count))?;
    }
    Ok(())
}

/// All that these annotations list.
fn names(meta: &Meta, keys: &Keys) -> Vec<Name> {
    let lists = keys.iter().filter_map(|key| meta.annotations.get(key));
    // A bound pod is read even if it is past the limits.
    let names = lists.flat_map(list).filter(|name| name.len() <= limits::CARD_NAME.most);
    names.take(limits::CARD_FILTERS.most).map(Name::from).collect()
}

fn miscounted(profile: &Profile, container: &str, written: Stated, admitted: Stated) -> String {
    let (resource, count) = (&profile.resources.count, admitted.count.unwrap_or(1));
    match written.count {
        None => format!(
            "container {container} asks for part of a card but has no {resource}: add `{resource}: {count}`"
        ),
        Some(_) => format!(
            "container {container} asks for cards that come in pairs: use `{resource}: {count}`"
        ),
    }
}
