//! The plain values of format 1, and the conversion of one value.

use bytes::Bytes;
use countersign_core::base::encoding::decode_fixed;
use countersign_core::{Error, MasterKey, Result};
use minicbor::Encode;
use minicbor::encode::{Encoder, Error as EncodeError, Write};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// A variant of an enum that JSON writes as a string. Both formats store its position.
pub type Variant = u8;
/// Milliseconds since the Unix epoch.
pub type Timestamp = u64;

/// What a conversion needs in order to decrypt the secrets of one tenant.
#[derive(Clone)]
pub struct Context {
    pub master_key: MasterKey,
    pub tenant: countersign_core::TenantId,
}

impl AsMut<Context> for Context {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

impl Context {
    pub fn decrypt<T: DeserializeOwned>(&self, ciphertext: &[u8]) -> Option<T> {
        decode_fixed(&self.master_key.decrypt("secret", self.tenant, ciphertext.to_vec())?)
    }

    /// Converts a value to the encoding that its current type has.
    pub fn convert(&self, value: &impl Encode<Context>) -> Result<Vec<u8>> {
        minicbor::to_vec_with(value, &mut self.clone()).map_err(unreadable)
    }
}

pub fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(unreadable)
}

pub fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::integrity(format!("a record of format 1 cannot be read: {cause}"))
}

/// Declares types that are read with postcard, and written as CBOR under the given numbers.
macro_rules! frozen_types {
    () => {};
    (struct $name:ident { $($number:tt $field:ident: $type:ty),+ $(,)? } $($rest:tt)*) => {
        #[derive(serde::Deserialize, minicbor::Encode)]
        #[cbor(context_bound = "AsMut<super::values::Context>")]
        pub struct $name { $(#[n($number)] pub $field: $type),+ }
        frozen_types!($($rest)*);
    };
    (enum $name:ident {
        $($number:tt $variant:ident
            $(($($position:tt $unnamed:ty),+))?
            $({ $($field_number:tt $field:ident: $type:ty),+ })?
        ),+ $(,)?
    } $($rest:tt)*) => {
        #[derive(serde::Deserialize, minicbor::Encode)]
        #[cbor(context_bound = "AsMut<super::values::Context>")]
        pub enum $name {
            $(#[n($number)] $variant
                $(($(#[n($position)] $unnamed),+))?
                $({ $(#[n($field_number)] $field: $type),+ })?
            ),+
        }
        frozen_types!($($rest)*);
    };
}
pub(super) use frozen_types;

/// Bytes that were stored without a length, such as a key or a salt.
#[derive(Deserialize)]
#[serde(bound = "[u8; N]: Deserialize<'de>")]
pub struct Array<const N: usize>([u8; N]);

impl<C, const N: usize> Encode<C> for Array<N> {
    fn encode<W: Write>(&self, encoder: &mut Encoder<W>, _: &mut C) -> Result<(), EncodeError<W::Error>> {
        encoder.bytes(&self.0)?.ok()
    }
}

/// A `T` that is encrypted under the master key. The current format stores the `T` itself, because it
/// encrypts whole files.
#[derive(Deserialize)]
pub struct Encrypted<T>(Bytes, std::marker::PhantomData<T>);

impl<C: AsMut<Context>, T: DeserializeOwned + Encode<C>> Encode<C> for Encrypted<T> {
    fn encode<W: Write>(
        &self,
        encoder: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), EncodeError<W::Error>> {
        let value: Option<T> = context.as_mut().decrypt(&self.0);
        value.ok_or_else(|| EncodeError::message("a secret cannot be decrypted"))?.encode(encoder, context)
    }
}
