//! Slim views of the Kubernetes objects that scheduling reads.
//!
//! Fields carry Kubernetes' own names and meanings, so they are not documented again. Everything
//! else in an object is skipped on reading: patch objects, never replace them.

#![allow(missing_docs)]

/// Declares structs that read from camel-case JSON in which any field may be missing or null.
macro_rules! slim {
    ($($(#[$meta:meta])* struct $name:ident {
        $($(#[$field_meta:meta])* $field:ident: $type:ty),* $(,)?
    })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {
            $($(#[$field_meta])*
            #[serde(deserialize_with = "crate::objects::null_as_default")]
            pub $field: $type),*
        }
    )*};
}

mod batch;
mod dra;
mod kind;
mod meta;
mod network;
mod node;
mod object;
mod owner;
mod pod;
mod pod_group;
mod reservation;
mod storage;
mod text;
mod topology;
mod workload;

use serde::{Deserialize, Deserializer};

pub use batch::*;
pub use dra::*;
pub use kind::{GroupApi, NetworkApi, ObjectKind, OwnerKind, QueueApi, QuotaApi, TaintRuleApi};
pub use meta::*;
pub use network::*;
pub use node::*;
pub use object::{Object, Unreadable};
pub use owner::*;
pub use pod::*;
pub use pod_group::*;
pub use reservation::*;
pub use storage::*;
pub use text::{Text, TextMap};
pub use topology::*;
pub use workload::*;

pub(crate) fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
