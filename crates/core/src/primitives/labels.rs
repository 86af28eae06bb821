//! Labels, and the selectors that pick objects by them.

use std::sync::Arc;

use super::Name;

/// A small immutable map from text to text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Arc<[(Name, Name)]>);

impl Labels {
    /// The value under `key`.
    pub fn get(&self, key: &str) -> Option<&Name> {
        let found = self.0.binary_search_by(|(known, _)| (**known).cmp(key)).ok()?;
        Some(&self.0[found].1)
    }

    /// All pairs, ordered by key.
    pub fn iter(&self) -> impl Iterator<Item = &(Name, Name)> {
        self.0.iter()
    }
}

impl<K: Into<Name>, V: Into<Name>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut pairs: Vec<(Name, Name)> =
            pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        pairs.dedup_by(|a, b| a.0 == b.0);
        Self(pairs.into())
    }
}

/// What a label's value must be.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    /// Present and one of these.
    In(Vec<Name>),
    /// Absent, or none of these.
    NotIn(Vec<Name>),
    /// Present.
    Exists,
    /// Not present.
    Absent,
    /// An integer above this.
    Above(i64),
    /// An integer below this.
    Below(i64),
}

impl Test {
    pub(crate) fn passes(&self, value: Option<&Name>) -> bool {
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match self {
            Self::In(values) => value.is_some_and(|value| values.contains(value)),
            Self::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Self::Exists => value.is_some(),
            Self::Absent => value.is_none(),
            Self::Above(floor) => number().is_some_and(|number| number > *floor),
            Self::Below(ceiling) => number().is_some_and(|number| number < *ceiling),
        }
    }
}

/// A test on one label.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    /// The label.
    pub key: Name,
    /// What its value must be.
    pub test: Test,
}

/// Requirements that must all hold. With none, it matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(pub Vec<Requirement>);

impl Selector {
    /// The selector that matches nothing.
    pub fn nothing() -> Self {
        Self(vec![Requirement { key: Name::default(), test: Test::In(Vec::new()) }])
    }

    /// The selector that wants every one of `labels`.
    pub fn all_of(labels: &Labels) -> Self {
        let equals = |(key, value): &(Name, Name)| Requirement {
            key: key.clone(),
            test: Test::In(vec![value.clone()]),
        };
        Self(labels.iter().map(equals).collect())
    }

    /// Whether `labels` meet every requirement.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.test.passes(labels.get(&requirement.key)))
    }

    /// A label and its values, one of which every match carries: the way into an index.
    pub(crate) fn anchor(&self) -> Option<(&Name, &[Name])> {
        self.0.iter().find_map(|requirement| match &requirement.test {
            Test::In(values) => Some((&requirement.key, values.as_slice())),
            _ => None,
        })
    }
}
