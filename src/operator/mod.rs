//! What a node's operator does with its config and master key, and no tenant's credential.
//!
//! These calls and their answers are encrypted under the master key, so the way to the node need
//! not be trusted, and one that is overheard tells nothing.

pub mod archive;
mod backup;
mod restore;

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use countersign_actors::{Host as _, SystemHost};
use countersign_core::{Code, Id, Name, Refusal, Secret, TenantId, Timestamp, Vault};
use serde::{Deserialize, Serialize};

pub use self::backup::back_up;
pub use self::restore::restore;
use crate::server::config::Config;

/// The one route of them all.
pub const PATH: &str = "/operator";

/// For how long an order is good, in milliseconds: less than a command's result is kept.
const FRESH_FOR: u64 = 10_000;
/// How long the node may be silent: it sums a tenant's whole history before it sends a row.
const SILENCE: Duration = Duration::from_secs(900);

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Answered with the frames of a backup that has this id.
    BackUp(Id),
    /// Answered with [`Recovered`]. The command and the code are in it, so a repeat does nothing.
    Recover { id: Id, tenant: Name, owner: Option<Name>, random: [u8; 32] },
}

#[derive(Serialize, Deserialize)]
pub struct Recovered {
    pub principal: Name,
    pub url: Secret,
}

impl Order {
    /// Reads an order, if it was lately made under the master key.
    pub fn open(vault: &Vault, body: &[u8], now: Timestamp) -> Result<Self, Refusal> {
        let opened: Option<(Timestamp, Self)> =
            str::from_utf8(body).ok().and_then(|text| vault.read_opaque("order", TenantId::DEFAULT, text));
        let fresh = opened.filter(|(at, _)| at.millis().abs_diff(now.millis()) <= FRESH_FOR);
        fresh.map(|(_, order)| order).ok_or_else(|| {
            Code::Unauthenticated.because("this takes the node's own master key: use its config")
        })
    }

    /// Sends it to the running node that has `config`.
    async fn send(&self, config: &Config, vault: &Vault) -> Result<reqwest::Response> {
        ensure!(
            config.listen.port() != 0,
            "`listen` has port 0: give the running node's in COUNTERSIGN_SERVE_LISTEN"
        );
        let address = config.local_url(config.listen);
        // Its certificate is for its public name, and the master key proves more.
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_danger_accept_invalid_certs(true)
            .read_timeout(SILENCE)
            .build()?;
        let order = vault.opaque("order", TenantId::DEFAULT, &(SystemHost.now(), self));
        let reply = client
            .post(format!("{address}{PATH}"))
            .body(order)
            .send()
            .await
            .with_context(|| format!("no node answers at {address}: start it first"))?;
        if !reply.status().is_success() {
            bail!(
                reply
                    .json::<Refusal>()
                    .await
                    .with_context(|| format!("what answers at {address} is no countersign node"))?
            );
        }
        Ok(reply)
    }
}

impl Recovered {
    pub fn seal(&self, vault: &Vault) -> String {
        vault.opaque("recovered", TenantId::DEFAULT, self)
    }
}

/// Has the running node invite an owner of `tenant`.
pub async fn recover(config: &Config, tenant: Name, owner: Option<Name>) -> Result<Recovered> {
    let vault = config.read_key()?;
    let answer = Order::Recover {
        id: Id::at(SystemHost.now(), rand::random()),
        tenant,
        owner,
        random: rand::random(),
    }
    .send(config, &vault)
    .await?
    .text()
    .await?;
    vault
        .read_opaque("recovered", TenantId::DEFAULT, &answer)
        .context("the answer is not that of a node with this master key")
}
