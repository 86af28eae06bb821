//! Chooses the nodes that each group of a request may use.
//!
//! A *domain* is a set of nodes that share the value of a level's label, and of all wider levels
//! too. So two racks called `r1` in different zones are two domains, and a preferred rack always
//! lies inside one domain of the required level.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::draft::Draft;
use super::free_capacity::Capacity;
use super::{Member, Request};
use crate::holder::NodeId;
use crate::model::Name;
use crate::networks::Level;
use crate::preemption::DryRun;
use crate::search::Domains;

/// The combinations of linked gangs' domains are too many to go through. After this many tries in
/// which one gang makes way for another, each gang only looks for a domain of its own.
const MOST_MOVES: usize = 32;

/// Some nodes in order of id, or `None` for all nodes.
pub(super) type Scope = Option<Rc<[NodeId]>>;

/// In which order the domains of one level are tried.
#[derive(Clone, Copy)]
pub(super) enum Order<'a> {
    /// The one with the least free capacity first, which leaves large domains for large gangs.
    Tightest,
    /// The one with the cheapest victims first. Preferred levels are left out.
    Cheapest(&'a DryRun),
}

type Lookup = (Scope, Vec<Option<Level>>);

/// Goes through the combinations of one scope for each group, best first.
pub(super) struct DomainWalk<'a> {
    order: Order<'a>,
    /// One for each group.
    choices: Vec<Choices>,
    /// How often a linked gang has been moved for the sake of a later one.
    moves: usize,
    /// The subgroups of one gang nearly always choose among the same domains.
    known: HashMap<Lookup, Rc<[Domain]>>,
}

/// A domain's nodes, and what is free on them.
type Domain = (Rc<[NodeId]>, Capacity);

/// The scopes that are open to a group inside its parent's current scope.
struct Choices {
    /// Never empty, so that even a hopeless request is tried once and gets a reason.
    scopes: Vec<Scope>,
    current: usize,
    /// The positions of the scopes that only the required level limits.
    widest: Range<usize>,
}

impl Choices {
    fn scope(&self) -> Scope {
        self.scopes[self.current].clone()
    }
}

impl<'a> DomainWalk<'a> {
    pub fn new(draft: &mut Draft<'_>, order: Order<'a>) -> Self {
        let mut walk = Self { order, choices: Vec::new(), moves: 0, known: HashMap::default() };
        walk.restart_from(draft, 0);
        walk
    }

    /// The current scope of each member.
    pub fn scopes(&self, request: &Request) -> Vec<Scope> {
        let anywhere = widest_scope(request);
        let scope = |member: &Member| match member.is_gathered {
            true => self.choices[member.group].scope(),
            false => anywhere.clone(),
        };
        request.members.iter().map(scope).collect()
    }

    /// Whether no current scope is narrower than it must be.
    pub fn keeps_to_required_levels(&self) -> bool {
        self.choices.iter().all(|choices| choices.widest.contains(&choices.current))
    }

    /// Moves on from a combination in which a member of `failed` found no place. That group gets its
    /// next scope or, if it has none left, an earlier group does. Returns false at the end.
    pub fn advance(&mut self, draft: &mut Draft<'_>, failed: usize) -> bool {
        let has_choice = self.choices[failed].scopes.len() > 1;
        let last = if has_choice { failed } else { self.choices.len() - 1 };
        let has_next =
            |group: &usize| self.choices[*group].current + 1 < self.choices[*group].scopes.len();
        let may_move = |group: &usize| self.moves < MOST_MOVES || [0, failed].contains(group);
        let Some(group) = (0..=last).rev().filter(may_move).find(has_next) else { return false };
        self.moves += usize::from(![0, failed].contains(&group));
        self.choices[group].current += 1;
        self.restart_from(draft, group + 1);
        true
    }

    fn restart_from(&mut self, draft: &mut Draft<'_>, first: usize) {
        self.choices.truncate(first);
        for group in first..draft.request.groups.len() {
            let outer = match draft.request.groups[group].parent {
                Some(parent) => self.choices[parent].scope(),
                None => widest_scope(draft.request),
            };
            let choices = self.choices_of(draft, group, outer);
            self.choices.push(choices);
        }
    }

    fn choices_of(&mut self, draft: &mut Draft<'_>, group: usize, outer: Scope) -> Choices {
        let request = draft.request;
        let required = request.groups[group].levels.required.as_ref();
        let mut scopes = Vec::new();
        if let Order::Tightest = self.order {
            let preferred = &request.groups[group].levels.preferred;
            for (at, level) in preferred.iter().enumerate() {
                let levels = Levels { own: level, required, wider: &preferred[at + 1..] };
                scopes.extend(self.domains(draft, group, &outer, levels, false));
            }
        }
        let first_widest = scopes.len();
        match required {
            None => scopes.push(outer.clone()),
            Some(own) => {
                let mut domains =
                    self.domains(draft, group, &outer, Levels { own, required, wider: &[] }, true);
                // The domains of earlier groups come last, as those may have filled them.
                let others =
                    (0..group).filter(|other| request.path(group).all(|own| own != *other));
                let taken: HashSet<NodeId> = others
                    .filter_map(|other| self.choices[other].scope()?.first().copied())
                    .collect();
                domains.sort_by_key(|nodes| {
                    nodes
                        .as_ref()
                        .and_then(|nodes| nodes.first())
                        .is_some_and(|node| taken.contains(node))
                });
                scopes.extend(domains.is_empty().then(|| Some(Rc::default())));
                scopes.extend(domains);
            }
        }
        let widest = first_widest..scopes.len();
        // The first member's best node may be in a domain that is too small for the members that
        // must be near it. Such a pod affinity acts like a level, so each domain gets a try.
        for own in affinity_levels(draft, group) {
            let levels = Levels { own: &Level::of_label(&own), required, wider: &[] };
            scopes.extend(self.domains(draft, group, &outer, levels, false));
        }
        Choices { scopes, current: 0, widest }
    }

    /// The domains inside `outer` that could hold the group, best first. With `keep_largest` the
    /// one with the most free capacity is included even if it is too small.
    fn domains(
        &mut self,
        draft: &mut Draft<'_>,
        group: usize,
        outer: &Scope,
        levels: Levels<'_>,
        keep_largest: bool,
    ) -> Vec<Scope> {
        let order = self.order;
        let domains = if nodes_in_use(draft, group).next().is_some() {
            let domains = split(draft, group, outer, levels);
            in_order(draft, order, domains)
        } else {
            let all = [Some(levels.own), levels.required]
                .into_iter()
                .chain(levels.wider.iter().map(Some));
            let known =
                self.known.entry((outer.clone(), all.map(Option::<&Level>::cloned).collect()));
            let work_out = || {
                let domains = split(draft, group, outer, levels);
                in_order(draft, order, domains)
            };
            known.or_insert_with(work_out).clone()
        };
        let needed = match order {
            Order::Tightest => Capacity::gathered_by(draft.request, group),
            Order::Cheapest(_) => Capacity::default(),
        };
        draft.steps += (domains.len() + draft.request.members.len()) / 64;
        let kept = (1..).zip(domains.iter()).filter(|(number, (_, free))| {
            free.covers(needed) || (keep_largest && *number == domains.len())
        });
        kept.map(|(_, (nodes, _))| Some(nodes.clone())).collect()
    }
}

fn in_order(draft: &Draft<'_>, order: Order<'_>, domains: Vec<Vec<NodeId>>) -> Rc<[Domain]> {
    let with_free = |nodes: Vec<NodeId>| {
        let free = Capacity::free_on(&draft.trial, nodes.iter().copied());
        (nodes.into(), free)
    };
    let mut domains: Vec<Domain> = domains.into_iter().map(with_free).collect();
    match order {
        Order::Cheapest(dry_run) => domains.sort_by_cached_key(|(nodes, _)| {
            let cost = dry_run.lowest_cost(nodes);
            (cost.is_none(), cost)
        }),
        Order::Tightest => {
            let mut members = draft.request.members.iter();
            let wants_devices = members.any(|member| member.class().shape.has_devices());
            domains.sort_by_key(|(_, free)| {
                (if wants_devices { free.millicards } else { 0 }, free.cpu)
            });
        }
    }
    domains.into()
}

/// The levels whose values together identify a domain.
#[derive(Clone, Copy)]
struct Levels<'a> {
    own: &'a Level,
    required: Option<&'a Level>,
    /// A node may lack these.
    wider: &'a [Level],
}

/// The domains inside `outer`. Once members of the group have a node, only theirs is left.
fn split(
    draft: &mut Draft<'_>,
    group: usize,
    outer: &Scope,
    levels: Levels<'_>,
) -> Vec<Vec<NodeId>> {
    let own = draft.search.domains(&draft.trial, levels.own);
    let mut labels = |labels: &mut dyn Iterator<Item = &Level>| -> Vec<_> {
        labels.map(|label| draft.search.domains(&draft.trial, label)).collect()
    };
    let (required, wider) =
        (labels(&mut levels.required.into_iter()), labels(&mut levels.wider.iter()));
    let taken = |label: &Domains| nodes_in_use(draft, group).find_map(|node| label.of(node));
    let (own_taken, required_taken) =
        (taken(&own), required.first().and_then(|label| taken(label)));

    let mut by_path: BTreeMap<_, Vec<NodeId>> = BTreeMap::new();
    let open =
        own.members.iter().enumerate().filter(|(at, _)| own_taken.is_none_or(|own| own == *at));
    let all = outer.is_none().then(|| open.flat_map(|(_, nodes)| nodes));
    for &node in all.into_iter().flatten().chain(outer.iter().flat_map(|nodes| nodes.iter())) {
        let is_open = |label: &Domains, taken: Option<usize>| {
            label.of(node).is_some_and(|domain| taken.is_none_or(|taken| taken == domain))
        };
        if is_open(&own, own_taken) && required.iter().all(|label| is_open(label, required_taken)) {
            let above: SmallVec<[_; 4]> =
                required.iter().chain(&wider).map(|label| label.of(node)).collect();
            by_path.entry((own.of(node), above)).or_default().push(node);
        }
    }
    draft.steps += by_path.values().map(Vec::len).sum::<usize>() / 64;
    by_path.into_values().collect()
}

/// The nodes of the group's gathered members that are running, or are placed in the draft.
fn nodes_in_use<'d>(draft: &'d Draft<'_>, group: usize) -> impl Iterator<Item = NodeId> + use<'d> {
    let placed = draft.placed.iter().filter(move |member| draft.request.gathers(group, **member));
    let running = draft.request.groups[group].running.iter().copied();
    running.chain(placed.filter_map(|member| draft.node_of(*member)))
}

/// Whether the members that have a node decide the member's domain at each of its required levels.
pub(super) fn is_domain_chosen(draft: &Draft<'_>, member: usize) -> bool {
    let (request, own) = (draft.request, &draft.request.members[member]);
    let mut groups =
        request.path(own.group).filter(|at| request.groups[*at].levels.required.is_some());
    !own.is_gathered || groups.all(|group| nodes_in_use(draft, group).next().is_some())
}

pub(super) fn widest_scope(request: &Request) -> Scope {
    request.nodes.as_deref().map(Rc::from)
}

/// The nodes that are left open to a member, given the members that already have a node.
pub(super) fn required_scope(draft: &mut Draft<'_>, member: usize) -> Scope {
    let request = draft.request;
    match &draft.chosen_scopes {
        Some(scopes) => scopes[member].clone(),
        None if request.members[member].is_gathered => {
            required_scope_of_group(draft, request.members[member].group)
        }
        None => widest_scope(request),
    }
}

/// The nodes that the required levels leave open to the gathered members of a group.
pub(super) fn required_scope_of_group(draft: &mut Draft<'_>, group: usize) -> Scope {
    let request = draft.request;
    let mut scope = widest_scope(request);
    for group in request.path(group) {
        if let Some(own) = &request.groups[group].levels.required {
            let mut nodes =
                split(draft, group, &scope, Levels { own, required: None, wider: &[] }).concat();
            nodes.sort_unstable();
            scope = Some(nodes.into());
        }
    }
    scope
}

/// For the root: the topology keys by which members must be near other members.
fn affinity_levels(draft: &Draft<'_>, group: usize) -> Vec<Name> {
    let members = &draft.request.members;
    let mut levels: Vec<Name> = Vec::new();
    if group == 0 && members.len() > 1 {
        for term in members.iter().flat_map(|member| &member.class().inter_pod.affinity) {
            if !levels.contains(&term.topology_key)
                && members
                    .iter()
                    .any(|other| term.selector.matches(&other.class().inter_pod.labels))
            {
                levels.push(term.topology_key.clone());
            }
        }
    }
    levels
}
