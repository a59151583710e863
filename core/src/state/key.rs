//! Keys, encoded so that their bytes sort as their parts do.

use smallvec::SmallVec;

use super::Order;
use crate::identity::Serial;
use crate::{Id, Label, Name, TenantId, Timestamp};

/// The keys that every request has fit without an allocation.
pub type Key = SmallVec<[u8; 56]>;

/// The keys from `start` up to, but not including, `end`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct KeyRange {
    pub start: Key,
    pub end: Key,
}

impl KeyRange {
    /// Every key that starts with `prefix`.
    pub fn under(prefix: &[u8]) -> Self {
        let mut end = Key::from_slice(prefix);
        match end.iter().rposition(|&byte| byte != 0xff) {
            Some(at) => {
                end.truncate(at + 1);
                end[at] += 1;
            }
            // No table has the tag 0xff, so no key reaches this.
            None => end.extend_from_slice(&[0xff; 9]),
        }
        Self { start: Key::from_slice(prefix), end }
    }

    /// Leaves out `key` and all below it.
    pub fn start_after(&mut self, key: &[u8]) {
        let mut next = Key::from_slice(key);
        next.push(0);
        self.start = next.max(std::mem::take(&mut self.start));
    }

    /// Leaves out `key` and all above it.
    pub fn end_before(&mut self, key: &[u8]) {
        self.end = Key::from_slice(key).min(std::mem::take(&mut self.end));
    }

    /// Leaves out `key` and all that come before it in `order`.
    pub fn pass(&mut self, key: &[u8], order: Order) {
        match order {
            Order::Oldest => self.start_after(key),
            Order::Newest => self.end_before(key),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.start >= self.end
    }
}

/// The tenant that a row belongs to.
pub fn tenant_of(mut key: &[u8]) -> Option<TenantId> {
    TenantId::read(&mut key)
}

pub trait KeyPart: Sized {
    fn write(&self, key: &mut Key);
    fn read(bytes: &mut &[u8]) -> Option<Self>;
}

macro_rules! fixed_parts {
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

fixed_parts! {
    (): 0, |_| [], |_| ();
    u8: 1, |n| [*n], u8::from_be_bytes;
    u64: 8, |n| n.to_be_bytes(), u64::from_be_bytes;
    Serial: 8, |serial| serial.0.to_be_bytes(), |bytes| Serial(u64::from_be_bytes(bytes));
    Timestamp: 8, |at| at.millis().to_be_bytes(), |bytes| Timestamp::from_millis(u64::from_be_bytes(bytes));
    TenantId: 8, |id| id.0, TenantId;
    Id: 16, |id| id.0, Id;
}

/// A name takes the rest of the key, so it comes last.
impl KeyPart for Name {
    fn write(&self, key: &mut Key) {
        key.extend_from_slice(self.as_bytes());
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        std::str::from_utf8(std::mem::take(bytes)).ok().map(Name::from_stored)
    }
}

/// So does a label.
impl KeyPart for Label {
    fn write(&self, key: &mut Key) {
        key.extend_from_slice(self.as_bytes());
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        std::str::from_utf8(std::mem::take(bytes)).ok().map(Label::composed)
    }
}

macro_rules! tuple_parts {
    ($(($($part:ident $at:tt),+))+) => {$(
        impl<$($part: KeyPart),+> KeyPart for ($($part,)+) {
            fn write(&self, key: &mut Key) {
                $(self.$at.write(key);)+
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                Some(($($part::read(bytes)?,)+))
            }
        }
    )+};
}

tuple_parts! { (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) }
