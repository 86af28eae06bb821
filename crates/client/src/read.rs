//! Parses responses. Of an object that is malformed, it still reads enough to identify it.

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use stowage_api::objects::{Meta, Object, ObjectKind, Pod, PodSpec, PodStatus, Text, Unreadable};

use crate::error::Status;
use crate::{RequestError, protobuf};

/// A `resourceVersion`. Among objects of one kind, a later write has a higher one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ResourceVersion(pub u64);

impl ResourceVersion {
    /// The version of an object; zero if it has none.
    pub fn of(meta: &Meta) -> Self {
        Self(meta.resource_version.parse().unwrap_or_default())
    }
}

/// Only the metadata, which can be read even if the rest of the object cannot.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    metadata: Meta,
}

/// The few fields of a malformed pod that say whose it is and where it runs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct PodHeader {
    spec: PodHeaderSpec,
    status: PodHeaderStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodHeaderSpec {
    node_name: Text,
    scheduler_name: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodHeaderStatus {
    phase: Text,
}

/// Reads a whole response.
pub fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, RequestError> {
    serde_json::from_slice(json).map_err(RequestError::local)
}

/// The metadata of an object of any kind.
pub fn metadata(json: &[u8]) -> Result<Meta, RequestError> {
    Ok(parse::<Header>(json)?.metadata)
}

/// For a malformed object of any kind: a pod that is empty but for the object's metadata and,
/// if it has them, its node, scheduler and phase.
pub fn stub(json: &[u8]) -> Result<Pod, RequestError> {
    Ok(parse::<PodHeader>(json).unwrap_or_default().with(metadata(json)?))
}

impl PodHeader {
    fn with(self, metadata: Meta) -> Pod {
        let PodHeaderSpec { node_name, scheduler_name } = self.spec;
        Pod {
            metadata,
            spec: PodSpec { node_name, scheduler_name, ..PodSpec::default() },
            status: PodStatus { phase: self.status.phase, ..PodStatus::default() },
        }
    }
}

pub(crate) fn is_protobuf(headers: &HeaderMap) -> bool {
    let media_type = headers.get(CONTENT_TYPE);
    media_type.is_some_and(|it| it.as_bytes().starts_with(protobuf::MEDIA_TYPE.as_bytes()))
}

/// One object of a list or a watch.
#[derive(Clone, Copy)]
pub(crate) enum Encoded<'a> {
    Json(&'a str),
    /// Only pods are asked for in this form.
    Protobuf(&'a [u8]),
}

impl Encoded<'_> {
    pub fn object(self, kind: ObjectKind) -> Result<Object, Unreadable> {
        match self {
            Self::Json(json) => Object::from_json(kind, json),
            Self::Protobuf(_) => self.whole().map(Object::Pod),
        }
    }

    pub fn whole<T: DeserializeOwned>(self) -> Result<T, Unreadable> {
        self.decode(protobuf::POD).map_err(|error| Unreadable(error.message))
    }

    pub fn metadata(self) -> Result<Meta, RequestError> {
        Ok(self.decode::<Header>(protobuf::POD)?.metadata)
    }

    pub fn stub(self) -> Result<Pod, RequestError> {
        Ok(self.decode::<PodHeader>(protobuf::POD).unwrap_or_default().with(self.metadata()?))
    }

    pub fn status(self) -> Result<Status, RequestError> {
        self.decode(protobuf::STATUS)
    }

    fn decode<T: DeserializeOwned>(
        self,
        fields: &'static [protobuf::Field],
    ) -> Result<T, RequestError> {
        match self {
            Self::Json(json) => parse(json.as_bytes()),
            Self::Protobuf(message) => {
                protobuf::decode(message, fields).map_err(RequestError::local)
            }
        }
    }
}
