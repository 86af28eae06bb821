//! Reads pods in Kubernetes' protobuf encoding, which costs the API server far less than JSON.
//!
//! A table of field numbers turns a message into what serde would have seen in its JSON, so one set
//! of types serves both encodings.

mod de;
mod schema;
mod wire;

use serde::de::DeserializeOwned;
use serde::de::value::Error;

use self::de::Value;
use self::schema::Type;
pub(crate) use self::schema::{Field, LIST_META, POD, STATUS};
pub(crate) use self::wire::{MAX_VARINT_LENGTH, malformed, varint};
use self::wire::{Payload, bytes_at};

pub(crate) const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";
/// The start of the envelope around a top-level object. The object's type and its message follow.
pub(crate) const MAGIC: &[u8] = b"k8s\0";
/// The number of the envelope's field that holds the message.
pub(crate) const ENVELOPE_PAYLOAD: u64 = 2;

pub(crate) fn decode<T: DeserializeOwned>(
    message: &[u8],
    fields: &'static [Field],
) -> Result<T, Error> {
    T::deserialize(Value(&Type::Part(fields), Payload::Bytes(message)))
}

/// Takes a top-level object's message out of its envelope.
pub(crate) fn unwrap(object: &[u8]) -> Result<&[u8], Error> {
    bytes_at(object.strip_prefix(MAGIC).ok_or_else(malformed)?, ENVELOPE_PAYLOAD)
}

/// The type of a watch event, and the message of its object.
pub(crate) fn event(frame: &[u8]) -> Result<(&[u8], &[u8]), Error> {
    Ok((bytes_at(frame, 1)?, unwrap(bytes_at(bytes_at(frame, 2)?, 1)?)?))
}

#[cfg(test)]
mod tests {
    use stowage_api::objects::Pod;

    use super::*;

    fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
        [&[number << 3 | 2, bytes.len() as u8], bytes].concat()
    }

    fn sample() -> Vec<u8> {
        let label = |key: &[u8]| field(11, &[field(1, key), field(2, b"v")].concat());
        let created = field(8, &[0x08, 60]);
        let meta = [field(1, b"p"), created, field(9, b""), label(b"a"), label(b"b")].concat();
        // Field 25 with -1, and one of 64 bits that no release has yet.
        let priority = [&[0xc8, 0x01][..], &[0xff; 9], &[0x01]].concat();
        let unknown = [&[0xf9, 0x7f][..], &[7; 8]].concat();
        [field(1, &meta), field(2, &[priority, unknown].concat())].concat()
    }

    #[test]
    fn times_maps_and_negative_numbers_are_read_and_unknown_fields_are_not() {
        let pod: Pod = decode(&sample(), POD).unwrap();
        let same = r#"{
            "metadata": {"name": "p", "creationTimestamp": "1970-01-01T00:01:00Z", "labels": {"a": "v", "b": "v"}},
            "spec": {"priority": -1}
        }"#;
        assert_eq!(pod, serde_json::from_str(same).unwrap());
    }

    #[test]
    fn damage_to_any_byte_is_no_panic_and_a_cut_within_a_field_is_an_error() {
        let sample = sample();
        for (at, byte) in (0..sample.len()).flat_map(|at| [0, 2, 0x7f, 0xff].map(|it| (at, it))) {
            let mut damaged = sample.clone();
            damaged[at] = byte;
            drop(decode::<Pod>(&damaged, POD));
        }
        let whole = (1..sample.len()).filter(|end| decode::<Pod>(&sample[..*end], POD).is_ok());
        assert_eq!(whole.collect::<Vec<_>>(), [2 + usize::from(sample[1])]);
    }
}
