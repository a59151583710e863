//! The binary encoding of everything that is stored or sent between nodes.
//!
//! It is postcard, which writes fields and variants by position and not by name.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Error, Result};

const ALWAYS_ENCODES: &str = "stored types have only fields of known length";

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, Vec::with_capacity(256)).expect(ALWAYS_ENCODES)
}

/// Encodes without spare capacity, for a value that will stay in memory for a while.
pub fn encode_exact(value: &impl Serialize) -> Bytes {
    let buffer = Vec::with_capacity(encoded_size(value));
    postcard::to_extend(value, buffer).expect(ALWAYS_ENCODES).into()
}

pub fn encoded_size(value: &impl Serialize) -> usize {
    postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default()).expect(ALWAYS_ENCODES)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|error| {
        let kind = std::any::type_name::<T>();
        Error::integrity(format!("a stored {kind} cannot be read: {error}"))
    })
}
