//! Fixed-size identifiers and hashes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteArray;
use sha2::{Digest as _, Sha256};

use super::text::quote;
use super::{Refusal, Timestamp};
use crate::{cbor_as, named_schema, serde_as_string};

/// 128 bits, written as a UUID.
///
/// Requests, grants and commands have UUIDv7s, which sort in time order. The id of a credential or
/// an invite is a keyed hash of its secret.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub [u8; 16]);

impl Id {
    pub const MAX: Self = Self([0xff; 16]);

    /// How many low bits of a *tick* count the ids within one millisecond. The other bits are the time.
    pub(crate) const TICK_BITS: u32 = 12;

    pub fn new_v7(now: Timestamp, random: [u8; 10]) -> Self {
        Self(uuid::Builder::from_unix_timestamp_millis(now.millis(), &random).into_uuid().into_bytes())
    }

    /// The UUIDv7 for `tick`, with random bits derived from `seed`. A later tick gives a greater id.
    pub(crate) fn from_tick(tick: u64, seed: Id) -> Self {
        let time = Timestamp::from_millis(tick >> Self::TICK_BITS);
        let counter = (tick % (1 << Self::TICK_BITS)) as u16;

        let mut random = [0; 10];
        random[..2].copy_from_slice(&counter.to_be_bytes());
        random[2..].copy_from_slice(&Digest::of_parts(&[&seed.0, &tick.to_be_bytes()]).0[..8]);
        Self::new_v7(time, random)
    }

    /// The time in a UUIDv7.
    pub(crate) fn time(self) -> Timestamp {
        Timestamp::from_millis((u128::from_be_bytes(self.0) >> 80) as u64)
    }

    /// A cursor from which a list continues with this UUIDv7. It lacks the id's random bits, because the
    /// reader may not be allowed to see that row.
    pub(crate) fn cursor_before(mut self, is_ascending: bool) -> Self {
        self.0[8..].fill(if is_ascending { 0 } else { 0xff });
        self
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&uuid::Uuid::from_bytes(self.0), f)
    }
}

impl FromStr for Id {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        match text.parse::<uuid::fmt::Hyphenated>() {
            Ok(uuid) => Ok(Self(uuid.into_uuid().into_bytes())),
            Err(_) => Err(Refusal::invalid(format!("{} is not an id", quote(text)))),
        }
    }
}

serde_as_string!(Id, binary: ByteArray<16>, |id| ByteArray::new(id.0), |bytes| Some(Self(*bytes)));
cbor_as!(Id, bytes, |id| &id.0, |bytes| bytes.try_into().ok().map(Self));
named_schema!(Id, { "type": "string", "format": "uuid" });

/// A number that a tenant gives out only once. It distinguishes a principal, credential or webhook
/// from an earlier one that had the same name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Serial(pub u64);

cbor_as!(Serial, u64, |serial| serial.0, |number| Some(Self(number)));

/// A tenant's random id. Its API keys and invite codes contain it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenantId(pub [u8; 8]);

impl TenantId {
    /// The tenant `default`. It holds the directory of all tenants, and is never deleted or moved.
    pub const DEFAULT: Self = Self([0, 0, 0, 0, 0, 0, 0, 1]);
}

named_schema!(TenantId, { "type": "string", "pattern": "^[0-9a-f]{16}$" });

/// A SHA-256 hash, written in lowercase hex.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub fn of_concatenation(parts: &[&[u8]]) -> Self {
        let mut hash = Sha256::new();
        for part in parts {
            hash.update(part);
        }
        Self(hash.finalize().into())
    }

    /// Hashes each part with its length, so that moving bytes between parts changes the result.
    pub fn of_parts(parts: &[&[u8]]) -> Self {
        let mut hash = Sha256::new();
        for part in parts {
            hash.update((part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        Self(hash.finalize().into())
    }

    /// The first 128 bits, for use in the store's keys.
    pub fn truncate(self) -> Id {
        Id(std::array::from_fn(|index| self.0[index]))
    }
}

named_schema!(Digest, { "type": "string", "pattern": "^[0-9a-f]{64}$" });

macro_rules! written_in_hex {
    ($name:ident, $size:literal) => {
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut text = [0; 2 * $size];
                hex::encode_to_slice(self.0, &mut text).map_err(|_| fmt::Error)?;
                f.pad(std::str::from_utf8(&text).map_err(|_| fmt::Error)?)
            }
        }

        impl FromStr for $name {
            type Err = Refusal;

            fn from_str(text: &str) -> Result<Self, Refusal> {
                hex::FromHex::from_hex(text)
                    .map(Self)
                    .map_err(|_| Refusal::invalid(format!("{} is not {} hex digits", quote(text), 2 * $size)))
            }
        }

        serde_as_string!(
            $name,
            binary: ByteArray<$size>,
            |value| ByteArray::new(value.0),
            |bytes| Some(Self(*bytes))
        );
        cbor_as!($name, bytes, |value| &value.0, |bytes| bytes.try_into().ok().map(Self));
    };
}

written_in_hex!(TenantId, 8);
written_in_hex!(Digest, 32);

macro_rules! debug_as_display {
    ($($name:ident),+) => {$(
        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    )+};
}

debug_as_display!(Id, TenantId, Digest);
