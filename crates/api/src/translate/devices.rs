//! A pod's demands for devices.

use stowage_core::device::{Ask, CardFilter, CardPolicy, Demand, KindId, Memory, Role};
use stowage_core::model::{Name, Resources};
use stowage_core::reason::Blocker;

use super::{Context, Translator, policy};
use crate::admission::stated;
use crate::keys;
use crate::objects::{Meta, Pod};
use crate::profile::Profile;
use crate::protocol::{boolean, list};

impl Translator {
    /// Takes each kind's resources out of `requests` and returns them as demands.
    ///
    /// A bound pod holds its devices whatever is wrong with it, so for one this never fails.
    pub(super) fn demands(
        &self,
        pod: &Pod,
        requests: &mut Resources,
        context: Context,
    ) -> Result<Vec<Demand>, Blocker> {
        let mut demands = Vec::new();
        for (kind, profile) in self.profiles.iter().enumerate() {
            let is_named =
                |(name, _): &&(Name, _)| profile.resources.all().any(|own| *own == **name);
            let named: Vec<_> = requests.others().iter().filter(is_named).cloned().collect();
            if named.is_empty() {
                continue;
            }
            let counted = requests.get(&profile.resources.count).try_into().unwrap_or(u32::MAX);
            named.iter().for_each(|(name, _)| requests.set(name, 0));
            let mut demand =
                Demand { kind: KindId(kind), count: counted, whole: true, ..Demand::default() };
            let read = read_asks(profile, pod, context, &mut demand);
            if pod.spec.node_name.is_empty() {
                read.map_err(|cause| Blocker::Invalid(cause.into()))?;
                self.read_wishes(profile, &pod.metadata, &mut demand)?;
            }
            if demand.count > 0 {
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
        let annotation = |key: &Option<String>| meta.annotations.get(key.as_ref()?);
        let names = |key| list(annotation(key).unwrap_or_default()).map(Name::from).collect();
        let keys = &profile.filters;
        demand.filter = CardFilter {
            models: names(&keys.models),
            not_models: names(&keys.not_models),
            ids: names(&keys.ids),
            not_ids: names(&keys.not_ids),
            modes: names(&keys.modes),
        };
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
        if annotation(&keys.same_numa).and_then(boolean) == Some(true) {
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
        let written = stated(profile, container)?;
        let admitted = written.admitted(profile);
        // Without the count the kubelet would start the container and never ask the plugin.
        let uncounted = written.count.is_none() && written.names_a_share();
        if uncounted && !bound && (!context.offline || admitted.count.is_none()) {
            let (name, count) = (&container.name, &profile.resources.count);
            return Err(format!(
                "container {name} asks for part of a card but has no {count}: add `{count}: 1`"
            ));
        }
        let Some(request) = admitted.request(profile).filter(|_| context.offline || !uncounted)
        else {
            continue;
        };
        let is_init = position < pod.spec.init_containers.len() && !container.is_sidecar();
        let role = if is_init { Role::Init } else { Role::Lasting };
        let mut ask = Ask {
            container: position,
            role,
            count: request.count,
            memory: request.memory,
            cores: request.cores,
            slots: 0,
        };
        if bound && context.offline {
            // Defaults do not outweigh a record that the user has put in front of us.
            ask.cores = written.cores.unwrap_or(0);
            if written.memory.or(written.percent).is_none() {
                ask.memory = Memory::Mib(0);
            }
        }
        demand.whole &= written.is_whole(profile);
        demand.asks.push(ask);
        peak = peak.max(lasting.saturating_add(ask.count));
        if role == Role::Lasting {
            lasting = lasting.saturating_add(ask.count);
        }
    }
    demand.count = peak;
    Ok(())
}
