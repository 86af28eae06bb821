//! Chooses a narrowest domain for each member, so that a gang spans the fewest domains and
//! neighbouring ranks share one.
//!
//! It counts how many members each node holds, and leaves the rest to [`super::domain_tree`]. The
//! counts are estimates, so the caller still places every member, and goes through the domains one
//! by one if that fails. So does a request whose parts differ in size or in their required level.

use std::rc::Rc;

use foldhash::HashSet;

use super::domain_tree::{Domain, MOST_LEVELS, MOST_MEMBERS, Node, Path, Rules};
use super::domains::{Scope, required_scope_of_group, widest_scope};
use super::draft::Draft;
use super::{Member, Request};
use crate::holder::{Holder, NodeId};
use crate::networks::Level;
use crate::preemption::{Cost, Policy};
use crate::search::fit;

/// Counting costs a look at every node for each shape.
const MOST_SHAPES: usize = 8;
/// The work grows with the members times the narrowest domains. Past this, that level is left out.
const MOST_WORK: usize = 10_000_000;

/// The pods that may be displaced: those that the policy allows, and that are no graver a loss than
/// the victims of the cheapest plan.
pub(super) type Evictable<'a> = (&'a Policy<'a>, Cost);

pub(super) enum Choice {
    /// The nodes for each member. One beyond the minimum for which there is no place has none.
    Scopes(Vec<Scope>),
    /// The counts do not come to the minimum.
    TooFewPlaces,
    /// The request is not of a form that this module covers.
    NotCovered,
}

/// What is to be divided among the domains.
struct Layout {
    /// Widest first.
    levels: Vec<Level>,
    /// The level that each segment must be in, by its position in `levels`.
    segment_level: Option<usize>,
    /// The members that stay together, in order of rank. Without segments each is on its own.
    segments: Vec<Vec<usize>>,
}

pub(super) fn choose(draft: &mut Draft<'_>, evictable: Option<Evictable<'_>>) -> Choice {
    let request = draft.request;
    let mut choice = Choice::NotCovered;
    let subgroups = || request.groups.iter().skip(1).map(|group| &group.levels);
    let required = subgroups().find_map(|levels| levels.required.as_ref());
    let preferred = subgroups().find_map(|levels| levels.preferred.last());
    // A preferred level of the segments is given up if they cannot all have it.
    let ways = [required.or(preferred), None];
    let tries = if required.is_none() && preferred.is_some() { 2 } else { 1 };
    for segment_level in ways.into_iter().take(tries) {
        if let Some(layout) = Layout::of(request, segment_level) {
            choice = choose_for(draft, layout, evictable);
        }
        if let Choice::Scopes(_) = choice {
            break;
        }
    }
    choice
}

impl Layout {
    fn of(request: &Request, segment_level: Option<&Level>) -> Option<Self> {
        let members = 0..request.members.len();
        let mut gathered = Vec::from_iter(members.filter(|at| request.members[*at].is_gathered));
        gathered.sort_by_key(|at| request.members[*at].rank);
        if gathered.is_empty() || gathered.len() > MOST_MEMBERS {
            return None;
        }
        let mut levels: Vec<Level> = Vec::new();
        for own in request.groups.iter().map(|group| &group.levels) {
            for level in own.required.iter().chain(own.preferred.iter().rev()) {
                if !levels.contains(level) && levels.len() < MOST_LEVELS {
                    levels.push(level.clone());
                }
            }
        }
        let Some(level) = segment_level else {
            let segments = gathered.into_iter().map(|member| vec![member]).collect();
            return Some(Self { levels, segment_level: None, segments });
        };
        let segments = segments(request, &gathered, level)?;
        let segment_level = Some(levels.iter().position(|own| own == level)?);
        Some(Self { levels, segment_level, segments })
    }

    fn segment_size(&self) -> usize {
        self.segments.iter().map(Vec::len).max().unwrap_or(1)
    }
}

/// The members of each group that has `level`, and then the others in lots of the same size. `None`
/// unless all groups that ask for a level ask for this one alone, and none of them runs yet.
fn segments(request: &Request, gathered: &[usize], level: &Level) -> Option<Vec<Vec<usize>>> {
    let (mut segments, mut others) = (Vec::<Vec<usize>>::new(), Vec::new());
    let mut position_of = vec![None; request.groups.len()];
    for &member in gathered {
        let path = request.path(request.members[member].group);
        let mut asking = path.filter(|at| *at > 0 && !request.groups[*at].levels.is_empty());
        let Some(at) = asking.next() else {
            others.push(member);
            continue;
        };
        let group = &request.groups[at];
        let own = group.levels.required.as_ref().or(group.levels.preferred.last());
        if own != Some(level) || asking.next().is_some() || !group.running.is_empty() {
            return None;
        }
        let position = *position_of[at].get_or_insert(segments.len());
        segments.resize_with(segments.len().max(position + 1), Vec::new);
        segments[position].push(member);
    }
    let size = segments.iter().map(Vec::len).max()?;
    segments.extend(others.chunks(size).map(<[_]>::to_vec));
    Some(segments)
}

fn choose_for(
    draft: &mut Draft<'_>,
    mut layout: Layout,
    evictable: Option<Evictable<'_>>,
) -> Choice {
    let request = draft.request;
    let size = layout.segment_size();
    let widest_is_required = request.groups[0].levels.required.is_some();
    let fewest_levels = layout.segment_level.map_or(1, |at| at + 1);
    while let Some(narrowest) = layout.levels.last().filter(|_| layout.levels.len() > fewest_levels)
        && draft.search.domains(&draft.trial, narrowest).members.len() * request.members.len()
            > MOST_WORK
    {
        layout.levels.pop();
    }
    let Some(nodes) = count_places(draft, &layout, evictable) else { return Choice::NotCovered };
    let rules = Rules {
        levels: layout.levels.len(),
        widest_is_required,
        multiple: layout.segment_level.map(|level| (level, size as u32)),
    };
    let root = Domain::root(nodes, &rules);
    let most = (root.places() as usize).min(MOST_MEMBERS) / size;
    let Some(segments) = select(request, layout.segments, most) else {
        return Choice::TooFewPlaces;
    };
    let shares = root.divide((segments.len() * size) as u32, &rules);
    let mut places =
        shares.into_iter().flat_map(|(nodes, count)| std::iter::repeat_n(nodes, count as usize));
    let (anywhere, nowhere) = (widest_scope(request), Some(Rc::default()));
    let unchosen = |own: &Member| if own.is_gathered { nowhere.clone() } else { anywhere.clone() };
    let mut scopes: Vec<Scope> = request.members.iter().map(unchosen).collect();
    for segment in segments {
        for (at, nodes) in places.by_ref().take(size).enumerate() {
            segment.get(at).inspect(|member| scopes[**member] = Some(nodes));
        }
    }
    Choice::Scopes(scopes)
}

/// At most `most` of the segments, with those that the minimums need. `None` if these are more.
fn select(request: &Request, segments: Vec<Vec<usize>>, most: usize) -> Option<Vec<Vec<usize>>> {
    let mut missing: Vec<usize> = request.groups.iter().map(|group| group.minimum).collect();
    let mut count = |member: &Member| {
        let is_needed = missing[member.group] > 0;
        missing[member.group] -= usize::from(is_needed);
        is_needed
    };
    request.members.iter().filter(|own| !own.is_gathered).for_each(|own| _ = count(own));
    let is_needed = |segment: &Vec<usize>| {
        segment.iter().filter(|member| count(&request.members[**member])).count() > 0
    };
    let needed: Vec<bool> = segments.iter().map(is_needed).collect();
    let mut spare =
        most.checked_sub(needed.iter().filter(|it| **it).count()).filter(|_| most > 0)?;
    let selected = segments.into_iter().zip(needed).filter(|(_, is_needed)| {
        let is_extra = !is_needed && spare > 0;
        spare -= usize::from(is_extra);
        *is_needed || is_extra
    });
    Some(selected.map(|(segment, _)| segment).collect())
}

/// Where members differ in shape, a place is one that any of them could take.
fn count_places(
    draft: &mut Draft<'_>,
    layout: &Layout,
    evictable: Option<Evictable<'_>>,
) -> Option<Vec<Node>> {
    let request = draft.request;
    let mut shapes = HashSet::default();
    let members = layout.segments.iter().flatten().copied();
    let samples = members.filter(|at| shapes.insert(request.members[*at].class().shape.id()));
    let samples: Vec<usize> = samples.collect();
    if samples.len() > MOST_SHAPES {
        return None;
    }
    let scope = required_scope_of_group(draft, 0);
    let mut counts = vec![(u32::MAX, u32::MAX); draft.trial.node_id_limit()];
    for member in samples {
        let own = places_for(draft, member, &scope, evictable);
        for (count, own) in counts.iter_mut().zip(own) {
            *count = (count.0.min(own.0), count.1.min(own.1));
        }
    }
    let in_use: HashSet<NodeId> = request.groups[0].running.iter().copied().collect();
    let levels = layout.levels.iter().map(|level| draft.search.domains(&draft.trial, level));
    let levels: Vec<_> = levels.collect();
    let node = |(id, (free, places)): (NodeId, (u32, u32))| {
        let is_in_use = in_use.contains(&id);
        let has_segment_level = layout.segment_level.is_none_or(|at| levels[at].of(id).is_some());
        let mut path = Path::default();
        for (at, level) in levels.iter().enumerate() {
            // Nothing says that two nodes are close if they lack the narrowest level.
            let unknown = if at + 1 == levels.len() { u32::MAX - id.0 } else { u32::MAX };
            path[at] = level.of(id).map_or(unknown, |domain| domain as u32);
        }
        ((places > 0 || is_in_use) && has_segment_level).then_some(Node {
            id,
            path,
            free,
            places,
            is_in_use,
        })
    };
    Some((0..).map(NodeId).zip(counts).filter_map(node).collect())
}

/// For each node id, how many members like this one fit now, and how many after evictions.
fn places_for(
    draft: &mut Draft<'_>,
    member: usize,
    scope: &Scope,
    evictable: Option<Evictable<'_>>,
) -> Vec<(u32, u32)> {
    let class = draft.request.members[member].class();
    let feasible = draft.search.candidates(&draft.trial, draft.query(member, scope.as_deref()));
    draft.steps += draft.trial.node_id_limit() / 16;
    let (ledger, rules) = (&*draft.trial, &class.inter_pod);
    let keeps_apart = rules.anti_affinity.iter().any(|term| term.selector.matches(&rules.labels));
    let count = |node, requested: &_| match keeps_apart {
        true => 1,
        false => fit::most_that_fit(&ledger.catalog, &class.shape, node, requested),
    };
    let mut counts = vec![(0, 0); ledger.node_id_limit()];
    for id in feasible {
        let free = count(ledger.node(id), &ledger.node(id).requested);
        counts[id.index()] = (free, free);
    }
    let Some((policy, cheapest)) = evictable else { return counts };
    let is_open = |id: &NodeId| scope.as_ref().is_none_or(|nodes| nodes.binary_search(id).is_ok());
    for (id, node) in
        ledger.nodes().filter(|(id, node)| is_open(id) && class.shape.may_run_on(&node.object))
    {
        let may_go = |own: &Holder| {
            policy.reason(ledger, class, own).is_some() && cheapest.covers(policy, own)
        };
        let (victims, others): (Vec<_>, Vec<_>) =
            ledger.holders_on(id).map(|own| own.1).partition(|own| may_go(own));
        if victims.is_empty() {
            continue;
        }
        let mut requested = node.requested.clone();
        victims.into_iter().for_each(|victim| requested.remove(victim, others.iter().copied()));
        requested.pools = ledger.pools_without(id, |own| ledger.holder(own).is_some_and(may_go));
        if fit::fits(&ledger.catalog, &class.shape, node, &requested) {
            let (free, places) = &mut counts[id.index()];
            *places = count(node, &requested).max(*free);
        }
    }
    counts
}

/// How many domains the gathered members span, running ones included, at each preferred level from
/// the widest on. `placed` are members with their nodes.
pub(super) fn spans(draft: &mut Draft<'_>, placed: &[(usize, NodeId)]) -> Vec<usize> {
    let request = draft.request;
    let placed = placed.iter().filter(|(member, _)| request.members[*member].is_gathered);
    let nodes = placed.map(|(_, node)| *node).chain(request.groups[0].running.iter().copied());
    let mut paths: Vec<(NodeId, Vec<_>)> = nodes.map(|node| (node, Vec::new())).collect();
    let levels = Layout::of(request, None).map(|layout| layout.levels).unwrap_or_default();
    let count = |level: &Level| {
        let domains = draft.search.domains(&draft.trial, level);
        paths.iter_mut().for_each(|(node, path)| path.push(domains.of(*node).ok_or(*node)));
        paths.iter().map(|(_, path)| path).collect::<HashSet<_>>().len()
    };
    levels.iter().map(count).collect()
}
