//! The binary encodings.
//!
//! Records and commands are CBOR, with a number for each field and variant, so that they can gain more.
//! `docs/storage.md` has the rules. Values whose bytes must never change, such as the input of a stored
//! hash, use [`encode_fixed`].

use std::convert::Infallible;

use bytes::Bytes;
use minicbor::encode::Write;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Error, Result};

/// A type that [`encode`] accepts. Derive `minicbor::Encode` to implement it.
pub trait Encodable: minicbor::Encode<()> {}
impl<T: minicbor::Encode<()>> Encodable for T {}

/// A type that [`decode`] returns. Derive `minicbor::Decode` to implement it.
pub trait Decodable: for<'bytes> minicbor::Decode<'bytes, ()> {}
impl<T: for<'bytes> minicbor::Decode<'bytes, ()>> Decodable for T {}

const ALWAYS_ENCODES: &str = "encoding into memory cannot fail";

pub fn encode(value: &impl Encodable) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(encoded_size(value));
    minicbor::encode(value, &mut bytes).expect(ALWAYS_ENCODES);
    bytes
}

pub fn encode_shared(value: &impl Encodable) -> Bytes {
    encode(value).into()
}

pub fn encoded_size(value: &impl Encodable) -> usize {
    struct ByteCounter(usize);

    impl Write for ByteCounter {
        type Error = Infallible;

        fn write_all(&mut self, bytes: &[u8]) -> Result<(), Infallible> {
            self.0 += bytes.len();
            Ok(())
        }
    }

    let mut counter = ByteCounter(0);
    minicbor::encode(value, &mut counter).expect(ALWAYS_ENCODES);
    counter.0
}

/// Decodes bytes that have been authenticated. A failure therefore does not mean that they were tampered
/// with, but that this release does not understand them.
pub fn decode<T: Decodable>(bytes: &[u8]) -> Result<T> {
    minicbor::decode(bytes).map_err(|error| {
        let kind = std::any::type_name::<T>();
        Error::unsupported(format!("this release cannot read a stored {kind} ({error}): upgrade the node"))
    })
}

/// Encodes a tuple of plain values with postcard, for a hash that is stored or an id that clients keep.
pub fn encode_fixed(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect(ALWAYS_ENCODES)
}

pub fn decode_fixed<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes).ok()
}

/// Encodes a [`Bytes`] field as a byte string. Use it as `#[cbor(with = "…::shared_bytes")]`.
pub mod shared_bytes {
    use bytes::Bytes;
    use minicbor::decode::{Decoder, Error as DecodeError};
    use minicbor::encode::{Encoder, Error as EncodeError, Write};

    pub fn encode<C, W: Write>(
        bytes: &Bytes,
        encoder: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), EncodeError<W::Error>> {
        encoder.bytes(bytes)?.ok()
    }

    pub fn decode<C>(decoder: &mut Decoder<'_>, _: &mut C) -> Result<Bytes, DecodeError> {
        decoder.bytes().map(Bytes::copy_from_slice)
    }
}
