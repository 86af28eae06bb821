//! Finds the fields of an object that its kind does not have.
//!
//! Such a field is either a mistake or newer than our schema. An object that a person wrote is
//! refused, as kubectl would refuse it, if the field is a known one that is misspelt or misplaced.
//! Every other unknown field is ignored with a warning, so a dump of any cluster can be read.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::{Map, Value};
use stowage_api::objects::Unreadable;
use stowage_api::spelling;
use stowage_api::wording::counted;

use super::item::is_from_cluster;
use super::schema::Type;

/// How many different fields get a warning of their own.
const MOST_WARNINGS: usize = 50;
/// How many characters of a key are shown.
const LONGEST_KEY: usize = 80;
/// How many levels too high a field may be, and still be recognised as misplaced.
const SEARCH_DEPTH: usize = 2;

/// Refuses an object with a mistaken field, and adds its other unknown fields to `ignored`.
pub(super) fn check(
    kind: &'static str,
    object: &Map<String, Value>,
    ignored: &mut IgnoredFields,
) -> Result<(), Unreadable> {
    let Some(root) = Type::named(kind) else { return Ok(()) };
    let mut unknown = Vec::new();
    find(root, object, &mut Vec::new(), &mut unknown);
    if !is_from_cluster(object)
        && let Some(mistake) = unknown.iter().find(|field| field.is_mistake())
    {
        return Err(Unreadable(mistake.describe()));
    }
    for field in unknown {
        ignored.add(kind, object, field);
    }
    Ok(())
}

/// The parser's limit on nesting bounds the recursion.
fn find(of: Type, map: &Map<String, Value>, path: &mut Vec<Step>, found: &mut Vec<UnknownField>) {
    for (key, value) in map {
        let Some((&field, field_type)) = of.fields().get_key_value(key.as_str()) else {
            let key = key.chars().take(LONGEST_KEY).collect();
            found.push(UnknownField { path: path.clone(), parent: of, key });
            continue;
        };
        let Some(field_type) = *field_type else { continue };
        let mut descend = |index, value: &Value| {
            if let Value::Object(map) = value {
                path.push(Step { parent: of, field, index });
                find(field_type, map, path, found);
                path.pop();
            }
        };
        match value {
            Value::Array(items) => (0..).zip(items).for_each(|(at, item)| descend(Some(at), item)),
            value => descend(None, value),
        }
    }
}

/// One part of a path such as `spec.containers[0]`.
#[derive(Clone, Copy)]
struct Step {
    parent: Type,
    field: &'static str,
    index: Option<usize>,
}

struct UnknownField {
    /// The way to the map that holds it.
    path: Vec<Step>,
    /// The type of that map.
    parent: Type,
    key: String,
}

impl UnknownField {
    /// A key with a slash is a label or a resource, and will never be the name of a field.
    fn is_mistake(&self) -> bool {
        self.key.contains('/') || self.intended_path().is_some()
    }

    fn describe(&self) -> String {
        let path = join(&self.path, &self.key);
        match self.intended_path() {
            Some(intended) => format!("unknown field `{path}`: did you mean `{intended}`?"),
            None => format!("unknown field `{path}`"),
        }
    }

    /// The known field that was probably meant. The exact name nearby beats a similar name.
    fn intended_path(&self) -> Option<String> {
        let Self { path, parent, key } = self;
        // A whole pod is often pasted in as a template, and its header does no harm there.
        if key == "apiVersion" || key == "kind" {
            return None;
        }
        let similar = || Some(join(path, spelling::likely(key, parent.fields().keys().copied())?));
        // Each Kubernetes release adds fields to `status` whose names are in use at other levels.
        if path.first().is_some_and(|step| step.field == "status") {
            return similar();
        }
        let below = |depth| Some(join(path, &path_to(*parent, key, depth)?));
        let above = || {
            let level = path.iter().rposition(|step| step.parent.fields().contains_key(&**key))?;
            Some(join(&path[..level], key))
        };
        // Deeper down, common names such as `protocol` would match by chance.
        let in_other_section = || {
            let (last, outer) = path.split_last()?;
            let is_section = matches!(last.field, "metadata" | "spec");
            is_section.then(|| Some(join(outer, &path_to(last.parent, key, 1)?)))?
        };
        let resource = || {
            let is_quantity = parent.name().ends_with("ResourceRequirements");
            is_quantity.then(|| join(path, &format!("limits.{key}")))
        };
        above()
            .or_else(|| below(1))
            .or_else(similar)
            .or_else(|| below(SEARCH_DEPTH))
            .or_else(in_other_section)
            .or_else(resource)
    }
}

/// The path from a type to a field called `key`, through exactly `depth` other fields.
fn path_to(from: Type, key: &str, depth: usize) -> Option<String> {
    if depth == 0 {
        return from.fields().contains_key(key).then(|| key.to_owned());
    }
    // People write a spec, and the cluster writes a status.
    let paths = from.fields().iter().filter_map(|(field, field_type)| {
        Some((*field == "status", format!("{field}.{}", path_to((*field_type)?, key, depth - 1)?)))
    });
    paths.min().map(|(_, path)| path)
}

fn join(path: &[Step], last: &str) -> String {
    let mut text = String::new();
    for Step { field, index, .. } in path {
        text.push_str(field);
        if let Some(index) = index {
            let _ = write!(text, "[{index}]");
        }
        text.push('.');
    }
    text + last
}

/// The unknown fields that were ignored. A dump has the same ones in thousands of objects, so they
/// are counted by kind and by path without indices.
#[derive(Default)]
pub(super) struct IgnoredFields {
    fields: BTreeMap<FieldId, Occurrences>,
    /// How often fields occurred that did not fit within [`MOST_WARNINGS`].
    unlisted: u64,
}

/// A kind, the fields that lead to a key, and the key.
type FieldId = (&'static str, Vec<&'static str>, String);

struct Occurrences {
    first: UnknownField,
    /// The name of the object in which it first occurred.
    object: String,
    count: u64,
}

impl IgnoredFields {
    fn add(&mut self, kind: &'static str, object: &Map<String, Value>, field: UnknownField) {
        let part = |key: &str| match object.get("metadata")?.get(key)? {
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        };
        let object = Vec::from_iter(["namespace", "name"].into_iter().filter_map(part)).join("/");
        let id = (kind, field.path.iter().map(|step| step.field).collect(), field.key.clone());
        self.count(id, Occurrences { first: field, object, count: 1 });
    }

    pub fn merge(&mut self, later: Self) {
        self.unlisted += later.unlisted;
        later.fields.into_iter().for_each(|(id, occurrences)| self.count(id, occurrences));
    }

    fn count(&mut self, id: FieldId, more: Occurrences) {
        if let Some(earlier) = self.fields.get_mut(&id) {
            earlier.count += more.count;
        } else if self.fields.len() < MOST_WARNINGS {
            self.fields.insert(id, more);
        } else {
            self.unlisted += more.count;
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let listed =
            self.fields.iter().map(|((kind, ..), Occurrences { first, object, count })| {
                let others = match count - 1 {
                    0 => String::new(),
                    others => format!(" and {}", counted(others, "other place")),
                };
                format!("{kind} {object}{others}: ignored the {}", first.describe())
            });
        let unlisted = (self.unlisted > 0).then(|| {
            format!("ignored unknown fields in {}", counted(self.unlisted, "other place"))
        });
        listed.chain(unlisted)
    }
}
