//! The last step of starting a node: waiting for the cluster to form, and setting up the tenant `default`.

use std::time::Duration;

use countersign_core::base::encoding::encode;
use countersign_core::base::token::TokenKind;
use countersign_core::commands::tenant::{Bootstrap, ConfiguredCredential};
use countersign_core::machine::Operation;
use countersign_core::model::{CommandOutput, NewCredential, VerificationKey};
use countersign_core::{Error, Fault, Result, Secret, TenantId};
use tokio::time::{Instant, sleep};

use super::Node;
use crate::formation;

/// A node logs what it is waiting for only after this long, because every normal start waits briefly.
const QUIET_PERIOD: Duration = Duration::from_secs(1);

/// The secrets that a start issued, which a node prints if its config has no API key.
#[derive(Default)]
pub struct InitialCredentials {
    /// The API key of the principal `agent`. It is issued on the first start only.
    pub agent_key: Option<Secret>,
    /// An invite for the principal `admin`. Each start issues one, until one has been redeemed.
    pub invite: Option<Secret>,
}

impl Node {
    /// Waits until the node can serve, and installs the credential from its config in the tenant `default`.
    /// Returns an error only if waiting longer cannot help.
    pub async fn bootstrap(
        &self,
        api_key: Option<&Secret>,
        hmac_secret: Option<&Secret>,
    ) -> Result<InitialCredentials> {
        let host = &self.context.host;
        let keyring = &self.context.keyring;

        // The state machine has no randomness, so the command carries every secret that it might need. Its
        // reply says which of them were used.
        let agent_key = TokenKind::ApiKey.mint(TenantId::DEFAULT, host.random());
        let invite = TokenKind::InviteCode.mint(TenantId::DEFAULT, host.random());
        let configured = api_key.map(|api_key| {
            let fingerprint = keyring.keyed_hash("config", &encode(&(api_key, hmac_secret))).truncate();
            ConfiguredCredential { credential: self.new_credential(api_key, hmac_secret), fingerprint }
        });
        let command = Bootstrap {
            // `try_bootstrap` sets this, because the member may not exist until the cluster has formed.
            member: 0,
            signing_key: keyring.encrypt(TenantId::DEFAULT, &host.random::<32>()),
            configured,
            agent: self.new_credential(&agent_key, None),
            invite: keyring.token_id(invite.expose()),
        };

        let reply = self.retry_bootstrap(&command).await?;
        *self.not_serving.write() = None;

        match reply {
            CommandOutput::Bootstrapped { agent_issued, invited } => Ok(InitialCredentials {
                agent_key: agent_issued.then_some(agent_key),
                invite: invited.then_some(invite),
            }),
            _ => Ok(InitialCredentials::default()),
        }
    }

    fn new_credential(&self, api_key: &Secret, hmac_secret: Option<&Secret>) -> NewCredential {
        let keyring = &self.context.keyring;
        let key = match hmac_secret {
            Some(secret) => VerificationKey::hmac(keyring, TenantId::DEFAULT, secret),
            None => VerificationKey::None,
        };
        NewCredential { id: keyring.token_id(api_key.expose()), key, label: None }
    }

    /// Retries until the command is committed. Meanwhile, the log and API calls say what is being awaited.
    async fn retry_bootstrap(&self, command: &Bootstrap) -> Result<CommandOutput> {
        let started_at = Instant::now();
        let mut last_logged = String::new();
        loop {
            let error = match self.try_bootstrap(command).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            match error {
                Error::Fault(Fault::Unavailable(_) | Fault::Storage(_)) => {}
                // Damage to `default` must not keep the other tenants from being served. The API calls of
                // `default` report the damage.
                Error::Fault(Fault::Integrity(_)) => return Ok(CommandOutput::Done),
                _ => return Err(error),
            }

            if started_at.elapsed() > QUIET_PERIOD && error.to_string() != last_logged {
                tracing::warn!("waiting to serve: {error}");
                last_logged = error.to_string();
            }
            *self.not_serving.write() = Some(Error::unavailable(format!("the node is starting: {error}")));
            sleep(formation::RETRY_DELAY).await;
        }
    }

    async fn try_bootstrap(&self, command: &Bootstrap) -> Result<CommandOutput> {
        self.try_form_cluster().await?;

        let member = self.directory_replica()?.group.member;
        let command = Bootstrap { member, ..command.clone() };
        self.execute_in_directory(Operation::Bootstrap(Box::new(command))).await
    }
}
