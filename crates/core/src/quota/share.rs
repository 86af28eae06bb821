//! Divides a contended resource among the quotas of a tree.

use std::cmp::Reverse;

use super::tree::{ROOT, Tree, UNLIMITED};
use crate::model::Amount;

/// What one quota brings to the division of its parent's pool.
#[derive(Clone, Copy, Debug)]
struct Stake {
    min: Amount,
    weight: Amount,
    demand: Amount,
}

impl Tree {
    /// Sets every quota's runtime share of one resource, of which there is `pool`.
    pub(super) fn share_out(&mut self, resource: usize, pool: Amount) {
        let order = self.top_down();
        let mut demand = vec![0; self.accounts.len()];
        for &id in order.iter().rev() {
            let (account, entry) = (&self.accounts[id], &self.accounts[id].by_resource[resource]);
            let children = account.children.iter();
            let own = entry.request()
                - children
                    .clone()
                    .map(|c| self.accounts[*c].by_resource[resource].request())
                    .sum::<Amount>();
            let below: Amount = children.map(|child| demand[*child]).sum();
            demand[id] = (own + below).max(entry.kept).min(entry.max.unwrap_or(UNLIMITED));
        }
        // Pods without a quota take what they hold off the top.
        let root = &self.accounts[ROOT];
        let in_quotas =
            root.children.iter().map(|child| self.accounts[*child].by_resource[resource].active);
        let outside = root.by_resource[resource].active - in_quotas.sum::<Amount>();
        self.accounts[ROOT].by_resource[resource].runtime = (pool - outside).max(0);

        for id in order {
            let mut children = self.accounts[id].children.clone();
            children.sort_by_key(|child| &self.accounts[*child].name);
            let stake = |child: &usize| {
                let entry = &self.accounts[*child].by_resource[resource];
                Stake { min: entry.finite_min(), weight: entry.weight, demand: demand[*child] }
            };
            let stakes: Vec<Stake> = children.iter().map(stake).collect();
            let shares = divide(self.accounts[id].by_resource[resource].runtime, &stakes);
            for (child, share) in children.into_iter().zip(shares) {
                self.accounts[child].by_resource[resource].runtime = share;
            }
        }
    }
}

/// Guarantees first, scaled down if they exceed the pool. The rest goes by weight to those who want
/// more, with odd units to the largest remainders and then to the first in order.
fn divide(pool: Amount, stakes: &[Stake]) -> Vec<Amount> {
    let mins: Amount = stakes.iter().map(|stake| stake.min).sum();
    let guarantee = |min: Amount| if mins > pool { min.saturating_mul(pool) / mins } else { min };
    let mut shares: Vec<Amount> = stakes.iter().map(|s| guarantee(s.min).min(s.demand)).collect();
    loop {
        let rest = pool - shares.iter().sum::<Amount>();
        let wants_more = |at: &usize| shares[*at] < stakes[*at].demand && stakes[*at].weight > 0;
        let mut short: Vec<usize> = (0..stakes.len()).filter(wants_more).collect();
        if rest <= 0 || short.is_empty() {
            return shares;
        }
        let weights: Amount = short.iter().map(|at| stakes[*at].weight).sum();
        let exact = |at: usize| rest.saturating_mul(stakes[at].weight);
        let odd = rest - short.iter().map(|at| exact(*at) / weights).sum::<Amount>();
        short.sort_by_key(|at| Reverse(exact(*at) % weights));
        let mut anyone_satisfied = false;
        for (rank, at) in (0..).zip(short) {
            let offered = shares[at] + exact(at) / weights + Amount::from(rank < odd);
            shares[at] = offered.min(stakes[at].demand);
            anyone_satisfied |= offered > stakes[at].demand;
        }
        if !anyone_satisfied {
            return shares;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stakes<const N: usize>(rows: [(Amount, Amount, Amount); N]) -> [Stake; N] {
        rows.map(|(min, weight, demand)| Stake { min, weight, demand })
    }

    #[test]
    fn what_one_quota_cannot_use_goes_round_again() {
        let stakes = stakes([(20, 60, 8), (10, 40, 15), (20, 50, 50), (10, 80, 60), (10, 20, 10)]);
        assert_eq!(divide(96, &stakes), [8, 15, 33, 30, 10]);
    }

    #[test]
    fn guarantees_above_the_pool_shrink_in_proportion() {
        assert_eq!(divide(6, &stakes([(8, 8, 8), (4, 8, 8)])), [4, 2]);
    }
}
