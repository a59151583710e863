//! API keys and invite codes: a prefix, the tenant's id, and 256 random bits.

use crate::{Secret, TenantId};

#[derive(Clone, Copy)]
pub enum Token {
    ApiKey,
    InviteCode,
}

impl Token {
    fn prefix(self) -> &'static str {
        match self {
            Self::ApiKey => "csk_",
            Self::InviteCode => "csi_",
        }
    }

    pub fn mint(self, tenant: TenantId, random: [u8; 32]) -> Secret {
        format!("{}{tenant}{}", self.prefix(), hex::encode(random)).into()
    }

    /// The tenant to look `text` up in. A key from the config file may be any text, and belongs
    /// to `default`.
    pub fn tenant(self, text: &str) -> TenantId {
        let embedded = text.strip_prefix(self.prefix()).filter(|rest| rest.len() == 16 + 64);
        embedded.and_then(|rest| rest.get(..16)?.parse().ok()).unwrap_or(TenantId::DEFAULT)
    }
}

/// The text of a new HMAC secret.
pub fn mint_secret(random: [u8; 32]) -> Secret {
    format!("css_{}", hex::encode(random)).into()
}
