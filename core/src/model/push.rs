//! The devices that are told about requests by Web Push.

use minicbor::{Decode, Encode};

use super::{CredentialRef, Detail};
use crate::{Id, Secret, Serial};

/// A device's principal and credential. Each device has at most one subscription.
pub type DeviceKey = (Serial, Id);

#[derive(Clone, Debug, Encode, Decode)]
pub struct PushSubscription {
    /// Distinguishes it from a later subscription of the same device.
    #[n(0)]
    pub serial: Serial,
    #[n(1)]
    pub credential: CredentialRef,
    #[n(2)]
    pub target: PushTarget,
    #[n(3)]
    pub detail: Detail,
    /// The last event of the feed when it was made. It is told only about later ones.
    #[n(4)]
    pub after_event: u64,
}

/// What a browser's `PushSubscription` holds.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct PushTarget {
    #[n(0)]
    pub endpoint: Secret,
    /// The browser's P-256 key, uncompressed.
    #[cbor(n(1), with = "minicbor::bytes")]
    pub public_key: [u8; 65],
    /// The authentication secret of RFC 8291.
    #[cbor(n(2), with = "minicbor::bytes")]
    pub auth: [u8; 16],
}

impl PushTarget {
    /// The push service's scheme, host and port.
    pub fn origin(&self) -> String {
        url::Url::parse(self.endpoint.expose())
            .map(|url| url.origin().ascii_serialization())
            .unwrap_or_default()
    }
}

/// A tenant has this while any of its devices has a subscription.
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub struct PushProgress {
    #[n(0)]
    pub(crate) devices: u64,
    /// Every push about the feed's events up to this one has been sent or given up.
    #[n(1)]
    pub through: u64,
}

/// Refers to one particular subscription, and not to a later one of the same device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct SubscriptionRef {
    #[n(0)]
    pub device: DeviceKey,
    #[n(1)]
    pub serial: Serial,
}
