//! Gives a gang's members the quota, the priority and the protection that the gang sets for them.
//!
//! A pod keeps what it was placed with, so that an edit to its group cannot move it to another
//! quota. But a scheduler that has just started may hear of a running pod before it hears of that
//! pod's group or priority class, and must then catch up.

use super::pods::SchedulingState;
use super::state::State;
use crate::gangs::Gang;
use crate::holder::PodId;
use crate::model::{MemberSettings, Membership, Name, ObjectKey, Protection, SchedulingAttributes};
use crate::queue::ClusterEvent;

/// The attributes of a pod that states `own`, under the settings of its gang.
pub(super) fn under_gang(
    state: &State,
    mut own: SchedulingAttributes,
    membership: &Membership,
) -> SchedulingAttributes {
    let Some(gang) = &own.gang else { return own };
    let nothing = MemberSettings::default();
    let spec = state.gangs.get(gang).and_then(Gang::spec);
    let settings = spec.map_or(&nothing, |spec| &spec.for_members);
    own.quota = settings.quota.clone().or(own.quota);
    own.default_quota = settings.default_quota.clone().or(own.default_quota);
    let name = settings.priority_class.as_ref().or(membership.default_priority_class.as_ref());
    if let Some((name, class)) = name.and_then(|name| state.priority_classes.get_key_value(name)) {
        own.priority = class.value;
        own.never_preempts |= class.never_preempts;
        own.scopes.priority_class = Some(name.clone());
    }
    own.never_preempts |= settings.never_preempts;
    let by_priority = membership.protection_by_priority.filter(|(from, _)| own.priority >= *from);
    if own.protection == Protection::None {
        own.protection = settings.protection.or(by_priority.map(|it| it.1)).unwrap_or_default();
    }
    own
}

/// Gives `new` what a pod keeps once it has been placed with `placed`.
pub(super) fn keep_as_placed(new: &mut SchedulingAttributes, placed: &SchedulingAttributes) {
    keep_quota(new, placed);
    (new.protection, new.priority) = (placed.protection, placed.priority);
    new.scopes.priority_class.clone_from(&placed.scopes.priority_class);
}

fn keep_quota(new: &mut SchedulingAttributes, placed: &SchedulingAttributes) {
    new.quota.clone_from(&placed.quota);
    new.default_quota.clone_from(&placed.default_quota);
}

/// After the gang's settings have changed.
pub(super) fn gang_changed(state: &mut State, key: &ObjectKey) {
    update_members(state, key, false);
    state.activate_gang(key);
}

pub(super) fn priority_class_changed(state: &mut State, name: &Name) {
    let names_it = |gang: &Gang| {
        let own = gang.spec().map(|spec| &spec.for_members.priority_class);
        let defaults = gang.members().map(|(_, member)| &member.membership.default_priority_class);
        own.into_iter().chain(defaults).any(|class| class.as_ref() == Some(name))
    };
    let gangs = state.gangs.iter().filter(|(_, gang)| names_it(gang));
    let mut keys: Vec<ObjectKey> = gangs.map(|(key, _)| key.clone()).collect();
    keys.sort_unstable();
    for key in keys {
        update_members(state, &key, true);
        state.activate_gang(&key);
    }
}

fn update_members(state: &mut State, key: &ObjectKey, is_for_priority_class: bool) {
    let Some(gang) = state.gangs.get(key) else { return };
    let origin = gang.origin();
    let mut changes = Vec::new();
    for (id, member) in gang.members() {
        let pod = &state.pods[id];
        let mut attributes = under_gang(state, member.own_attributes.clone(), &member.membership);
        let may_change = match pod.state {
            SchedulingState::Queued(_) | SchedulingState::Blocked(_) => true,
            SchedulingState::Bound if pod.placed_at.is_some() => false,
            SchedulingState::Bound if member.applied < origin => true,
            SchedulingState::Bound => {
                keep_quota(&mut attributes, &pod.class.attributes);
                is_for_priority_class
            }
            _ => false,
        };
        changes.extend(may_change.then_some((id, attributes)));
    }
    for (id, attributes) in changes {
        if let Some(member) = state.gangs.member_mut(key, id) {
            member.applied = member.applied.max(origin);
        }
        if attributes != state.pods[id].class.attributes {
            set_attributes(state, id, attributes);
        }
    }
}

fn set_attributes(state: &mut State, id: PodId, attributes: SchedulingAttributes) {
    let class = state.classes.with_attributes(&state.pods[id].class, attributes);
    let was_queued = state.entry_of(id).is_some();
    state.dequeue(id);
    state.pods[id].class = class.clone();
    if was_queued {
        state.enqueue(id);
    } else {
        state.ledger.edit(state.pods[id].holder, |holder| holder.class = class);
        state.queue.notify(ClusterEvent::ConfigurationChanged);
    }
}
