//! A page's URL. It holds the whole view, so that a link shows others what the reader sees.

use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Default)]
pub(super) struct Address {
    path: String,
    query: BTreeMap<String, String>,
}

impl Address {
    pub fn of(path: &str) -> Self {
        Self { path: path.to_owned(), query: BTreeMap::new() }
    }

    /// The error says which parameter is wrong.
    pub fn parse(path: &str, query: &str) -> Result<Self, String> {
        let pairs = form_urlencoded::parse(query.as_bytes())
            .into_owned()
            .filter(|(_, value)| !value.is_empty());
        let address = Self { query: pairs.collect(), ..Self::of(path) };
        for key in ["page", "days"] {
            if let Some(text) = address.get(key).filter(|text| text.parse::<usize>().is_err()) {
                return Err(format!(
                    "In the address, {key} must be a whole number, and is “{text}”."
                ));
            }
        }
        Ok(address)
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.query.get(key).map(String::as_str)
    }

    pub fn number(&self, key: &str) -> Option<usize> {
        self.get(key)?.parse().ok()
    }

    pub fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        self.query.iter().map(|(key, value)| (&**key, &**value))
    }

    /// The same with one parameter set or removed. Any other view starts at its first page.
    pub fn with<'a>(&self, key: &str, value: impl Into<Option<&'a str>>) -> Self {
        let mut changed = self.clone();
        changed.query.retain(|own, _| own != "page" && own != key);
        changed.query.extend(value.into().map(|value| (key.to_owned(), value.to_owned())));
        changed
    }

    /// Sets a parameter, or removes it if it has that value.
    pub fn toggling(&self, key: &str, value: &str) -> Self {
        self.with(key, (self.get(key) != Some(value)).then_some(value))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.query).finish();
        write!(to, "{}{}{query}", self.path, if query.is_empty() { "" } else { "?" })
    }
}
