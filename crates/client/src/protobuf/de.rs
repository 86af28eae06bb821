//! A serde deserializer that presents a protobuf message in the shape of its JSON.

use jiff::Timestamp;
use serde::de::value::{BorrowedStrDeserializer, Error};
use serde::de::{DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Visitor};
use serde::forward_to_deserialize_any;

use super::schema::{Field, Type};
use super::wire::{self, Payload, bytes_at, malformed};

/// One field. For a list or a map, the bytes are all of its entries, each still with its key.
pub(super) struct Value<'a>(pub &'a Type, pub Payload<'a>);

impl<'de> Deserializer<'de> for Value<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match (self.0, self.1) {
            (Type::Int, Payload::Number(number)) => visitor.visit_i64(number.cast_signed()),
            (Type::Bool, Payload::Number(number)) => visitor.visit_bool(number != 0),
            (Type::Text, Payload::Bytes(text)) => visitor.visit_str(&String::from_utf8_lossy(text)),
            (Type::Quantity, Payload::Bytes(message)) => {
                Value(&Type::Text, Payload::Bytes(bytes_at(message, 1)?)).deserialize_any(visitor)
            }
            (Type::Time, Payload::Bytes(message)) => {
                let Some(Payload::Number(seconds)) = wire::find(message, 1)? else {
                    return Err(malformed());
                };
                let time = Timestamp::from_second(seconds.cast_signed()).map_err(Error::custom)?;
                visitor.visit_string(time.to_string())
            }
            (Type::Message(fields) | Type::Part(fields), Payload::Bytes(rest)) => {
                visitor.visit_map(Members { fields, rest, outer: Vec::new(), value: None })
            }
            (Type::List(of), Payload::Bytes(rest)) => {
                visitor.visit_seq(Entries { of, rest, last: &[] })
            }
            (Type::Map(of), Payload::Bytes(rest)) => {
                visitor.visit_map(Entries { of, rest, last: &[] })
            }
            _ => Err(malformed()),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        wanted: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if let (Type::Message(fields), true) = (self.0, cfg!(debug_assertions)) {
            let unknown = wanted.iter().find(|name| !fields.iter().any(|field| field.1 == **name));
            assert_eq!(unknown, None, "a field of {name} is missing from the protobuf schema");
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match (self.0, self.1) {
            (Type::Time, Payload::Bytes([])) => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        seq tuple tuple_struct map enum identifier
    }
}

/// The known fields of a message.
struct Members<'a> {
    fields: &'static [Field],
    rest: &'a [u8],
    /// Where to go on once an inlined message is done.
    outer: Vec<(&'static [Field], &'a [u8])>,
    value: Option<Value<'a>>,
}

impl Members<'_> {
    fn advance(&mut self) -> Result<Option<&'static str>, Error> {
        loop {
            if self.rest.is_empty() {
                let Some(outer) = self.outer.pop() else { return Ok(None) };
                (self.fields, self.rest) = outer;
                continue;
            }
            let start = self.rest;
            let (number, mut payload) = wire::field(&mut self.rest)?;
            let Some(Field(_, name, kind)) = self.fields.iter().find(|it| it.0 == number) else {
                continue;
            };
            match (kind, payload) {
                (Type::Inline(fields), Payload::Bytes(inner)) => {
                    self.outer.push((self.fields, self.rest));
                    (self.fields, self.rest) = (fields, inner);
                    continue;
                }
                // Kubernetes writes the entries of a field one after another.
                (Type::List(_) | Type::Map(_), _) => {
                    let mut ahead = self.rest;
                    while !ahead.is_empty() && wire::field(&mut ahead)?.0 == number {
                        self.rest = ahead;
                    }
                    payload = Payload::Bytes(&start[..start.len() - self.rest.len()]);
                }
                _ => {}
            }
            self.value = Some(Value(kind, payload));
            return Ok(Some(name));
        }
    }
}

impl<'de> MapAccess<'de> for Members<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        self.advance()?.map(|name| seed.deserialize(BorrowedStrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(self.value.take().ok_or_else(malformed)?)
    }
}

/// The entries of a list or a map.
struct Entries<'a> {
    of: &'a Type,
    rest: &'a [u8],
    /// The entry of a map whose key has been read.
    last: &'a [u8],
}

impl<'a> Entries<'a> {
    fn advance(&mut self) -> Result<Option<Payload<'a>>, Error> {
        let entry = (!self.rest.is_empty()).then(|| wire::field(&mut self.rest));
        Ok(entry.transpose()?.map(|(_, payload)| payload))
    }
}

impl<'de> SeqAccess<'de> for Entries<'_> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        self.advance()?.map(|payload| seed.deserialize(Value(self.of, payload))).transpose()
    }

    /// Waiting pods are kept whole, and without a hint even a list of one allocates space for four.
    fn size_hint(&self) -> Option<usize> {
        let mut rest = self.rest;
        Some(std::iter::from_fn(|| wire::field(&mut rest).ok()).count())
    }
}

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        self.last = match self.advance()? {
            Some(Payload::Bytes(entry)) => entry,
            Some(Payload::Number(_)) => return Err(malformed()),
            None => return Ok(None),
        };
        seed.deserialize(Value(&Type::Text, Payload::Bytes(bytes_at(self.last, 1)?))).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(Value(self.of, Payload::Bytes(bytes_at(self.last, 2)?)))
    }
}
