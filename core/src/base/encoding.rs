//! The binary encodings.
//!
//! Records and commands are CBOR, with a number for each field and variant, so that they can gain more.
//! `docs/storage.md` has the rules. Values whose bytes must never change, such as the input of a stored
//! hash, use [`encode_fixed`].
//!
//! The generic functions are `#[inline(never)]`, which lets other crates reuse this crate's compiled copies.

use std::cell::Cell;
use std::convert::Infallible;

use bytes::{Bytes, BytesMut};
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

const MAX_HEADER_BYTES: usize = 9;

const CHUNK_BYTES: usize = 32 << 10;
/// A chunk with less room than this is replaced. A value that outgrows its chunk has to be moved.
const MIN_ROOM_BYTES: usize = 1 << 10;

thread_local! {
    /// A command writes many small rows. They are cut from one chunk of memory, to save an allocation for each.
    static CHUNK: Cell<BytesMut> = Cell::default();
}

struct Output(BytesMut);

impl Write for Output {
    type Error = Infallible;

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> Result<(), Infallible> {
        if bytes.len() > CHUNK_BYTES {
            // This leaves room for the fields that follow, so that the large one is not moved.
            self.0.reserve(bytes.len() + CHUNK_BYTES / 4);
        }
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}

/// The result shares its memory with other results. Copy it if it is to be kept for long.
#[inline(never)]
pub fn encode(value: &impl Encodable) -> Bytes {
    let mut output = Output(CHUNK.take());
    if output.0.capacity() < MIN_ROOM_BYTES {
        output.0 = BytesMut::with_capacity(CHUNK_BYTES);
    }
    minicbor::encode(value, &mut output).expect(ALWAYS_ENCODES);

    let Output(mut chunk) = output;
    if chunk.len() > CHUNK_BYTES {
        // Small values that shared this buffer would keep it alive.
        return chunk.freeze();
    }
    let encoded = chunk.split().freeze();
    CHUNK.set(chunk);
    encoded
}

/// Joins encoded values into the encoding of their list.
pub fn encode_list<'a>(items: impl ExactSizeIterator<Item = &'a Bytes> + Clone) -> Bytes {
    let size = MAX_HEADER_BYTES + items.clone().map(Bytes::len).sum::<usize>();
    let mut output = Output(BytesMut::with_capacity(size));
    minicbor::Encoder::new(&mut output).array(items.len() as u64).expect(ALWAYS_ENCODES);
    for item in items {
        output.0.extend_from_slice(item);
    }
    output.0.freeze()
}

/// Decodes bytes that have been authenticated. A failure therefore does not mean that they were tampered
/// with, but that this release does not understand them.
#[inline(never)]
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
