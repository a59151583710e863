//! The last step of starting a node: waiting for the cluster to form, and setting up the tenant `default`.

use std::time::Duration;

use countersign_core::base::SecretKey;
use countersign_core::base::encoding::encode_fixed;
use countersign_core::base::token::TokenKind;
use countersign_core::commands::tenant::{Bootstrap, ConfiguredCredential};
use countersign_core::machine::Operation;
use countersign_core::model::{CommandOutput, MemberId, NewCredential, VerificationKey};
use countersign_core::{Error, Fault, IdKey, Result, Secret, TenantId};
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

/// The state machine has no randomness, so the command carries every secret that it might need. Its output
/// says which of them were used.
struct Secrets<'a> {
    api_key: Option<&'a Secret>,
    hmac_secret: Option<&'a Secret>,
    agent_key: Secret,
    invite: Secret,
    signing_key: SecretKey,
}

impl Secrets<'_> {
    fn to_command(&self, member: MemberId, id_key: &IdKey) -> Bootstrap {
        let new_credential = |api_key: &Secret, hmac_secret: Option<&Secret>| NewCredential {
            id: id_key.token_id(api_key.expose()),
            key: hmac_secret.map_or(VerificationKey::None, VerificationKey::hmac),
            label: None,
        };
        let configured = self.api_key.map(|api_key| ConfiguredCredential {
            credential: new_credential(api_key, self.hmac_secret),
            fingerprint: id_key.keyed_hash("config", &encode_fixed(&(api_key, self.hmac_secret))).truncate(),
        });
        Bootstrap {
            member,
            signing_key: self.signing_key.clone(),
            configured,
            agent: new_credential(&self.agent_key, None),
            invite: id_key.token_id(self.invite.expose()),
        }
    }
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
        let secrets = Secrets {
            api_key,
            hmac_secret,
            agent_key: TokenKind::ApiKey.mint(TenantId::DEFAULT, host.random()),
            invite: TokenKind::InviteCode.mint(TenantId::DEFAULT, host.random()),
            signing_key: SecretKey(host.random()),
        };

        let reply = self.retry_bootstrap(&secrets).await?;
        *self.not_serving.write() = None;

        match reply {
            CommandOutput::Bootstrapped { agent_issued, invited } => Ok(InitialCredentials {
                agent_key: agent_issued.then_some(secrets.agent_key),
                invite: invited.then_some(secrets.invite),
            }),
            _ => Ok(InitialCredentials::default()),
        }
    }

    /// Retries until the command is committed. Meanwhile, the log and API calls say what is being awaited.
    async fn retry_bootstrap(&self, secrets: &Secrets<'_>) -> Result<CommandOutput> {
        let started_at = Instant::now();
        let mut last_logged = String::new();
        loop {
            let error = match self.try_bootstrap(secrets).await {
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

    async fn try_bootstrap(&self, secrets: &Secrets<'_>) -> Result<CommandOutput> {
        self.try_form_cluster().await?;

        let command = secrets.to_command(self.directory_replica()?.group.member, self.context.id_key()?);
        self.execute_in_directory(Operation::Bootstrap(Box::new(command))).await
    }
}
