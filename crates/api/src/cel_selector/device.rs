//! A device as the variable `device`.

use std::collections::HashMap;

use cel::ExecutionError;
use cel::common::traits::{Container, Indexer, Iterable, Sizer};
use cel::common::types::{CelBool, CelInt, CelMap, CelMapKey, CelString, MAP_TYPE, Type};
use cel::common::value::{CowVal, Val};
use stowage_core::model::{Attribute, Device};

use super::functions::{Quantity, Version};

type Value = Box<dyn Val>;
type Entries = HashMap<CelMapKey<'static>, Value>;

pub(super) fn variable(device: &Device) -> Value {
    let driver = &*device.pool.driver;
    let attributes =
        device.attributes.iter().filter_map(|(name, own)| Some((&**name, attribute(own)?)));
    let capacities =
        device.capacities.iter().map(|own| (&*own.name, Box::new(Quantity(own.total)) as Value));
    let fields: [(&str, Value); 4] = [
        ("driver", Box::new(CelString::from(driver.to_owned()))),
        ("allowMultipleAllocations", Box::new(CelBool::from(device.is_shareable))),
        ("attributes", Box::new(Domains::of(driver, attributes))),
        ("capacity", Box::new(Domains::of(driver, capacities))),
    ];
    Box::new(CelMap::from(Entries::from_iter(fields.map(|(name, value)| (name.into(), value)))))
}

/// `None` for a value that cannot be followed. An expression that reads it then fails.
fn attribute(attribute: &Attribute) -> Option<Value> {
    Some(match attribute {
        Attribute::Int(number) => Box::new(CelInt::from(*number)),
        Attribute::Bool(truth) => Box::new(CelBool::from(*truth)),
        Attribute::Text(text) => Box::new(CelString::from(text.to_string())),
        Attribute::Version(text) => Box::new(Version(text.parse().ok()?)),
        Attribute::List => return None,
    })
}

/// A map of maps in which, as in Kubernetes, a domain that the device lacks reads as an empty one.
#[derive(Clone, Debug)]
struct Domains(CelMap<'static>);

impl Domains {
    fn of<'a>(driver: &'a str, values: impl Iterator<Item = (&'a str, Value)>) -> Self {
        let mut domains: HashMap<&str, Entries> = HashMap::new();
        for (name, value) in values {
            let (domain, name) = name.split_once('/').unwrap_or((driver, name));
            domains.entry(domain).or_default().insert(name.to_owned().into(), value);
        }
        let entry = |(domain, own): (&str, Entries)| {
            (domain.to_owned().into(), Box::new(CelMap::from(own)) as Value)
        };
        Self(CelMap::from(Entries::from_iter(domains.into_iter().map(entry))))
    }
}

impl Val for Domains {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &MAP_TYPE
    }

    fn as_container(&self) -> Option<&dyn Container> {
        self.0.as_container()
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)>
    where
        Self: 'v,
    {
        self.0.as_iterable()
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        self.0.as_sizer()
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }
}

impl Indexer for Domains {
    fn get<'b, 'v>(&'b self, domain: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        match Indexer::get(&self.0, domain) {
            Err(ExecutionError::NoSuchKey(_)) => Ok(CowVal::owned(CelMap::default())),
            found => found,
        }
    }

    fn steal<'v>(self: Box<Self>, domain: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        self.get(domain).map(CowVal::into_owned)
    }
}
