//! Splits a message into its numbered fields, without copying.

use serde::de::Error as _;
use serde::de::value::Error;

pub(crate) const MAX_VARINT_LENGTH: usize = 10;

#[derive(Clone, Copy)]
pub(super) enum Payload<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

pub(crate) fn malformed() -> Error {
    Error::custom("malformed protobuf")
}

/// Takes a number off the front.
pub(crate) fn varint(bytes: &mut &[u8]) -> Result<u64, Error> {
    prost::encoding::decode_varint(bytes).map_err(|_| malformed())
}

/// Takes a field off the front of a message that is not empty.
pub(super) fn field<'a>(message: &mut &'a [u8]) -> Result<(u64, Payload<'a>), Error> {
    let key = varint(message)?;
    let length = match key & 7 {
        0 => return Ok((key >> 3, Payload::Number(varint(message)?))),
        1 => 8,
        2 => usize::try_from(varint(message)?).map_err(|_| malformed())?,
        5 => 4,
        _ => return Err(malformed()),
    };
    Ok((key >> 3, Payload::Bytes(message.split_off(..length).ok_or_else(malformed)?)))
}

pub(super) fn find(mut message: &[u8], number: u64) -> Result<Option<Payload<'_>>, Error> {
    while !message.is_empty() {
        if let (found, payload) = field(&mut message)?
            && found == number
        {
            return Ok(Some(payload));
        }
    }
    Ok(None)
}

/// A field that holds text or a message; empty if it is missing.
pub(super) fn bytes_at(message: &[u8], number: u64) -> Result<&[u8], Error> {
    match find(message, number)? {
        Some(Payload::Bytes(bytes)) => Ok(bytes),
        Some(Payload::Number(_)) => Err(malformed()),
        None => Ok(&[]),
    }
}
