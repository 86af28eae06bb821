//! The names of all fields of the kinds that the simulator reads.
//!
//! Both JSON files map a type to its fields, and a field to the type of its value or of its list's
//! items. A null stands for a value without fields of its own, such as text or a map of labels.
//!
//! - `kubernetes.json` is generated from a real API server's OpenAPI document, by the live test
//!   `schema`. Reading k8s-openapi's types instead would parse every object twice.
//! - `additions.json` is kept by hand: custom resources, and newer fields that Stowage reads.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use foldhash::HashMap;

type Table = BTreeMap<&'static str, BTreeMap<&'static str, Option<&'static str>>>;

struct Definition {
    name: &'static str,
    fields: HashMap<&'static str, Option<Type>>,
}

/// In order of name.
static DEFINITIONS: LazyLock<Vec<Definition>> = LazyLock::new(|| {
    let parse =
        |json| serde_json::from_str::<Table>(json).expect("a test reads the built-in table");
    let mut table = parse(include_str!("kubernetes.json"));
    for (name, fields) in parse(include_str!("additions.json")) {
        table.entry(name).or_default().extend(fields);
    }
    let names: Vec<&str> = table.keys().copied().collect();
    let resolve = |name| Type(names.binary_search(&name).expect("every type is defined"));
    let define = |(name, fields): (_, BTreeMap<_, Option<_>>)| Definition {
        name,
        fields: fields.into_iter().map(|(field, of)| (field, of.map(resolve))).collect(),
    };
    table.into_iter().map(define).collect()
});

/// A type that has named fields, such as `PodSpec`.
#[derive(Clone, Copy)]
pub(super) struct Type(usize);

impl Type {
    /// A kind's type has the name of the kind.
    pub fn named(name: &str) -> Option<Self> {
        DEFINITIONS.binary_search_by_key(&name, |definition| definition.name).ok().map(Self)
    }

    pub fn name(self) -> &'static str {
        DEFINITIONS[self.0].name
    }

    /// Each field, with its own type if that has fields. They come in no particular order.
    pub fn fields(self) -> &'static HashMap<&'static str, Option<Self>> {
        &DEFINITIONS[self.0].fields
    }
}

#[cfg(test)]
mod tests {
    use super::Type;
    use crate::manifest::item::Kind;

    #[test]
    fn every_kind_that_is_read_has_a_type() {
        for name in Kind::all().map(Kind::type_name) {
            let metadata = Type::named(name).and_then(|kind| kind.fields()["metadata"]);
            assert_eq!(metadata.map(Type::name), Some("ObjectMeta"), "{name}");
        }
    }
}
