//! The requests that an operator sends to a running node.
//!
//! Requests and their responses are encrypted under the master key. That authenticates both sides, so
//! the connection does not have to be trusted, and an eavesdropper learns nothing. A request includes
//! the time at which it was made, so that it cannot be replayed later. It travels in a header, so that the node
//! reads no body before it has authenticated the sender.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use countersign_actors::{Host as _, SystemHost};
use countersign_core::api::ErrorBody;
use countersign_core::{Error, Id, MasterKey, Name, RefusalCode, TenantId, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{SigningKeyRequest, TenantRestoreStep};
use crate::server::config::Config;
use crate::server::data_dir::check_migrated;

/// The route that takes every operator request.
const ROUTE: &str = "/operator";

pub const REQUEST_HEADER: &str = "x-operator-request";

/// The labels that bind a ciphertext to its use.
const ENCRYPTION_PURPOSE: &str = "order";
const REPLY_PURPOSE: &str = "reply";

/// How far a request's time may be from the node's clock. This is shorter than the time for which a
/// command's result is kept, so a replay that is accepted is recognised as a duplicate.
const MAX_AGE_MILLIS: u64 = 10_000;

/// This timeout is long because the node hashes a tenant's whole history before it sends the first row.
const READ_TIMEOUT: Duration = Duration::from_secs(900);

#[derive(Serialize, Deserialize)]
pub enum OperatorRequest {
    /// Asks for the frames of a backup.
    BackUp {
        id: Id,
        holds_master_key: bool,
    },
    /// Asks for a [`RecoveryInvite`](super::RecoveryInvite). The request fixes both the command's `id`
    /// and the `random` bytes of the invite code, so a duplicate of it has no further effect.
    Recover {
        id: Id,
        tenant: Name,
        owner: Option<Name>,
        random: [u8; 32],
    },
    /// Asks for a compaction of the whole cluster, and a stream of its events.
    Compact,
    /// Asks for a [`SigningKeyPage`](super::SigningKeyPage).
    SigningKeys(SigningKeyRequest),
    /// Asks to activate this tenant or else all, and for the names of those that were silent.
    Activate(Option<Name>),
    RestoreTenant(Box<TenantRestoreStep>),
}

/// Encrypts the node's reply to a request that is answered with one value.
pub fn encrypt_reply(master_key: &MasterKey, reply: &impl Serialize) -> String {
    master_key.to_opaque(REPLY_PURPOSE, TenantId::DEFAULT, reply)
}

impl OperatorRequest {
    /// Decrypts a request on the node. This fails unless it was made recently, under the current master key.
    pub fn decrypt(master_key: &MasterKey, header: Option<&str>, now: Timestamp) -> Result<Self, Error> {
        let decrypted: Option<(Timestamp, Self)> =
            header.and_then(|text| master_key.read_opaque(ENCRYPTION_PURPOSE, TenantId::DEFAULT, text));
        match decrypted {
            Some((made_at, request)) if made_at.millis().abs_diff(now.millis()) <= MAX_AGE_MILLIS => {
                Ok(request)
            }
            _ => Err(Error::refused(
                RefusalCode::Unauthenticated,
                "this takes the node's own master key: use its config, and restart the node if key_file has changed",
            )),
        }
    }

    /// Sends a request that is answered with one value, and decrypts that.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        config: &Config,
        master_key: &MasterKey,
        body: Vec<u8>,
    ) -> Result<T> {
        let reply = self.send(config, master_key, body).await?.text().await.context("the node was lost")?;
        master_key
            .read_opaque(REPLY_PURPOSE, TenantId::DEFAULT, &reply)
            .context("the answer is not that of a node with this master key")
    }

    /// Sends the request to the running node that uses `config`, and returns a successful response.
    pub(super) async fn send(
        &self,
        config: &Config,
        master_key: &MasterKey,
        body: Vec<u8>,
    ) -> Result<reqwest::Response> {
        ensure!(
            config.listen.port() != 0,
            "`listen` has port 0: give the running node's in COUNTERSIGN_SERVE_LISTEN"
        );
        check_migrated(config)?;
        let url = config.local_url(config.listen);

        // The node's certificate is for its public name, so it would not match this URL. The master key
        // authenticates the node instead.
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_danger_accept_invalid_certs(true)
            .read_timeout(READ_TIMEOUT)
            .build()?;
        let request = master_key.to_opaque(ENCRYPTION_PURPOSE, TenantId::DEFAULT, &(SystemHost.now(), self));
        let response = client
            .post(format!("{url}{ROUTE}"))
            .header(REQUEST_HEADER, request)
            .body(body)
            .send()
            .await
            .with_context(|| format!("no node answers at {url}: start it first"))?;
        if response.status().is_success() {
            return Ok(response);
        }

        let refusal: ErrorBody =
            response.json().await.with_context(|| format!("what answers at {url} is no countersign node"))?;
        Err(refusal.into())
    }
}
