//! Puts teams in order of their recent usage, down the quota tree.
//!
//! Siblings are compared by the usage of all teams below them, divided by their weights. Every team
//! below the sibling that wins goes before any team below the other.

use foldhash::HashMap;

use super::tree::{ROOT, Tree};
use super::{Accounts, QuotaResource};
use crate::model::{Amount, Name};

/// How one quota, or one namespace without a quota, compares with its siblings. The least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Standing {
    has_its_guarantee: bool,
    /// The bits of a number that is not negative, which are in the same order as the numbers.
    usage_by_weight: u64,
}

/// For each of `teams`, how many places there are before its own. Equal teams share a place.
pub(crate) fn places(accounts: &Accounts, teams: &[&Name], usage: &HashMap<Name, f64>) -> Vec<i64> {
    let tree = &accounts.tree;
    let mut below = vec![0.0; tree.accounts.len()];
    for (account, own) in tree.accounts.iter().enumerate().filter(|(_, own)| own.id.is_some()) {
        let used = usage.get(&own.name).copied().unwrap_or(0.0);
        tree.path(account).for_each(|above| below[above] += used);
    }
    let mut lightest = HashMap::default();
    let mut standing = |parent: usize, account: Option<usize>, used: f64| {
        let lightest = *lightest.entry(parent).or_insert_with(|| {
            let children = tree.accounts.get(parent).into_iter().flat_map(|own| &own.children);
            children
                .filter_map(|child| weight(tree, *child))
                .filter(|own| *own > 0)
                .min()
                .unwrap_or(1)
        });
        let weight = account.and_then(|own| weight(tree, own)).unwrap_or(lightest);
        Standing {
            has_its_guarantee: !account.is_some_and(|own| is_below_guarantee(tree, own)),
            usage_by_weight: if weight > 0 { used / weight as f64 } else { f64::INFINITY }
                .to_bits(),
        }
    };
    let mut path_of = |team: &Name| -> Vec<Standing> {
        let Some(leaf) = tree.membership.find(team) else {
            return vec![standing(ROOT, None, usage.get(team).copied().unwrap_or(0.0))];
        };
        let steps = tree.path(leaf).filter_map(|own| Some((tree.accounts[own].parent?, own)));
        let mut path =
            Vec::from_iter(steps.map(|(parent, own)| standing(parent, Some(own), below[own])));
        path.reverse();
        path
    };
    let paths = Vec::from_iter(teams.iter().map(|team| path_of(team)));
    let mut sorted = Vec::from_iter(&paths);
    sorted.sort_unstable();
    paths.iter().map(|path| sorted.partition_point(|other| *other < path) as i64).collect()
}

/// The positions of the resources that measure devices.
fn devices(tree: &Tree) -> impl Iterator<Item = usize> {
    (0..tree.resources.len())
        .filter(|own| !matches!(tree.resources[*own].1, QuotaResource::Plain(_)))
}

/// Weights of different resources cannot be compared, so siblings all use the first that any states.
fn weight(tree: &Tree, account: usize) -> Option<Amount> {
    let siblings = &tree.accounts[tree.accounts[account].parent?].children;
    let states =
        |account: usize, resource: usize| tree.accounts[account].by_resource[resource].is_stated;
    let resource =
        devices(tree).find(|own| siblings.iter().any(|sibling| states(*sibling, *own)))?;
    states(account, resource).then(|| tree.accounts[account].by_resource[resource].weight)
}

fn is_below_guarantee(tree: &Tree, account: usize) -> bool {
    let entries = devices(tree).map(|resource| &tree.accounts[account].by_resource[resource]);
    let mut guaranteed = entries.filter(|entry| entry.finite_min() > 0).peekable();
    guaranteed.peek().is_some()
        && guaranteed.all(|entry| entry.used_after_evictions() < entry.finite_min())
}
