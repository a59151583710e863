//! Values that must stay out of logs.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// It has no `Display`, and its `Debug` hides the text.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

crate::cbor_as!(Secret, str, |secret| secret.expose(), |text| Some(Self::from(text)));

/// A 256-bit symmetric key, or the seed of an Ed25519 key. Its `Debug` hides the bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct SecretKey(pub [u8; 32]);

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

crate::cbor_as!(SecretKey, bytes, |key| &key.0, |bytes| bytes.try_into().ok().map(Self));
