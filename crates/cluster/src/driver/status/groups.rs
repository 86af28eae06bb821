//! Keeps the status of pod groups current, for those that have pods of ours. In Volcano's place it
//! also admits that scheduler's groups, whose controllers create no pod until then.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Map, Value, json};
use stowage_api::objects::{GroupApi, ObjectKind, Pod, PodGroup};
use stowage_api::{keys, translate};
use stowage_core::model::{Moment, Name, ObjectKey};

use crate::driver::handle::Handle;
use crate::driver::work_queue::{Job, Step};
use crate::protocol::{Call, ObjectRef, Outcome, ResourceVersion, Response};

const MIN_WRITE_INTERVAL: Duration = Duration::from_secs(1);
/// KAI has a controller for the status of its groups, and nothing waits for that of Kubernetes' own.
const APIS: [GroupApi; 3] = [GroupApi::Sigs, GroupApi::XK8s, GroupApi::Volcano];

/// What one pod adds to its group's counts.
#[derive(PartialEq)]
struct Membership {
    group: ObjectKey,
    counts: Counts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Counts {
    pods: i32,
    ours: i32,
    scheduled: i32,
    running: i32,
    succeeded: i32,
    failed: i32,
}

impl Counts {
    fn of(pod: &Pod, ours: bool) -> Self {
        let is_in = |phase: &str| (*pod.status.phase == *phase).into();
        Self {
            pods: 1,
            ours: ours.into(),
            scheduled: (!pod.spec.node_name.is_empty()).into(),
            running: is_in("Running"),
            succeeded: is_in("Succeeded"),
            failed: is_in("Failed"),
        }
    }

    fn add(&mut self, other: Self, times: i32) {
        self.pods += times * other.pods;
        self.ours += times * other.ours;
        self.scheduled += times * other.scheduled;
        self.running += times * other.running;
        self.succeeded += times * other.succeeded;
        self.failed += times * other.failed;
    }

    fn are_all_terminal(self) -> bool {
        self.succeeded + self.failed == self.pods
    }

    fn phase(self, api: GroupApi, minimum: i32) -> &'static str {
        let Self { pods, scheduled, running, succeeded, failed, .. } = self;
        match api {
            GroupApi::Volcano if scheduled >= minimum && self.are_all_terminal() => "Completed",
            GroupApi::Volcano if scheduled >= minimum => "Running",
            // Volcano's job controller creates no pods for a group that is `Pending`.
            GroupApi::Volcano => "Inqueue",
            _ if succeeded >= minimum => "Finished",
            // This precedes `Failed`, so that a group whose failed member was replaced is running.
            _ if running + succeeded >= minimum => "Running",
            _ if failed > 0 && failed + running + succeeded >= minimum => "Failed",
            _ if pods < minimum => "Pending",
            GroupApi::Sigs if scheduled >= minimum => "Scheduled",
            GroupApi::Sigs if scheduled > 0 => "Scheduling",
            GroupApi::Sigs => "PreScheduling",
            _ => "Scheduling",
        }
    }
}

/// The pods of one group, which may exist before the group's object does.
struct Members {
    counts: Counts,
    /// The owners of the first member seen.
    owners: String,
}

struct Group {
    target: ObjectRef,
    minimum: i32,
    /// The newest known status, and the version that it is from.
    status: Map<String, Value>,
    version: ResourceVersion,
    /// The group has had pods of ours, so its status is also updated when the last one is deleted.
    adopted: bool,
    next_write: Moment,
}

#[derive(Default)]
pub(crate) struct GroupStatusWriter {
    /// By pod uid, for the pods that belong to a group.
    memberships: BTreeMap<Name, Membership>,
    members: BTreeMap<ObjectKey, Members>,
    objects: BTreeMap<(GroupApi, ObjectKey), Group>,
}

impl GroupStatusWriter {
    pub fn update(&mut self, api: GroupApi, object: &PodGroup, handle: &mut Handle) {
        if !APIS.contains(&api) {
            return;
        }
        let (key, version) = (object.metadata.key(), ResourceVersion::of(&object.metadata));
        let group = self.objects.entry((api, key.clone())).or_insert_with(|| Group {
            target: ObjectRef::of(&object.metadata),
            minimum: 1,
            status: Map::new(),
            version,
            adopted: false,
            next_write: Moment::ZERO,
        });
        group.minimum = i32::try_from(object.spec.min_member).unwrap_or(i32::MAX).max(1);
        if version >= group.version {
            group.version = version;
            group.status = object.status.as_object().cloned().unwrap_or_default();
        }
        handle.enqueue(Job::GroupStatus(api, key));
    }

    pub fn pod_updated(&mut self, pod: &Pod, handle: &mut Handle) {
        let uid = &pod.metadata.uid.0;
        // The name of a gang that has no PodGroup has a slash.
        let group = translate::gang_of(pod).filter(|key| !key.name.contains('/'));
        let Some(group) = group else { return self.pod_deleted(uid, handle) };
        let counts = Counts::of(pod, handle.is_ours(&pod.spec.scheduler_name));
        let current = Membership { group, counts };
        if self.memberships.get(uid) == Some(&current) {
            return;
        }
        let first_member = || Members { counts: Counts::default(), owners: owners(pod) };
        self.members.entry(current.group.clone()).or_insert_with(first_member);
        self.count(&current, 1, handle);
        if let Some(previous) = self.memberships.insert(uid.clone(), current) {
            self.count(&previous, -1, handle);
        }
    }

    pub fn pod_deleted(&mut self, uid: &Name, handle: &mut Handle) {
        if let Some(previous) = self.memberships.remove(uid) {
            self.count(&previous, -1, handle);
        }
    }

    /// Adds a pod to its group's counts, or with `times` of -1 subtracts it.
    fn count(
        &mut self,
        Membership { group, counts }: &Membership,
        times: i32,
        handle: &mut Handle,
    ) {
        let Some(members) = self.members.get_mut(group) else { return };
        members.counts.add(*counts, times);
        if members.counts.pods == 0 {
            self.members.remove(group);
        }
        for api in APIS {
            if self.objects.contains_key(&(api, group.clone())) {
                handle.enqueue(Job::GroupStatus(api, group.clone()));
            }
        }
    }

    pub fn remove(&mut self, api: GroupApi, key: ObjectKey) {
        self.objects.remove(&(api, key));
    }

    pub fn jobs(&self) -> impl Iterator<Item = Job> {
        self.objects.keys().map(|(api, key)| Job::GroupStatus(*api, key.clone()))
    }

    pub fn footprint(&self) -> usize {
        self.memberships.len() + self.members.len() + self.objects.len()
    }

    pub fn advance(&mut self, api: GroupApi, key: &ObjectKey, handle: &Handle) -> Option<Step> {
        let (now, admits) =
            (handle.now(), api == GroupApi::Volcano && handle.is_ours(keys::VOLCANO_SCHEDULER));
        let group = self.objects.get_mut(&(api, key.clone()))?;
        let members = self.members.get(key);
        let counts = members.map(|members| members.counts).unwrap_or_default();
        group.adopted = counts.ours > 0 || ((group.adopted || admits) && counts.pods == 0);

        let figure = |field: &str| group.status.get(field).and_then(Value::as_i64).unwrap_or(0);
        let was = group.status.get("phase").and_then(Value::as_str).unwrap_or_default();
        // A final phase stays as it is while the finished pods are being deleted.
        let is_final = matches!(was, "Finished" | "Failed" | "Completed")
            && counts.are_all_terminal()
            && i64::from(counts.pods) < figure("succeeded") + figure("failed");
        if !group.adopted || is_final {
            return None;
        }

        let phase = counts.phase(api, group.minimum);
        let mut wanted = vec![
            ("phase", json!(phase)),
            ("running", json!(counts.running)),
            ("succeeded", json!(counts.succeeded)),
            ("failed", json!(counts.failed)),
        ];
        if api == GroupApi::Sigs {
            wanted.push(("scheduled", json!(counts.scheduled)));
        }
        if api != GroupApi::Volcano {
            let is_unset = |field| group.status.get(field).is_none_or(Value::is_null);
            if is_unset("scheduleStartTime") && !matches!(phase, "Pending" | "PreScheduling") {
                let time = now.wall.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
                wanted.push(("scheduleStartTime", json!(time)));
            }
            let owners =
                members.filter(|members| is_unset("occupiedBy") && !members.owners.is_empty());
            wanted.extend(owners.map(|members| ("occupiedBy", json!(members.owners))));
        }
        // Other writers leave out a count of zero.
        if wanted
            .iter()
            .all(|(field, value)| group.status.get(*field).unwrap_or(&json!(0)) == value)
        {
            return None;
        }
        if now.moment < group.next_write {
            return Some(Step::Sleep(Some(group.next_write)));
        }
        group.next_write = now.moment + MIN_WRITE_INTERVAL;
        Some(Step::Send(Call::Patch {
            kind: ObjectKind::PodGroup(api),
            object: group.target.clone(),
            through_status: api == GroupApi::XK8s,
            patch: json!({"status": wanted.into_iter().collect::<Value>()}),
        }))
    }

    pub fn reply(&mut self, api: GroupApi, key: &ObjectKey, call: &Call, outcome: &Outcome) {
        if let Some(group) = self.objects.get_mut(&(api, key.clone()))
            && let Call::Patch { patch, .. } = call
            && let Outcome::Done(Response::Written(version)) = *outcome
            && version >= group.version
        {
            group.version = version;
            group.status.extend(patch["status"].as_object().cloned().unwrap_or_default());
        }
    }
}

fn owners(pod: &Pod) -> String {
    let meta = &pod.metadata;
    let owners = meta.owner_references.iter().map(|it| format!("{}/{}", meta.namespace, it.name));
    let mut owners: Vec<String> = owners.collect();
    owners.sort();
    owners.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn phase_of_a_group_of_two_follows_its_members() {
        for ([pods, scheduled, running, succeeded, failed], phases) in [
            ([1, 0, 0, 0, 0], ["Pending", "Pending", "Inqueue"]),
            ([2, 0, 0, 0, 0], ["PreScheduling", "Scheduling", "Inqueue"]),
            ([2, 1, 0, 0, 0], ["Scheduling", "Scheduling", "Inqueue"]),
            ([2, 2, 1, 0, 0], ["Scheduled", "Scheduling", "Running"]),
            ([2, 2, 1, 1, 0], ["Running", "Running", "Running"]),
            ([2, 2, 1, 0, 1], ["Failed", "Failed", "Running"]),
            ([3, 3, 2, 0, 1], ["Running", "Running", "Running"]),
            ([2, 2, 0, 2, 0], ["Finished", "Finished", "Completed"]),
        ] {
            let counts = Counts { pods, ours: pods, scheduled, running, succeeded, failed };
            assert_eq!(APIS.map(|api| counts.phase(api, 2)), phases, "{counts:?}");
        }
    }
}
