//! Finds the node's cards, tells the scheduler of them, and hands slices to containers.
//!
//! ```text
//! nvml ──────┐                    ┌─▶ publish ─▶ the node's annotations
//!            ├─▶ OfferedCards ────┼─▶ metrics
//! inventory ─┘                    └─▶ plugin ◀── the kubelet
//! ```

mod card;
mod cdi;
mod container_edits;
mod device_nodes;
mod enforcement;
mod folders;
mod inventory;
mod limiter;
mod metrics;
mod node_changes;
mod nvml;
mod plugin;
mod publish;
mod sharing;
mod totals;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use stowage_core::device::KindId;
use tokio::sync::watch;

use self::card::{Card, DetectedCard};
use self::cdi::CdiSpec;
pub use self::enforcement::Enforcement;
use self::inventory::{Inventory, ListedCards};
pub use self::limiter::Limiter;
use self::metrics::CardMetrics;
use self::plugin::Plugin;
pub use self::sharing::{Overrides, Sharing};
use crate::{Context, Error};

/// Which devices to serve, and how.
#[derive(Debug)]
pub struct Options {
    /// The file that lists devices.
    pub inventory: Option<PathBuf>,
    /// For each profile, how its cards are shared.
    pub sharing: Vec<Sharing>,
    /// The path or the name of the NVML library.
    pub nvml_library: PathBuf,
    /// How long a card stays out of service after a fault before it is checked again.
    pub recheck_after: Duration,
    /// What limits a container to its slice.
    pub enforcement: Enforcement,
    /// Whether the cards' totals are listed in the node's status.
    pub lists_totals: bool,
}

/// The cards on offer. A kind that has none has no entry.
type OfferedCards = BTreeMap<KindId, Vec<Card>>;

/// Returns what the containers use, as the value for the Lease's annotation.
pub(crate) fn start(
    context: &Context,
    options: Options,
) -> Result<watch::Receiver<Option<String>>, Error> {
    let Options { inventory, sharing, nvml_library, recheck_after, enforcement, lists_totals } =
        options;
    let profiles = context.translator.profiles();
    let mut listed = Inventory::start_polling(inventory, context.translator.clone())?;
    let nvidia =
        profiles.iter().position(|it| it.agent.as_ref().is_some_and(|own| own.nvml)).map(KindId);
    let nvml_kind = nvidia.filter(|kind| !listed.borrow().contains_key(kind));
    let mut detected = match nvml_kind {
        Some(_) => nvml::start_polling(context, nvml_library, recheck_after)?,
        None => watch::channel(Some(Vec::new())).1,
    };
    let (metrics, enforcement) = (CardMetrics::new(context)?, Arc::new(enforcement));
    let condition = context.readiness.condition("the devices have not been looked for yet");
    let lease_condition = context.readiness.lease_condition("the search for devices");
    tokio::spawn(folders::remove_stale(context.clone()));
    limiter::trim_writable_files(context.paths.state.clone());
    let offered = watch::Sender::new(OfferedCards::new());
    let usage = limiter::watch_usage(context, offered.subscribe())?;
    let cdi = Arc::new(CdiSpec::new(&context.paths.sysroot));

    let context = context.clone();
    tokio::spawn(async move {
        let cards_to_offer = |listed: &ListedCards, detected: &Option<Vec<DetectedCard>>| {
            let detected = nvml_kind.iter().zip(detected);
            let offer = |(kind, cards): (&KindId, &Vec<DetectedCard>)| {
                let profile = &context.translator.profiles()[kind.0];
                let cards = cards.iter().filter_map(|card| sharing[kind.0].offer(profile, card));
                (*kind, cards.collect::<Vec<_>>())
            };
            let offers = detected.chain(listed).map(offer);
            offers.filter(|(_, cards)| !cards.is_empty()).collect::<OfferedCards>()
        };
        // Until NVML has answered, silence must not be taken for a node without cards.
        drop(detected.wait_for(Option::is_some).await);
        offered.send_replace(cards_to_offer(&listed.borrow(), &detected.borrow()));
        if let Some(kind) = nvidia {
            tokio::spawn(cdi.clone().maintain(kind, offered.subscribe()));
        }
        tokio::spawn(publish::run(context.clone(), offered.subscribe()));
        if lists_totals {
            tokio::spawn(totals::run(context.clone(), offered.subscribe()));
        }
        let mut served = BTreeSet::new();
        loop {
            metrics.update(&offered.borrow());
            for &kind in offered.borrow().keys().filter(|kind| served.insert(**kind)) {
                let (offered, enforcement) = (offered.subscribe(), enforcement.clone());
                let allocations = metrics.allocations(&context.translator.profiles()[kind.0]);
                let (context, cdi) = (context.clone(), cdi.clone());
                Plugin { context, kind, offered, enforcement, cdi, allocations }.start();
            }
            condition.set(true);
            lease_condition.set(true);
            tokio::select! {
                Ok(()) = listed.changed() => {}
                Ok(()) = detected.changed() => {}
                else => std::future::pending().await,
            }
            offered.send_replace(cards_to_offer(&listed.borrow(), &detected.borrow()));
        }
    });
    Ok(usage)
}
