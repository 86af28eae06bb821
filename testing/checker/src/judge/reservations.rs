//! Checks that a Reservation which is reported as available has its capacity.

use super::cluster::{Cluster, Place};
use super::{Rule, Violation, fit, placement};

const RECORD: &str = "scheduling.koordinator.sh/reservation-allocated";

/// For the end of an instant.
pub(super) fn check_available_ones_hold(cluster: &Cluster<'_>) -> Result<(), Violation> {
    for &(workload, node) in &cluster.held {
        let mut without_owners = cluster.clone();
        for (position, pod) in cluster.pods.iter().enumerate() {
            let record = cluster.trace.pods[position].annotations.get(RECORD);
            if record.is_some_and(|text| text.contains(&format!("\"{}\"", workload.name))) {
                let is_owner = (&pod.workload.namespace, pod.workload.app)
                    == (&workload.namespace, workload.app);
                Rule::ReservationHolds.require(
                    is_owner,
                    format_args!("{} is not an owner", cluster.name(position)),
                )?;
                without_owners.end(position);
            }
        }
        let (cluster, template) = (&without_owners, workload.as_reserved());
        let has_room = fit::cpu_choices(cluster, &template, node).into_iter().any(|cpus| {
            let mut places = fit::card_choices(cluster, &template, node).map(|cards| Place {
                node,
                cards,
                cpus: cpus.clone(),
            });
            places.any(|place| {
                placement::has_cpus(cluster, &template, &place)
                    && placement::has_cards(cluster, &template, &place)
            })
        });
        Rule::ReservationHolds.require(
            has_room,
            format_args!("there is no room for the Reservation of {}", workload.name),
        )?;
    }
    Ok(())
}
