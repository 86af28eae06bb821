//! Validates a profile after it has been parsed.

use super::{ListFormat, Measure, Profile, Several};
use crate::protocol::register;

/// A slice's marks can encode this many sharing policies, with some to spare.
const MOST_POLICIES: usize = 32;

/// Validates one profile. An error starts with the path of the key.
pub(super) fn check(profile: &Profile) -> Result<(), String> {
    let Profile { word, resources, units, sizes, inventory, rules, admission, .. } = profile;
    let capacity = inventory.capacity.as_ref();
    let needs_ids = capacity.is_some() || inventory.format == ListFormat::PartitionTable;
    let is_field = |text: &str| !text.is_empty() && !text.contains([',', ':', ';']);
    let faults = [
        (profile.name.is_empty(), "name: must not be empty"),
        (!is_field(word), "word: must be given, without a comma, colon or semicolon"),
        (units.memory == 0, "units.memory: must be at least 1"),
        (units.whole_cores == 0, "units.wholeCores: must be at least 1"),
        (units.core_lots == Some(0), "units.coreLots: must be at least 1"),
        (units.totals.contains(&Measure::Count), "units.totals: can name only memory and cores"),
        (
            sizes.as_ref().is_some_and(|own| own.whole == 0),
            "sizes.whole: give an entire card's MiB",
        ),
        (
            sizes.is_none()
                && matches!(admission.several_cards, Several::Entire | Several::RefuseParts),
            "admission.severalCards: needs sizes.whole, to know what an entire card is",
        ),
        (
            inventory.annotation.is_some() == capacity.is_some(),
            "inventory: give one of annotation and capacity",
        ),
        (
            needs_ids && !inventory.id_stem.as_deref().is_some_and(is_field),
            "inventory.idStem: must be given, without a comma, colon or semicolon",
        ),
        (
            capacity.is_some_and(|own| own.by == Measure::Memory),
            "inventory.capacity.by: must be count or cores",
        ),
        (
            capacity.is_some_and(|own| own.by == Measure::Cores) && resources.cores.is_none(),
            "inventory.capacity.by: cores needs resources.cores",
        ),
        (
            rules.partitions.is_none()
                && (units.count_in_slots || inventory.format == ListFormat::PartitionTable),
            "rules: add partitions, which units.countInSlots and a partitionTable need",
        ),
        (
            rules.partitions.as_ref().is_some_and(|own| own.mode.is_some())
                && profile.record.placements.is_none(),
            "record.placements: must be given, or a restart would forget where partitions lie",
        ),
        (
            [rules.partitions.is_some(), rules.core_mask.is_some(), rules.tenant_classes.is_some()]
                .into_iter()
                .filter(|named| *named)
                .count()
                > 1,
            "rules: name at most one of partitions, core-mask and tenant-classes",
        ),
        (
            rules.modules.as_ref().is_some_and(|own| own.size == 0),
            "rules.modules.size: must be at least 1",
        ),
        (
            rules.tenant_classes.as_ref().is_some_and(|own| own.policies.len() > MOST_POLICIES),
            "rules.tenant-classes.policies: the limit is 32",
        ),
    ];
    if let Some((_, fault)) = faults.into_iter().find(|(found, _)| *found) {
        return Err(fault.to_owned());
    }
    if let Some(field) =
        inventory.fields.keys().find(|key| !register::FIELDS.contains(&key.as_str()))
    {
        let known = register::FIELDS.join(", ");
        return Err(format!("inventory.fields.{field}: is not one of {known}"));
    }
    let own = exclusive_names(profile);
    for (position, (path, name)) in own.iter().enumerate() {
        if path.starts_with("resources") && !name.contains('/') {
            return Err(format!("{path}: {name:?} needs a domain, as in example.com/{name}"));
        }
        if let Some((other, _)) = own[..position].iter().find(|(_, earlier)| earlier == name) {
            return Err(format!("{path}: {name} is also {other}: rename one of them"));
        }
    }
    let record = &profile.record;
    let written = (record.served_flags.iter().map(|key| ("record.servedFlags", key)))
        .chain(record.extra.keys().map(|key| ("record.extra", key)))
        .chain(profile.handshake.iter().map(|key| ("handshake", key)))
        .chain(profile.lock.iter().map(|lock| ("lock.key", &lock.key)));
    let mut keys = own.into_iter().chain(written.map(|(path, key)| (path, key.as_str())));
    match keys.find(|(_, key)| !is_qualified_name(key)) {
        Some((path, key)) => Err(format!(
            "{path}: Kubernetes would refuse {key:?}: use a lower-case domain, a slash and up to 63 letters, digits, dots, dashes or underscores"
        )),
        None => Ok(()),
    }
}

/// The names that no two profiles may share, each with the path of its key.
pub(super) fn exclusive_names(profile: &Profile) -> Vec<(&'static str, &str)> {
    let Profile { resources, record, inventory, .. } = profile;
    let optional = [
        ("resources.memory", &resources.memory),
        ("resources.memoryPercent", &resources.memory_percent),
        ("resources.cores", &resources.cores),
        ("resources.priority", &resources.priority),
        ("inventory.annotation", &inventory.annotation),
        ("record.toAllocate", &record.to_allocate),
        ("record.placements", &record.placements),
    ];
    let mut exclusive_names =
        vec![("resources.count", &*resources.count), ("record.allocated", &*record.allocated)];
    exclusive_names
        .extend(optional.into_iter().filter_map(|(path, name)| Some((path, name.as_deref()?))));
    if resources.volcano_and_kai {
        exclusive_names.push(("resources.volcanoAndKai", crate::peers::VOLCANO_COUNT));
    }
    if resources.koordinator {
        exclusive_names.extend(
            crate::protocol::koordinator::RESOURCES.map(|name| ("resources.koordinator", name)),
        );
    }
    exclusive_names
}

/// Whether it has the form of an annotation's key or a resource's name.
fn is_qualified_name(key: &str) -> bool {
    let is_made_of = |text: &str, longest: usize, allowed: fn(char) -> bool| {
        let is_end = |letter: char| letter.is_ascii_alphanumeric();
        text.len() <= longest
            && text.starts_with(is_end)
            && text.ends_with(is_end)
            && text.chars().all(allowed)
    };
    let (domain, name) =
        key.split_once('/').map_or((None, key), |(domain, name)| (Some(domain), name));
    let in_domain = |own| matches!(own, 'a'..='z' | '0'..='9' | '.' | '-');
    is_made_of(name, 63, |own| own.is_ascii_alphanumeric() || "._-".contains(own))
        && domain.is_none_or(|domain| is_made_of(domain, 253, in_domain))
}
