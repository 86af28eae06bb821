//! Why a pod's ResourceClaims cannot be met, and what they ask for.

use stowage_core::model::{Amount, ClaimDemand};
use stowage_core::reason::{ClaimBlocker, ClaimRejection, Shortfall};

use super::nodes::Nodes;
use super::{Figure, amount, counted};

const LONGEST_SELECTOR: usize = 160;

pub(super) fn blocker(claim: &str, why: &ClaimBlocker) -> String {
    let why = match why {
        ClaimBlocker::NotGenerated => {
            "has not been made from its template yet: check that the ResourceClaimTemplate exists"
                .to_owned()
        }
        ClaimBlocker::Missing => "does not exist".to_owned(),
        ClaimBlocker::NotOwned => "belongs to something other than this pod".to_owned(),
        ClaimBlocker::Terminating => "is being deleted".to_owned(),
        ClaimBlocker::Full => "has 256 pods, which is the most that Kubernetes allows".to_owned(),
        ClaimBlocker::AwaitsVictims => {
            "gets its devices when the pods that were evicted for it have gone".to_owned()
        }
        ClaimBlocker::TooManyRequests(most) => {
            format!("takes the pod past the limit of {most} requests and alternatives")
        }
        ClaimBlocker::Invalid(cause) => format!("cannot be allocated: {cause}"),
        ClaimBlocker::NoSuchClass(class) => {
            format!("names the DeviceClass {class}, which does not exist")
        }
        ClaimBlocker::InvalidClass(class, cause) => {
            format!("names the DeviceClass {class}, which cannot be used: {cause}")
        }
    };
    format!("its ResourceClaim {claim} {why}")
}

pub(super) fn describe(
    ClaimRejection { claim, request, why }: &ClaimRejection,
    nodes: Nodes,
) -> String {
    let why = match why {
        Shortfall::AllocatedElsewhere => {
            "it is allocated already, with devices on other nodes".to_owned()
        }
        Shortfall::NoDevice(class) => format!("there is no device of class {class}"),
        Shortfall::Selector(text) => format!("no device passes the selector {}", selector(text)),
        Shortfall::TooLarge(name, wanted) => {
            format!("no device can give {} {name}", capacity(name, *wanted))
        }
        Shortfall::SelectorFailed { selector: text, cause } => {
            format!("the selector {} fails: {cause}", selector(text))
        }
        Shortfall::BrokenPool(pool, cause) => format!("pool {pool} cannot be used: {cause}"),
        Shortfall::Unsupported(field) => {
            format!("the devices have {field}, which Stowage does not support")
        }
        Shortfall::Taint(key) => format!("the devices have an untolerated taint ({key})"),
        Shortfall::DevicePlugin => "the same cards are in use through a device plugin".to_owned(),
        Shortfall::TooManyDevices => "a claim may have at most 32 devices".to_owned(),
        Shortfall::TooFew { wanted, free, matching } => {
            format!(
                "needs {}; at most {free} of the {matching} that match {} free",
                counted(*wanted as Amount, "device"),
                if *free == 1 { "is" } else { "are" }
            )
        }
        Shortfall::Counter(name) => {
            format!("the partitions that match overlap others in use, and lack the counter {name}")
        }
        Shortfall::Capacity { name, wanted, free } => {
            format!(
                "needs {} {name}; the most free on one device is {}",
                capacity(name, *wanted),
                capacity(name, *free)
            )
        }
        Shortfall::OtherRequests => "the pod's other requests need the same devices".to_owned(),
        Shortfall::Constraint { attribute, is_distinct: false } => {
            format!("too few free devices have the same {attribute} (matchAttribute)")
        }
        Shortfall::Constraint { attribute, is_distinct: true } => {
            format!("too few free devices differ in {attribute} (distinctAttribute)")
        }
        Shortfall::PromisedToAnother => "its devices are reserved for another pod".to_owned(),
        Shortfall::SearchTooLong => {
            "the search for devices that meet all requests and constraints was given up".to_owned()
        }
    };
    let request = if request.is_empty() { String::new() } else { format!(", request {request}") };
    nodes.note(format_args!("claim {claim}{request}: {why}"))
}

pub(super) fn gist(ClaimRejection { claim, request, why }: &ClaimRejection) -> String {
    format!("claim {claim} {request} {:?}", std::mem::discriminant(why))
}

/// "2 devices of gpu.nvidia.com (10Gi memory)", for each request.
pub(super) fn needs(claim: &ClaimDemand) -> impl Iterator<Item = String> {
    claim.spec.requests.iter().filter(|own| own.instead_of.is_none()).map(|request| {
        let alternatives = request.alternatives.iter().map(|own| {
            let devices = own
                .count
                .map_or_else(|| "all devices".to_owned(), |count| counted(count, "device"));
            let shares = Vec::from_iter(
                own.capacities
                    .iter()
                    .map(|(name, wanted)| format!("{} {name}", capacity(name, *wanted))),
            );
            let shares =
                if shares.is_empty() { String::new() } else { format!(" ({})", shares.join(", ")) };
            format!("{devices} of {}{shares}", own.class)
        });
        Vec::from_iter(alternatives).join(" or ")
    })
}

/// An amount of a device's capacity, which is given in thousandths.
pub fn capacity(name: &str, thousandths: Amount) -> String {
    match (thousandths % 1000, name.to_ascii_lowercase().ends_with("memory")) {
        (0, true) => amount("memory", thousandths / 1000),
        (0, false) => Figure(thousandths / 1000).to_string(),
        _ => format!("{thousandths}m"),
    }
}

fn selector(text: &str) -> String {
    let line = Vec::from_iter(text.split_whitespace()).join(" ");
    let end = line.floor_char_boundary(LONGEST_SELECTOR);
    format!("`{}{}`", &line[..end], if end < line.len() { "..." } else { "" })
}
