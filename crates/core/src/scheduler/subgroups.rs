//! Divides a gang into the groups of a request, and decides how many members each must place.
//!
//! A gang can have three sorts of minimum at once: of all members, of a role, and of subgroups. A
//! group of a request has one. So the members that the others ask for are picked here, lowest rank
//! first, which loses nothing as long as the members of one role or subgroup are alike.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::state::State;
use crate::gangs::Gang;
use crate::holder::{HolderState, NodeId, PodId};
use crate::model::{GangSpec, MOST_SUBGROUPS, Membership, Name, Segments, TopologyConstraint};
use crate::networks::Levels;
use crate::plan::Group;
use crate::reason::{Counted, GangWait};

/// The gang itself, or one role, subgroup or segment of it.
#[derive(Default)]
struct Part {
    parent: Option<usize>,
    children: Vec<usize>,
    name: Name,
    levels: Levels,
    /// How many of its own pods must run.
    minimum: usize,
    /// How many of its children must run; `None` for all.
    minimum_children: Option<usize>,
    /// Its own pods that run or have succeeded.
    started: usize,
    /// Whether it or any part below it has such a pod.
    has_started: bool,
    /// The nodes of the gathered pods that run in it or below it.
    running: Vec<NodeId>,
    /// In order of rank.
    waiting: Vec<PodId>,
    /// Whether enough pods exist for it to run.
    is_complete: bool,
    /// Whether it is in the request.
    is_active: bool,
    /// How many of `waiting` must be placed.
    needed: usize,
}

pub(super) struct Parts<'a> {
    state: &'a State,
    gang: &'a Gang,
    spec: &'a GangSpec,
    /// The constraint that holds for the whole gang.
    topology: &'a TopologyConstraint,
    /// The gang is first, and every part follows its parent.
    parts: Vec<Part>,
    /// The members that run or have succeeded.
    started: Vec<PodId>,
    /// The gang has levels and some members have devices, so those without any are not gathered.
    gathers_only_devices: bool,
}

/// A gang as groups, the gang's own first.
pub(super) struct Divided {
    pub groups: Vec<Group>,
    /// In order of rank: each pod, its group's position, and whether it is gathered.
    pub members: Vec<(PodId, usize, bool)>,
    /// Only a further subgroup of a gang that runs is asked for.
    pub is_optional: bool,
}

/// The constraint that holds for the whole gang: its own, or else the one that these members state
/// for all of it.
pub(super) fn topology_of<'a>(
    gang: &'a Gang,
    spec: &'a GangSpec,
    pods: impl Iterator<Item = PodId>,
) -> Result<&'a TopologyConstraint, GangWait> {
    let mut roles = gang.members().map(|(_, member)| &member.membership.role);
    let has_one_role = roles.next().is_none_or(|first| roles.all(|role| role == first));
    let is_undivided = has_one_role && spec.subgroups.is_empty();
    let stated = pods.filter_map(|pod| Some(&gang.member(pod)?.membership));
    let stated = stated.filter(|own| is_undivided || !own.topology_is_for_role);
    let mut stated =
        stated.map(|own| &own.topology).filter(|own| !spec.topology.is_stated() && own.is_stated());
    let first = stated.next().unwrap_or(&spec.topology);
    match stated.all(|other| other.required == first.required) {
        true => Ok(first),
        false => Err(GangWait::ConflictingTopologies),
    }
}

impl<'a> Parts<'a> {
    pub fn new(
        state: &'a State,
        (gang, spec): (&'a Gang, &'a GangSpec),
        waiting: Vec<PodId>,
        succeeded: Vec<PodId>,
    ) -> Result<Self, GangWait> {
        let topology = topology_of(gang, spec, waiting.iter().copied())?;
        let levels = state.ledger.networks.levels_of_gang(topology).map_err(GangWait::Network)?;
        let minimum_children = spec.minimum_subgroups.map(|count| count as usize);
        let root = Part { levels, minimum_children, is_active: true, ..Part::default() };
        let mut parts = Self {
            state,
            gang,
            spec,
            parts: vec![root],
            topology,
            started: succeeded,
            gathers_only_devices: false,
        };
        let is_plain = parts.parts[0].levels.is_empty()
            && spec.roles.is_empty()
            && spec.subgroups.is_empty()
            && waiting.iter().all(|pod| parts.segments_of(*pod).is_none())
            && waiting.iter().all(|pod| parts.own_topology(*pod).is_none());
        if is_plain {
            parts.parts[0].waiting = waiting;
        } else {
            parts.sort_pods(waiting)?;
        }
        Ok(parts)
    }

    fn membership(&self, pod: PodId) -> Option<&'a Membership> {
        Some(&self.gang.member(pod)?.membership)
    }

    fn segments_of(&self, pod: PodId) -> Option<&'a Segments> {
        self.spec.segments.as_ref().or_else(|| self.membership(pod)?.segments.as_ref())
    }

    /// The levels that a pod states, unless they are those of the whole gang.
    fn own_topology(&self, pod: PodId) -> Option<&'a TopologyConstraint> {
        let own = &self.membership(pod)?.topology;
        let is_covered = !own.required.is_empty() && own.required == self.topology.required;
        (own.is_stated() && own != self.topology && !is_covered).then_some(own)
    }

    fn is_gathered(&self, pod: PodId) -> bool {
        !self.gathers_only_devices || self.state.pods[pod].class.shape.has_devices()
    }

    /// Pods without a rank follow in the order in which they came.
    fn rank_order(&self, pod: PodId) -> impl Ord + use<'a> {
        let own = self.membership(pod);
        let rank = own.and_then(|own| own.rank);
        (own.map(|own| &own.role), rank.is_none(), rank, self.state.pods[pod].arrival)
    }

    fn node_of(&self, pod: PodId) -> Option<NodeId> {
        let holder = self.state.holder_of(pod)?;
        (holder.state() == HolderState::Active).then_some(holder.node)
    }

    /// Makes a part for each subgroup and segment, and puts every pod into its part.
    fn sort_pods(&mut self, waiting: Vec<PodId>) -> Result<(), GangWait> {
        let members = self.gang.members().map(|(pod, _)| pod);
        // `explain` asks about a pod that runs as if it did not.
        let is_running = |pod: &PodId| self.node_of(*pod).is_some() && waiting != [*pod];
        let running: Vec<PodId> = members.filter(is_running).collect();
        self.started.extend(running);
        let started = self.started.iter().map(|pod| (*pod, true));
        let mut pods = Vec::from_iter(started.chain(waiting.into_iter().map(|pod| (pod, false))));
        pods.sort_by_cached_key(|(pod, _)| self.rank_order(*pod));
        let has_devices = |pod: PodId| self.state.pods[pod].class.shape.has_devices();
        self.gathers_only_devices = pods.iter().any(|(pod, _)| has_devices(*pod));

        let mut homes = self.add_subgroups(&pods)?;
        self.add_own_topologies(&pods, &mut homes)?;
        self.add_segments(&pods, &mut homes)?;
        self.gathers_only_devices &= self.parts.iter().any(|part| !part.levels.is_empty());
        for ((pod, has_started), home) in pods.into_iter().zip(homes) {
            if !has_started {
                self.parts[home].waiting.push(pod);
                continue;
            }
            self.parts[home].started += 1;
            let node = self.node_of(pod).filter(|_| self.is_gathered(pod));
            let mut next = Some(home);
            while let Some(part) = next.map(|at| &mut self.parts[at]) {
                part.has_started = true;
                part.running.extend(node);
                next = part.parent;
            }
        }
        Ok(())
    }

    fn add(&mut self, parent: usize, part: Part) -> Result<usize, GangWait> {
        let position = self.parts.len();
        if position > MOST_SUBGROUPS {
            return Err(GangWait::TooManySubgroups);
        }
        self.parts[parent].children.push(position);
        self.parts.push(Part { parent: Some(parent), ..part });
        Ok(position)
    }

    fn levels(&self, topology: &TopologyConstraint) -> Result<Levels, GangWait> {
        self.state.ledger.networks.levels_of_part(topology).map_err(GangWait::Network)
    }

    /// Returns the part of each pod.
    fn add_subgroups(&mut self, pods: &[(PodId, bool)]) -> Result<Vec<usize>, GangWait> {
        // A subgroup's part has the position of the subgroup plus one.
        let whole = |parts: &Self, at: usize| {
            let own = &parts.spec.subgroups[at];
            let (minimum, levels) = (own.minimum as usize, parts.levels(&own.topology)?);
            Ok(Part { name: own.name.clone(), minimum, levels, ..Part::default() })
        };
        for (at, subgroup) in self.spec.subgroups.iter().enumerate() {
            let part = match subgroup.split_by.is_none() {
                true => whole(self, at)?,
                false => Part { name: subgroup.name.clone(), ..Part::default() },
            };
            let minimum_children = subgroup.minimum_subgroups.map(|count| count as usize);
            let parent = subgroup.parent.filter(|parent| *parent < at).map_or(0, |at| at + 1);
            self.add(parent, Part { minimum_children, ..part })?;
        }
        let mut by_values = HashMap::default();
        let mut homes = Vec::new();
        for (pod, _) in pods {
            let labels = &self.state.pods[*pod].class.inter_pod.labels;
            let mut subgroups = self.spec.subgroups.iter().enumerate();
            let own = subgroups.find_map(|(at, own)| {
                own.selector.as_ref().filter(|selector| selector.matches(labels))?;
                let values =
                    own.split_by.iter().flatten().map(|key| labels.get(key).map(|it| &**it));
                Some((at, values.collect::<Option<Vec<&str>>>()?))
            });
            homes.push(match own {
                None => 0,
                Some((at, _)) if self.spec.subgroups[at].split_by.is_none() => at + 1,
                Some(key) if by_values.contains_key(&key) => by_values[&key],
                Some((at, values)) => {
                    let name = format!("{} {}", self.spec.subgroups[at].name, values.join("/"));
                    let home = self
                        .add(at + 1, Part { name: name.trim_end().into(), ..whole(self, at)? })?;
                    *by_values.entry((at, values)).or_insert(home)
                }
            });
        }
        Ok(homes)
    }

    /// Gives the pods that state levels of their own a part with those, one for each role. A subgroup
    /// that has no levels takes those of its pods instead.
    fn add_own_topologies(
        &mut self,
        pods: &[(PodId, bool)],
        homes: &mut [usize],
    ) -> Result<(), GangWait> {
        let mut known = HashMap::default();
        for ((pod, _), home) in pods.iter().zip(homes) {
            let stated = self.membership(*pod).zip(self.own_topology(*pod));
            let Some((membership, topology)) = stated.filter(|_| self.is_gathered(*pod)) else {
                continue;
            };
            let role = membership.role.as_ref().filter(|_| membership.topology_is_for_role);
            let key = (*home, role, &topology.required, &topology.preferred);
            if let Some(part) = known.get(&key) {
                *home = *part;
                continue;
            }
            let levels = self.levels(topology)?;
            let subgroup = &mut self.parts[*home].levels;
            if *home == 0 {
                *home =
                    self.add(0, Part { levels, minimum_children: Some(0), ..Part::default() })?;
            } else if subgroup.required.is_none()
                && (levels.required.is_some() || subgroup.is_empty())
            {
                *subgroup = levels;
            } else if levels.required.is_some() && levels.required != subgroup.required {
                return Err(GangWait::ConflictingTopologies);
            }
            known.insert(key, *home);
        }
        Ok(())
    }

    /// Moves the gathered pods into their segments. Pods that ask for different ones are divided apart.
    fn add_segments(
        &mut self,
        pods: &[(PodId, bool)],
        homes: &mut [usize],
    ) -> Result<(), GangWait> {
        let mut series: Vec<((usize, &Segments), Vec<usize>)> = Vec::new();
        let mut others = Vec::new();
        for (at, (pod, _)) in pods.iter().enumerate() {
            let Some(segments) = self.segments_of(*pod).filter(|_| self.is_gathered(*pod)) else {
                others.push(at);
                continue;
            };
            if self.parts[homes[at]].minimum > 0 {
                let problem = "segments inside a subgroup, or a JobSet's Job, are not supported";
                return Err(GangWait::Invalid(problem.into()));
            }
            let key = (homes[at], segments);
            match series.iter().rposition(|(own, _)| *own == key) {
                Some(known) => series[known].1.push(at),
                None if series.len() > MOST_SUBGROUPS => return Err(GangWait::TooManySubgroups),
                None => series.push((key, vec![at])),
            }
        }
        let mut series = series.into_iter();
        series.try_for_each(|(key, divided)| self.add_series(key, (&divided, &others), pods, homes))
    }

    /// `divided` are the positions of the pods that go into the segments, and `others` of those that
    /// are in none.
    fn add_series(
        &mut self,
        (parent, segments): (usize, &Segments),
        (divided, others): (&[usize], &[usize]),
        pods: &[(PodId, bool)],
        homes: &mut [usize],
    ) -> Result<(), GangWait> {
        let ranked = |at: &usize| {
            let own = self.membership(pods[*at].0)?;
            own.rank.map(|(job, rank)| ((&own.role, job), rank))
        };
        // Ranks keep a replacement in its segment while others are missing, if they are one series.
        let series = ranked(&divided[0]).map(|(series, _)| series);
        let is_one_series =
            divided.iter().all(|at| ranked(at).is_some_and(|it| Some(it.0) == series));
        let has_leader =
            others.iter().filter_map(ranked).any(|it| Some(it) == series.map(|own| (own, 0)));
        let mut numbers = BTreeMap::new();
        for (position, at) in (0..).zip(divided) {
            let rank = ranked(at).filter(|_| is_one_series).map(|(_, rank)| rank);
            let rank = rank.map_or(position, |rank| rank.saturating_sub(has_leader.into()));
            numbers.entry(rank / segments.size).or_insert_with(Vec::new).push(*at);
        }
        let levels = self.levels(&segments.topology)?;
        for members in numbers.into_values() {
            let part = Part { levels: levels.clone(), ..Part::default() };
            let home = self.add(parent, part)?;
            members.into_iter().for_each(|at| homes[at] = home);
        }
        Ok(())
    }

    /// The request in which no member is needed more than another.
    pub fn without_minimum(mut self) -> Divided {
        self.parts.iter_mut().for_each(|part| part.is_active = true);
        self.into_groups(false)
    }

    /// The request in which at least `needed` members start, and every other minimum is met.
    /// With `is_lenient`, a minimum that too few pods are left for is passed over.
    pub fn with_minimum(mut self, needed: usize, is_lenient: bool) -> Result<Divided, GangWait> {
        for at in (0..self.parts.len()).rev() {
            self.parts[at].is_complete = self.shortage(at).is_none();
        }
        if let Some(shortage) = self.first_shortage().filter(|_| !is_lenient) {
            return Err(shortage);
        }
        self.activate(0);
        for (role, minimum) in &self.spec.roles {
            self.fill_role(role, *minimum as usize, is_lenient)?;
        }
        let missing = needed.saturating_sub(self.parts.iter().map(|part| part.needed).sum());
        let left = self.pick(missing, |_| true);
        if left > 0 {
            return Err(incomplete(Counted::Members, needed - left, needed));
        }
        let is_optional = self.parts.iter().all(|part| part.needed == 0)
            && (0..self.parts.len())
                .find(|at| self.may_activate(*at))
                .map(|at| self.activate(at))
                .is_some();
        if self.parts.iter().all(|part| !part.is_active || part.waiting.is_empty()) {
            let unfinished =
                (0..self.parts.len()).rev().filter(|at| !self.parts[*at].waiting.is_empty());
            return Err(unfinished
                .filter_map(|at| self.shortage(at))
                .next_back()
                .unwrap_or(incomplete(Counted::Subgroups(None), 0, 1)));
        }
        Ok(self.into_groups(is_optional))
    }

    /// What the part itself lacks, given which of its children are complete.
    fn shortage(&self, at: usize) -> Option<GangWait> {
        let Part { name, children, minimum, minimum_children, started, waiting, .. } =
            &self.parts[at];
        if started + waiting.len() < *minimum {
            return Some(incomplete(
                Counted::Subgroup(name.clone()),
                started + waiting.len(),
                *minimum,
            ));
        }
        let complete = children.iter().filter(|child| self.parts[**child].is_complete).count();
        let wanted = minimum_children.unwrap_or(children.len());
        let counted = Counted::Subgroups((at > 0).then(|| name.clone()));
        (complete < wanted).then(|| incomplete(counted, complete, wanted))
    }

    /// Follows the gang's shortage down to the subgroup that causes it, where only one can.
    fn first_shortage(&self) -> Option<GangWait> {
        let cause = |at: &usize| {
            let part = &self.parts[*at];
            let mut children =
                part.children.iter().copied().filter(|_| part.minimum_children.is_none());
            children.find(|child| !self.parts[*child].is_complete)
        };
        self.shortage(std::iter::successors(Some(0), cause).last()?)
    }

    fn may_activate(&self, at: usize) -> bool {
        let part = &self.parts[at];
        !part.is_active
            && part.is_complete
            && part.parent.is_some_and(|it| self.parts[it].is_active)
    }

    /// Puts the part into the request, with the children that it cannot do without.
    fn activate(&mut self, first: usize) {
        let mut next = vec![first];
        while let Some(at) = next.pop() {
            let part = &mut self.parts[at];
            part.is_active = true;
            let missing = part.minimum.saturating_sub(part.started);
            part.needed = if missing <= part.waiting.len() { missing } else { 0 };
            let part = &self.parts[at];
            let runs_anyway = |child: &usize| {
                let child = &self.parts[*child];
                child.has_started
                    || (child.minimum == 0
                        && child.minimum_children.unwrap_or(child.children.len()) == 0)
            };
            let (running, others): (Vec<usize>, Vec<usize>) =
                part.children.iter().copied().partition(runs_anyway);
            let more =
                part.minimum_children.map_or(usize::MAX, |all| all.saturating_sub(running.len()));
            next.extend(running);
            next.extend(
                others.into_iter().filter(|child| self.parts[*child].is_complete).take(more),
            );
        }
    }

    fn fill_role(&mut self, role: &Name, minimum: usize, is_lenient: bool) -> Result<(), GangWait> {
        let gang = self.gang;
        let has_role = move |pod: &PodId| {
            gang.member(*pod).is_some_and(|own| own.membership.role.as_ref() == Some(role))
        };
        let started = self.started.iter().filter(|pod| has_role(pod)).count();
        let all =
            self.parts.iter().flat_map(|part| &part.waiting).filter(|pod| has_role(pod)).count();
        if started + all < minimum {
            let shortage = incomplete(Counted::Role(role.clone()), started + all, minimum);
            return if is_lenient { Ok(()) } else { Err(shortage) };
        }
        let picked = self.parts.iter().flat_map(|part| &part.waiting[..part.needed]);
        let mut missing =
            minimum.saturating_sub(started + picked.filter(|pod| has_role(pod)).count());
        // Those that are in no subgroup get a group of their own, so that no other can stand in.
        let mut own = Part { is_active: true, ..Part::default() };
        let is_taken = |pod: &mut PodId| {
            let is_taken = missing > 0 && has_role(pod);
            missing -= usize::from(is_taken);
            is_taken
        };
        own.waiting = self.parts[0].waiting.extract_if(.., is_taken).collect();
        own.needed = own.waiting.len();
        if own.needed > 0 {
            self.add(0, own)?;
        }
        let left =
            self.pick(missing, |part| part.parent.is_some() && part.waiting.iter().any(has_role));
        match left == 0 || is_lenient {
            true => Ok(()),
            false => Err(incomplete(Counted::Role(role.clone()), minimum - left, minimum)),
        }
    }

    /// Needs `count` more members of the parts that `is_suitable` picks: first of those that are in
    /// the request, and then of further subgroups. Returns how many are still missing.
    fn pick(&mut self, mut count: usize, is_suitable: impl Fn(&Part) -> bool) -> usize {
        let (active, others): (Vec<usize>, Vec<usize>) =
            (0..self.parts.len()).partition(|at| self.parts[*at].is_active);
        for at in active.into_iter().chain(others) {
            let part = &self.parts[at];
            if count > 0
                && self.may_activate(at)
                && (is_suitable(part) || !part.children.is_empty())
            {
                let before: usize = self.parts.iter().map(|part| part.needed).sum();
                self.activate(at);
                count = count
                    .saturating_sub(self.parts.iter().map(|it| it.needed).sum::<usize>() - before);
            }
            let part = &mut self.parts[at];
            if part.is_active && is_suitable(part) {
                let more = count.min(part.waiting.len() - part.needed);
                (part.needed, count) = (part.needed + more, count - more);
            }
        }
        count
    }

    fn into_groups(mut self, is_optional: bool) -> Divided {
        let mut has_members = vec![false; self.parts.len()];
        for (at, part) in self.parts.iter().enumerate().rev() {
            has_members[at] =
                at == 0 || has_members[at] || (part.is_active && !part.waiting.is_empty());
            part.parent.inspect(|parent| has_members[*parent] |= has_members[at]);
        }
        let (mut groups, mut members) = (Vec::new(), Vec::new());
        let mut group_of = vec![0; self.parts.len()];
        for (at, part) in std::mem::take(&mut self.parts).into_iter().enumerate() {
            if has_members[at] {
                group_of[at] = groups.len();
                members.extend(
                    part.waiting.iter().map(|pod| (*pod, group_of[at], self.is_gathered(*pod))),
                );
                let Part { parent, needed: minimum, levels, running, .. } = part;
                let parent = parent.map(|parent| group_of[parent]);
                groups.push(Group { parent, gang: None, minimum, levels, running });
            }
        }
        if groups.len() > 1 {
            members.sort_by_cached_key(|(pod, ..)| self.rank_order(*pod));
        }
        Divided { groups, members, is_optional }
    }
}

fn incomplete(counted: Counted, present: usize, minimum: usize) -> GangWait {
    GangWait::Incomplete {
        counted,
        present: present as u32,
        minimum: minimum as u32,
        delayed_by: None,
    }
}
