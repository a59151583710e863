//! Fixed-size identifiers and hashes.

use std::fmt;
use std::str::FromStr;

use serde_bytes::ByteArray;
use sha2::{Digest as _, Sha256};

use crate::name::quote;
use crate::{Code, Refusal, Result, Timestamp, spelled};

/// 128 bits, written as a UUID. Requests, grants and commands have UUIDv7s, so that they sort in
/// time order. Credentials and invites are named by a keyed hash of their secret.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub [u8; 16]);

impl Id {
    /// A UUIDv7 for `now`.
    pub fn at(now: Timestamp, random: [u8; 10]) -> Self {
        Self(uuid::Builder::from_unix_timestamp_millis(now.millis(), &random).into_uuid().into_bytes())
    }

    /// The UUIDv7 at `tick`, which is milliseconds times 4,096 plus a count within them.
    pub(crate) fn at_tick(tick: u64, seed: Id) -> Self {
        let mut random = [0; 10];
        random[..2].copy_from_slice(&((tick & 0xfff) as u16).to_be_bytes());
        random[2..].copy_from_slice(&Digest::of_parts(&[&seed.0, &tick.to_be_bytes()]).0[..8]);
        Self::at(Timestamp::from_millis(tick >> 12), random)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&uuid::Uuid::from_bytes(self.0), f)
    }
}

impl FromStr for Id {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse::<uuid::fmt::Hyphenated>() {
            Ok(uuid) => Ok(Self(uuid.into_uuid().into_bytes())),
            Err(_) => Code::Invalid.refuse(format!("{} is not an id", quote(text))),
        }
    }
}

spelled!(Id, ByteArray<16>, |id| ByteArray::new(id.0), |bytes| Some(Self(*bytes)));

/// A tenant's random id, which its API keys and invite codes embed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenantId(pub [u8; 8]);

impl TenantId {
    /// The tenant `default`. It is never deleted or moved, and holds the directory of the others.
    pub const DEFAULT: Self = Self([0, 0, 0, 0, 0, 0, 0, 1]);
}

/// A SHA-256 hash, written in lowercase hex.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The hash of `parts` run together.
    pub fn of_concatenation(parts: &[&[u8]]) -> Self {
        Self(parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into())
    }

    /// A hash in which no part can run into the next.
    pub fn of_parts(parts: &[&[u8]]) -> Self {
        let framed = |hash: Sha256, part: &&[u8]| {
            hash.chain_update((part.len() as u64).to_be_bytes()).chain_update(part)
        };
        Self(parts.iter().fold(Sha256::new(), framed).finalize().into())
    }

    /// The first half, for keys in the store.
    pub fn short(self) -> Id {
        Id(std::array::from_fn(|at| self.0[at]))
    }
}

macro_rules! spelled_in_hex {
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

            fn from_str(text: &str) -> Result<Self> {
                hex::FromHex::from_hex(text).map(Self).map_err(|_| {
                    Code::Invalid.because(format!("{} is not {} hex digits", quote(text), 2 * $size))
                })
            }
        }

        spelled!($name, ByteArray<$size>, |value| ByteArray::new(value.0), |bytes| Some(Self(*bytes)));
    };
}

spelled_in_hex!(TenantId, 8);
spelled_in_hex!(Digest, 32);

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
