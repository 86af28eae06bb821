//! Keeps the status of pod groups current, for those that have pods of ours.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Map, Value, json};
use stowage_api::objects::{GroupApi, ObjectKind, Pod, PodGroup};
use stowage_api::translate;
use stowage_core::model::{Moment, ObjectKey};

use super::agenda::Job;
use super::{Driver, Step};
use crate::protocol::{Answer, Call, Now, Outcome, Target, Version};

const PAUSE_BETWEEN_WRITES: Duration = Duration::from_secs(1);
const APIS: [GroupApi; 3] = [GroupApi::Sigs, GroupApi::XK8s, GroupApi::Volcano];

/// What one pod adds to its group's tally.
#[derive(PartialEq)]
pub(super) struct Membership {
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

    fn are_all_over(self) -> bool {
        self.succeeded + self.failed == self.pods
    }

    fn phase(self, api: GroupApi, minimum: i32) -> &'static str {
        let Self { pods, scheduled, running, succeeded, failed, .. } = self;
        match api {
            GroupApi::Volcano if scheduled >= minimum && self.are_all_over() => "Completed",
            GroupApi::Volcano if scheduled >= minimum => "Running",
            // Volcano's job controller creates no pods for a group that is `Pending`.
            GroupApi::Volcano => "Inqueue",
            _ if succeeded >= minimum => "Finished",
            // Ahead of `Failed`, so that a group whose failed member was replaced is running.
            _ if running + succeeded >= minimum => "Running",
            _ if failed > 0 && failed + running + succeeded >= minimum => "Failed",
            _ if pods < minimum => "Pending",
            GroupApi::XK8s => "Scheduling",
            GroupApi::Sigs if scheduled >= minimum => "Scheduled",
            GroupApi::Sigs if scheduled > 0 => "Scheduling",
            GroupApi::Sigs => "PreScheduling",
        }
    }
}

struct Tally {
    counts: Counts,
    /// The owners of the first member seen.
    owners: String,
}

struct Group {
    target: Target,
    minimum: i32,
    /// The newest known status, and the version that it is from.
    status: Map<String, Value>,
    version: Version,
    /// It has had pods of ours, so we also say when the last has gone.
    adopted: bool,
    next_write: Moment,
}

#[derive(Default)]
pub(super) struct Groups {
    tallies: BTreeMap<ObjectKey, Tally>,
    objects: BTreeMap<(GroupApi, ObjectKey), Group>,
}

impl Groups {
    pub fn forget(&mut self, api: GroupApi, key: ObjectKey) {
        self.objects.remove(&(api, key));
    }

    pub fn chores(&self) -> impl Iterator<Item = Job> {
        self.objects.keys().map(|(api, key)| Job::Group(*api, key.clone()))
    }

    pub fn len(&self) -> usize {
        self.tallies.len() + self.objects.len()
    }

    pub fn advance(&mut self, api: GroupApi, key: &ObjectKey, now: Now) -> Option<Step> {
        let group = self.objects.get_mut(&(api, key.clone()))?;
        let tally = self.tallies.get(key);
        let counts = tally.map(|tally| tally.counts).unwrap_or_default();
        group.adopted = counts.ours > 0 || (group.adopted && counts.pods == 0);

        let figure = |field: &str| group.status.get(field).and_then(Value::as_i64).unwrap_or(0);
        let was = group.status.get("phase").and_then(Value::as_str).unwrap_or_default();
        // The result stands while finished pods are cleared away.
        let is_history = matches!(was, "Finished" | "Failed" | "Completed")
            && counts.are_all_over()
            && i64::from(counts.pods) < figure("succeeded") + figure("failed");
        if !group.adopted || is_history {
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
            let owners = tally.filter(|tally| is_unset("occupiedBy") && !tally.owners.is_empty());
            wanted.extend(owners.map(|tally| ("occupiedBy", json!(tally.owners))));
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
        group.next_write = now.moment + PAUSE_BETWEEN_WRITES;
        Some(Step::Send(Call::PatchCustom {
            kind: ObjectKind::PodGroup(api),
            object: group.target.clone(),
            through_status: api == GroupApi::XK8s,
            patch: json!({"status": wanted.into_iter().collect::<Value>()}),
        }))
    }

    pub fn replied(&mut self, api: GroupApi, key: &ObjectKey, call: &Call, outcome: &Outcome) {
        if let Some(group) = self.objects.get_mut(&(api, key.clone()))
            && let Call::PatchCustom { patch, .. } = call
            && let Outcome::Done(Answer::Written(version)) = *outcome
            && version >= group.version
        {
            group.version = version;
            group.status.extend(patch["status"].as_object().cloned().unwrap_or_default());
        }
    }
}

impl Driver {
    pub(super) fn group_present(&mut self, api: GroupApi, object: PodGroup) {
        let (key, version) = (object.metadata.key(), Version::of(&object.metadata));
        let group = self.groups.objects.entry((api, key.clone())).or_insert_with(|| Group {
            target: Target::of(&object.metadata),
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
        self.wake(Job::Group(api, key));
    }

    /// Moves a pod's part in the tallies. `pod` is its new state and whether it is ours.
    pub(super) fn member_changed(
        &mut self,
        former: Option<Box<Membership>>,
        pod: Option<(&Pod, bool)>,
    ) -> Option<Box<Membership>> {
        let current = pod.and_then(|(pod, ours)| {
            Some(Membership { group: translate::gang_of(pod)?, counts: Counts::of(pod, ours) })
        });
        if current.as_ref() == former.as_deref() {
            return former;
        }
        for (membership, times) in [(current.as_ref(), 1), (former.as_deref(), -1)] {
            let Some(Membership { group, counts }) = membership else { continue };
            let tally = self.groups.tallies.entry(group.clone()).or_insert_with(|| Tally {
                counts: Counts::default(),
                owners: pod.map(|(pod, _)| owners(pod)).unwrap_or_default(),
            });
            tally.counts.add(*counts, times);
            if tally.counts.pods == 0 {
                self.groups.tallies.remove(group);
            }
            for api in APIS {
                if self.groups.objects.contains_key(&(api, group.clone())) {
                    self.wake(Job::Group(api, group.clone()));
                }
            }
        }
        current.map(Box::new)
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
