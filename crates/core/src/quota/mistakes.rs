//! Mistakes in a quota that show only when it is compared with the cluster's nodes.

use super::tree::{ROOT, Tree};
use super::{QuotaProblem, QuotaResource};
use crate::model::{Amount, Name, Shape};

/// What all nodes have of one resource that a quota names.
#[derive(Clone, Debug, Default)]
pub(super) struct Supply {
    pub capacity: Amount,
    /// No node has the resource, but some have this one, whose name is nearly the same.
    pub meant: Option<(Name, QuotaResource)>,
}

/// A cap that was probably meant for something that the pod asks for. As it is written it limits
/// nothing, so the pod waits until it is corrected.
pub(super) fn misspelt_cap(
    tree: &Tree,
    supplies: &[Supply],
    (leaf, shape): (usize, &Shape),
) -> Option<(Name, QuotaProblem)> {
    supplies.iter().enumerate().find_map(|(resource, supply)| {
        let (meant, _) = supply.meant.as_ref().filter(|(_, meant)| meant.applies_to(shape))?;
        let mut path = tree.path(leaf).map(|id| &tree.accounts[id]);
        let quota = path.find(|account| account.by_resource[resource].max.is_some())?;
        Some((quota.name.clone(), misspelt(tree, resource, meant)))
    })
}

fn misspelt(tree: &Tree, resource: usize, meant: &Name) -> QuotaProblem {
    QuotaProblem::Misspelt { written: tree.resources[resource].0.clone(), meant: meant.clone() }
}

/// For each resource, the sum of the guarantees at the top of the tree.
pub(super) fn total_guarantees(tree: &Tree) -> Vec<Amount> {
    let Some(root) = tree.accounts.get(ROOT) else { return Vec::new() };
    let total = |resource: usize| {
        root.children.iter().map(|id| tree.accounts[*id].by_resource[resource].finite_min()).sum()
    };
    (0..tree.resources.len()).map(total).collect()
}

/// The most serious mistake in a quota that can otherwise be used.
pub(super) fn first_mistake(
    tree: &Tree,
    (supplies, guarantees): (&[Supply], &[Amount]),
    account: usize,
) -> Option<QuotaProblem> {
    let entries = tree.accounts[account].by_resource.iter().zip(supplies).enumerate();
    let stated = entries.filter(|(_, (entry, _))| entry.min.or(entry.max).is_some());
    let typo = stated.clone().find_map(|(resource, (_, supply))| {
        Some(misspelt(tree, resource, &supply.meant.as_ref()?.0))
    });
    let access = || tree.membership.unreadable_access(account).cloned();
    let beyond_cluster = || {
        stated.clone().find_map(|(resource, (entry, supply))| {
            let (guaranteed, has) = (guarantees[resource], supply.capacity);
            let (resource, measured) = tree.resources[resource].clone();
            let is_in_thousandths = measured.is_in_thousandths();
            // A cap of zero on something that the cluster lacks is a ban, and no mistake.
            if has == 0 && entry.finite_min().max(entry.max.unwrap_or(0)) > 0 {
                return Some(QuotaProblem::NoNodeHas(resource));
            }
            (entry.finite_min() > 0 && guaranteed > has).then_some(
                QuotaProblem::GuaranteesExceedCluster {
                    resource,
                    is_in_thousandths,
                    guaranteed,
                    has,
                },
            )
        })
    };
    let above_cap = || {
        let (resource, _) = stated
            .clone()
            .find(|(_, (entry, _))| entry.max.is_some_and(|max| entry.active > max))?;
        Some(QuotaProblem::AboveCap(tree.resources[resource].0.clone()))
    };
    typo.or_else(|| access().map(QuotaProblem::OpenToNobody))
        .or_else(above_cap)
        .or_else(beyond_cluster)
}
