//! The formats of the secrets that the node issues.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::{Secret, TenantId};

/// A token is a prefix, the tenant's id and 256 random bits, both in hex.
#[derive(Clone, Copy)]
pub enum TokenKind {
    ApiKey,
    InviteCode,
}

const TENANT_DIGITS: usize = 16;
const RANDOM_DIGITS: usize = 64;

impl TokenKind {
    fn prefix(self) -> &'static str {
        match self {
            Self::ApiKey => "csk_",
            Self::InviteCode => "csi_",
        }
    }

    pub fn mint(self, tenant: TenantId, random: [u8; 32]) -> Secret {
        format!("{}{tenant}{}", self.prefix(), hex::encode(random)).into()
    }

    /// The tenant in which to look `token` up. The API key in a config file can be any text, so a
    /// token in another format belongs to `default`.
    pub fn tenant_of(self, token: &str) -> TenantId {
        token
            .strip_prefix(self.prefix())
            .filter(|digits| digits.len() == TENANT_DIGITS + RANDOM_DIGITS)
            .and_then(|digits| digits.get(..TENANT_DIGITS)?.parse().ok())
            .unwrap_or(TenantId::DEFAULT)
    }
}

pub fn mint_hmac_secret(random: [u8; 32]) -> Secret {
    format!("css_{}", hex::encode(random)).into()
}

/// Writes a webhook's signing key in the format of Standard Webhooks.
pub fn mint_webhook_secret(key: &[u8; 32]) -> Secret {
    format!("whsec_{}", BASE64_STANDARD.encode(key)).into()
}
