//! The state, as rows of bytes, and the typed ways to read and change it.
//!
//! A key is a tenant's id, a table's tag, and the row's own parts, so a tenant is one range of
//! keys. A [`View`] or [`Txn`] is bound to one tenant and cannot name another's rows.

mod key;
mod memory;
pub mod table;
mod txn;
mod view;

use bytes::Bytes;

pub use key::{Key, KeyPart, KeyRange, tenant_of};
pub use memory::Memory;
pub use txn::{Txn, Writes};
pub use view::{Rows, View};

use crate::{Code, Result, words};

words! {
    #[derive(Default)]
    pub enum Order {
        #[default]
        Newest = "newest",
        Oldest = "oldest",
    }
}

pub type Row = (Key, Bytes);

/// Where rows come from. A source checks each row's seal before it hands it over.
pub trait Source {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>>;

    /// The first `limit` rows of `range`: the lowest keys first for [`Order::Oldest`].
    fn scan(&self, range: &KeyRange, order: Order, limit: usize) -> Result<Vec<Row>>;
}

/// The binary form of everything that is stored, or sent between nodes.
pub fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    encode_into(value, Vec::with_capacity(256))
}

fn encode_into(value: &impl serde::Serialize, bytes: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(value, bytes).expect("stored types have sized fields only")
}

pub fn encoded_size(value: &impl serde::Serialize) -> usize {
    postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default())
        .expect("stored types have sized fields only")
}

pub fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|error| {
        let kind = std::any::type_name::<T>();
        Code::IntegrityFailed.because(format!("a stored {kind} cannot be read: {error}"))
    })
}
