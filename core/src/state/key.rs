//! The keys of rows, and ranges of them. A key is encoded so that its bytes sort in the order of its parts.

use smallvec::SmallVec;

use super::Direction;
use crate::model::{DeliveryId, GrantKey, Nonce};
use crate::{Id, Label, Name, Serial, TenantId, Timestamp};

/// The inline size fits all the keys that an ordinary request uses, so they need no allocation.
pub type Key = SmallVec<[u8; 56]>;

/// The keys from `start` up to, but not including, `end`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyRange {
    pub start: Key,
    pub end: Key,
}

impl KeyRange {
    pub fn with_prefix(prefix: &[u8]) -> Self {
        let mut end = Key::from_slice(prefix);
        match end.iter().rposition(|&byte| byte != 0xff) {
            Some(last) => {
                end.truncate(last + 1);
                end[last] += 1;
            }
            // No table has the tag 0xff, so this is greater than every key.
            None => end.extend_from_slice(&[0xff; size_of::<TenantId>() + 1]),
        }
        Self { start: Key::from_slice(prefix), end }
    }

    /// Excludes `key` and everything below it.
    pub fn start_after(&mut self, key: &[u8]) {
        let mut successor = Key::from_slice(key);
        successor.push(0);
        if successor > self.start {
            self.start = successor;
        }
    }

    /// Excludes `key` and everything above it.
    pub fn end_before(&mut self, key: &[u8]) {
        if key < self.end.as_slice() {
            self.end = Key::from_slice(key);
        }
    }

    /// Excludes `key` and everything that a scan in `direction` reaches before it.
    pub fn advance_past(&mut self, key: &[u8], direction: Direction) {
        match direction {
            Direction::Ascending => self.start_after(key),
            Direction::Descending => self.end_before(key),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.start >= self.end
    }
}

/// The tenant that the row at `key` belongs to.
pub fn tenant_of(mut key: &[u8]) -> Option<TenantId> {
    TenantId::read(&mut key)
}

/// A value that can be a key, or a part of one.
pub trait KeyPart: Sized {
    fn write(&self, key: &mut Key);

    /// Reads the value from the front of `bytes`, and advances `bytes` past it.
    fn read(bytes: &mut &[u8]) -> Option<Self>;
}

macro_rules! fixed_size_parts {
    ($($part:ty: $size:literal, $to_bytes:expr, $from_bytes:expr;)+) => {$(
        impl KeyPart for $part {
            fn write(&self, key: &mut Key) {
                let to_bytes: fn(&$part) -> [u8; $size] = $to_bytes;
                key.extend_from_slice(&to_bytes(self));
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                let (part, rest) = bytes.split_first_chunk::<$size>()?;
                *bytes = rest;
                let from_bytes: fn([u8; $size]) -> $part = $from_bytes;
                Some(from_bytes(*part))
            }
        }
    )+};
}

fixed_size_parts! {
    (): 0, |_| [], |_| ();
    u8: 1, |n| [*n], u8::from_be_bytes;
    u64: 8, |n| n.to_be_bytes(), u64::from_be_bytes;
    Serial: 8, |serial| serial.0.to_be_bytes(), |bytes| Serial(u64::from_be_bytes(bytes));
    Timestamp: 8, |at| at.millis().to_be_bytes(), |bytes| Timestamp::from_millis(u64::from_be_bytes(bytes));
    TenantId: 8, |id| id.0, TenantId;
    Id: 16, |id| id.0, Id;
}

/// A string has no length or terminator, so it must be the last part of its key.
macro_rules! string_parts {
    ($($part:ty),+) => {$(
        impl KeyPart for $part {
            fn write(&self, key: &mut Key) {
                key.extend_from_slice(self.as_bytes());
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                std::str::from_utf8(std::mem::take(bytes)).ok().map(Self::unchecked)
            }
        }
    )+};
}

string_parts!(Name, Label);

macro_rules! tuple_parts {
    ($(($($part:ident $index:tt),+))+) => {$(
        impl<$($part: KeyPart),+> KeyPart for ($($part,)+) {
            fn write(&self, key: &mut Key) {
                $(self.$index.write(key);)+
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                Some(($($part::read(bytes)?,)+))
            }
        }
    )+};
}

tuple_parts! { (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) }

/// Implements [`KeyPart`] for structs, whose fields are written in the order given here.
macro_rules! struct_parts {
    ($($name:ty { $($field:ident),+ })+) => {$(
        impl KeyPart for $name {
            fn write(&self, key: &mut Key) {
                $(self.$field.write(key);)+
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: KeyPart::read(bytes)?),+ })
            }
        }
    )+};
}

struct_parts! {
    Nonce { timestamp, hash }
    GrantKey { principal, call_kind, shape, values, grant }
    DeliveryId { position, channel }
}
