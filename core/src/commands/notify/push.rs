//! Turning Web Push on and off for a device, and recording how far pushes have been sent.

use aws_lc_rs::agreement::{ECDH_P256, ParsedPublicKey, UnparsedPublicKey};
use minicbor::{Decode, Encode};
use url::Url;

use crate::api::PushSpec;
use crate::base::decode_base64url;
use crate::base::network::is_secure_url;
use crate::model::{
    Caller, Detail, DeviceKey, Precondition, PushProgress, PushSubscription, PushTarget, Resource, Role,
    SubscriptionRef,
};
use crate::state::{Txn, table};
use crate::{Error, Result};

/// The most subscriptions of one principal. A further one replaces the oldest.
const MAX_PER_PRINCIPAL: usize = 16;
/// The most subscriptions in a tenant. Each round of pushes reads them all.
const MAX_PER_TENANT: u64 = 1000;
const MAX_ENDPOINT_LENGTH: usize = 2048;

#[derive(Clone, Debug, Encode, Decode)]
pub struct SubscribePush {
    #[n(0)]
    target: PushTarget,
    #[n(1)]
    detail: Detail,
    #[n(2)]
    precondition: Option<Precondition>,
}

impl SubscribePush {
    pub fn prepare(spec: PushSpec, precondition: Option<Precondition>) -> Result<Self> {
        let endpoint = Url::parse(spec.endpoint.expose())
            .ok()
            .filter(|url| is_secure_url(url) && url.as_str().len() <= MAX_ENDPOINT_LENGTH)
            .ok_or_else(|| {
                Error::invalid(format!("endpoint: use an https URL of up to {MAX_ENDPOINT_LENGTH} bytes"))
            })?;
        let is_on_curve =
            |key: &[u8; 65]| ParsedPublicKey::try_from(UnparsedPublicKey::new(&ECDH_P256, key)).is_ok();
        let public_key = decode_base64url(&spec.keys.p256dh)
            .filter(is_on_curve)
            .ok_or_else(|| Error::invalid("keys.p256dh: use an uncompressed P-256 key in base64url"))?;
        let auth = decode_base64url(spec.keys.auth.expose())
            .ok_or_else(|| Error::invalid("keys.auth: use 16 bytes in base64url"))?;

        let target = PushTarget { endpoint: endpoint.as_str().into(), public_key, auth };
        Ok(Self { target, detail: spec.detail.unwrap_or(Detail::Metadata), precondition })
    }

    pub(crate) fn apply(&self, txn: &mut Txn<'_>, caller: &Caller) -> Result<()> {
        caller.principal.require_role(Role::Viewer)?;
        if !caller.credential.can_sign(txn.now) {
            return Err(Error::forbidden("push is for those who can vote, and this credential cannot sign"));
        }
        let device = caller.device_key();
        if let Some(precondition) = &self.precondition {
            precondition.check(txn.view().etag(txn.tenant(), &Resource::Push(device))?.as_ref())?;
        }
        let current = txn.view().get(table::PUSH_SUBSCRIPTIONS, &device)?;
        if current.is_some_and(|current| current.target == self.target && current.detail == self.detail) {
            return Ok(());
        }

        txn.atomically(|txn| {
            self.make_room(txn, caller)?;
            let through = txn.counters.last_event;
            let progress = txn.counters.push.get_or_insert(PushProgress { devices: 0, through });
            if progress.devices >= MAX_PER_TENANT {
                return Err(Error::conflict(format!(
                    "a tenant can push to at most {MAX_PER_TENANT} devices"
                )));
            }
            progress.devices += 1;

            let subscription = PushSubscription {
                serial: txn.next_serial(),
                credential: caller.credential.reference(),
                target: self.target.clone(),
                detail: self.detail,
                after_event: through,
            };
            txn.put(table::PUSH_SUBSCRIPTIONS, &caller.device_key(), &subscription);
            Ok(())
        })
    }

    /// Removes what the new subscription replaces. A browser that signs in again has a new credential, but the
    /// same endpoint.
    fn make_room(&self, txn: &mut Txn<'_>, caller: &Caller) -> Result<()> {
        let of_principal = txn.view().rows_with_prefix(table::PUSH_SUBSCRIPTIONS, &caller.principal.serial);
        let mut held = of_principal.up_to(MAX_PER_PRINCIPAL)?;
        held.sort_by_key(|(_, subscription)| std::cmp::Reverse(subscription.serial));

        let mut kept = 0;
        for (device, subscription) in held {
            let is_replaced = device == caller.device_key()
                || subscription.target.endpoint.expose() == self.target.endpoint.expose();
            if is_replaced || kept + 1 == MAX_PER_PRINCIPAL {
                unsubscribe(txn, device)?;
            } else {
                kept += 1;
            }
        }
        Ok(())
    }
}

/// Does nothing if the device has no subscription.
pub(crate) fn unsubscribe(txn: &mut Txn<'_>, device: DeviceKey) -> Result<()> {
    if txn.view().get(table::PUSH_SUBSCRIPTIONS, &device)?.is_some() {
        txn.remove(table::PUSH_SUBSCRIPTIONS, &device);
        let remaining =
            txn.counters.push.map(|progress| PushProgress { devices: progress.devices - 1, ..progress });
        txn.counters.push = remaining.filter(|progress| progress.devices > 0);
    }
    Ok(())
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct RecordPushes {
    /// See [`PushProgress::through`].
    #[n(0)]
    pub through: u64,
    /// The subscriptions that their push services no longer know, or whose credentials have ended.
    #[n(1)]
    pub ended: Vec<SubscriptionRef>,
}

impl RecordPushes {
    pub(crate) fn apply(&self, txn: &mut Txn<'_>) -> Result<()> {
        for ended in &self.ended {
            let stored = txn.view().get(table::PUSH_SUBSCRIPTIONS, &ended.device)?;
            if stored.is_some_and(|stored| stored.serial == ended.serial) {
                unsubscribe(txn, ended.device)?;
            }
        }
        if let Some(progress) = &mut txn.counters.push {
            progress.through = progress.through.max(self.through);
        }
        Ok(())
    }
}
