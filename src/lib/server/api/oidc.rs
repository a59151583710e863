//! The node as a client of a tenant's OpenID Connect provider: discovery, the exchange of a code, and the check of
//! an ID token's signature. `core` checks the token's claims.
//!
//! Anyone can start a sign-in. So what is fetched is cached, and each tenant has only a few sign-ins under way.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine as _};
use countersign_actors::{NodeContext, OutboundRequest, OutboundResponse};
use countersign_core::base::network::is_secure_url;
use countersign_core::base::text::quote;
use countersign_core::commands::sign_in::{VerifiedToken, bad_token};
use countersign_core::model::StoredSso;
use countersign_core::{Digest, Error, RefusalCode, Result, Secret, TenantId};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use url::{Url, form_urlencoded};

/// How long a provider's endpoints and keys are cached. A key that it withdraws is trusted for this long.
const CACHE_LIFETIME: Duration = Duration::from_secs(300);
/// How soon they are fetched again after a failure, or for a token with an unknown key.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SIGN_INS_UNDER_WAY: usize = 32;
const MAX_RESPONSE_SIZE: usize = 256 << 10;
/// The most keys that one token is tried with, if it does not say which key signed it.
const MAX_KEYS_TRIED: usize = 8;

#[derive(Default)]
pub(super) struct Providers(Mutex<BTreeMap<TenantId, Arc<Provider>>>);

struct Provider {
    sso: StoredSso,
    created_at: Instant,
    permits: Arc<Semaphore>,
    /// The latest fetch, and when it ended. It is locked during a fetch, so that sign-ins share one.
    fetched: tokio::sync::Mutex<Option<(Instant, Result<Arc<Metadata>>)>>,
}

struct Metadata {
    discovery: Discovery,
    keys: Vec<Jwk>,
}

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: Option<String>,
    jwks_uri: String,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

/// A provider may list keys of kinds that are unknown here, so each is parsed by itself.
#[derive(Deserialize)]
struct KeySet {
    keys: Vec<serde_json::Value>,
}

#[derive(Deserialize)]
struct TokenResponse {
    id_token: Option<Secret>,
    error: Option<String>,
}

impl Providers {
    /// Admits one step of a sign-in under the settings `sso`.
    pub fn client<'a>(
        &self,
        node: &'a NodeContext,
        tenant: TenantId,
        sso: &StoredSso,
    ) -> Result<ProviderClient<'a>> {
        let mut providers = self.0.lock();
        let is_fresh = |provider: &Provider| provider.created_at.elapsed() < CACHE_LIFETIME;
        if !providers.get(&tenant).is_some_and(|known| known.sso.serial == sso.serial && is_fresh(known)) {
            providers.retain(|_, provider| is_fresh(provider));
            let permits = Arc::new(Semaphore::new(MAX_SIGN_INS_UNDER_WAY));
            let provider = Provider {
                sso: sso.clone(),
                created_at: Instant::now(),
                permits,
                fetched: Default::default(),
            };
            providers.insert(tenant, Arc::new(provider));
        }

        let provider = providers[&tenant].clone();
        let Ok(permit) = provider.permits.clone().try_acquire_owned() else {
            return Err(Error::overloaded("too many sign-ins are under way: try again shortly"));
        };
        Ok(ProviderClient { node, tenant, provider, _permit: permit })
    }
}

pub(super) struct ProviderClient<'a> {
    node: &'a NodeContext,
    tenant: TenantId,
    provider: Arc<Provider>,
    _permit: OwnedSemaphorePermit,
}

fn provider_error(cause: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("the identity provider cannot be used: {cause}"))
}

impl ProviderClient<'_> {
    pub async fn authorization_endpoint(&self) -> Result<String> {
        Ok(self.metadata(|_| true).await?.discovery.authorization_endpoint.clone())
    }

    /// Redeems an authorization code for its ID token.
    pub async fn exchange(&self, code: &Secret, verifier: &Secret, redirect_uri: &str) -> Result<Secret> {
        let metadata = self.metadata(|_| true).await?;
        let url = metadata
            .discovery
            .token_endpoint
            .as_ref()
            .ok_or_else(|| provider_error("it has no token_endpoint"))?;
        let config = &self.provider.sso.config;
        let client_id = config.settings.client_id.as_str();

        let mut headers = vec![("content-type".into(), "application/x-www-form-urlencoded".into())];
        let mut fields = vec![
            ("grant_type", "authorization_code"),
            ("code", code.expose()),
            ("code_verifier", verifier.expose()),
            ("redirect_uri", redirect_uri),
        ];
        let methods = metadata.discovery.token_endpoint_auth_methods_supported.as_ref();
        let takes_basic =
            methods.is_none_or(|methods| methods.iter().any(|method| method == "client_secret_basic"));
        match &config.client_secret {
            Some(secret) if takes_basic => {
                headers.push(("authorization".into(), basic_credentials(client_id, secret)))
            }
            Some(secret) => fields.extend([("client_id", client_id), ("client_secret", secret.expose())]),
            None => fields.push(("client_id", client_id)),
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();

        let response = self.send(url, headers, Some(body)).await?;
        match serde_json::from_slice(&response.body) {
            Ok(TokenResponse { id_token: Some(token), .. }) => Ok(token),
            Ok(TokenResponse { error: Some(error), .. }) if error == "invalid_client" => {
                Err(provider_error("it refuses this tenant's client_id or client_secret"))
            }
            Ok(TokenResponse { error: Some(error), .. }) => Err(Error::refused(
                RefusalCode::Unauthenticated,
                format!("the identity provider refused the code with {}: sign in again", quote(&error)),
            )),
            _ => Err(provider_error(format!("it answered {} without an ID token", response.status))),
        }
    }

    /// Checks that one of the provider's public keys signed `token`.
    pub async fn verify(&self, token: &Secret) -> Result<VerifiedToken> {
        let malformed = || bad_token("is not a signed JWT");
        let token = token.expose();
        let header = jsonwebtoken::decode_header(token).map_err(|_| malformed())?;
        let (signed, signature) = token.rsplit_once('.').ok_or_else(malformed)?;
        if header.alg.family() == AlgorithmFamily::Hmac || header.crit.is_some() {
            return Err(bad_token(
                "must be signed with a public-key algorithm, and have no critical headers",
            ));
        }

        let is_signer = |key: &Jwk| {
            let key = DecodingKey::from_jwk(key).ok().filter(|key| key.family() == header.alg.family());
            key.is_some_and(|key| {
                jsonwebtoken::crypto::verify(signature, signed.as_bytes(), &key, header.alg).unwrap_or(false)
            })
        };
        let may_be_signer = |key: &&Jwk| header.kid.is_none() || key.common.key_id == header.kid;
        let metadata = self.metadata(|cached| cached.keys.iter().any(|key| may_be_signer(&key))).await?;
        if !metadata.keys.iter().filter(may_be_signer).take(MAX_KEYS_TRIED).any(is_signer) {
            return Err(bad_token("is not signed by a key of the identity provider"));
        }

        let payload =
            signed.split_once('.').and_then(|(_, payload)| BASE64_URL_SAFE_NO_PAD.decode(payload).ok());
        let claims =
            payload.and_then(|payload| serde_json::from_slice(&payload).ok()).ok_or_else(malformed)?;
        Ok(VerifiedToken { claims, hash: Digest::of(signed.as_bytes()) })
    }

    /// The cached metadata if it `is_sufficient` or was fetched a moment ago, and otherwise that of a new fetch.
    async fn metadata(&self, is_sufficient: impl Fn(&Metadata) -> bool) -> Result<Arc<Metadata>> {
        let mut fetched = self.provider.fetched.lock().await;
        if let Some((at, result)) = &*fetched
            && (at.elapsed() < MIN_FETCH_INTERVAL || result.as_deref().is_ok_and(is_sufficient))
        {
            return result.clone();
        }
        let result = self.fetch_metadata().await.map(Arc::new);
        *fetched = Some((Instant::now(), result.clone()));
        result
    }

    async fn fetch_metadata(&self) -> Result<Metadata> {
        let issuer = self.provider.sso.config.settings.issuer.as_str();
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let discovery: Discovery = self.get_json(&url).await?;
        if discovery.issuer != issuer {
            return Err(provider_error(format!(
                "it calls itself {}, so set that issuer",
                quote(&discovery.issuer)
            )));
        }
        require_secure(&discovery.authorization_endpoint)?;

        let key_set: KeySet = self.get_json(&discovery.jwks_uri).await?;
        let keys = key_set.keys.into_iter().filter_map(|key| serde_json::from_value::<Jwk>(key).ok());
        let keys = keys.filter(|key| key.common.public_key_use != Some(PublicKeyUse::Encryption)).collect();
        Ok(Metadata { discovery, keys })
    }

    async fn get_json<T: DeserializeOwned>(&self, url: &str) -> Result<T> {
        let response = self.send(url, Vec::new(), None).await?;
        if let Some(code) = response.error() {
            return Err(provider_error(format!("{code} from {}", quote(url))));
        }
        serde_json::from_slice(&response.body).map_err(|_| {
            provider_error(format!("{} is not the document that OpenID Connect specifies", quote(url)))
        })
    }

    async fn send(
        &self,
        url: &str,
        mut headers: Vec<(String, Secret)>,
        body: Option<String>,
    ) -> Result<OutboundResponse> {
        require_secure(url)?;
        headers.push(("accept".into(), "application/json".into()));
        let request = OutboundRequest {
            url: url.into(),
            headers,
            body: body.map(Into::into),
            max_response_size: Some(MAX_RESPONSE_SIZE),
        };
        let response = self.node.send_for(self.tenant, request).await;
        response.map_err(|code| provider_error(format!("{code} from {}", quote(url))))
    }
}

fn require_secure(url: &str) -> Result<()> {
    if Url::parse(url).is_ok_and(|url| is_secure_url(&url)) {
        return Ok(());
    }
    Err(provider_error(format!("its endpoint {} is not an https URL", quote(url))))
}

/// OAuth form-encodes both parts before joining them.
fn basic_credentials(client_id: &str, secret: &Secret) -> Secret {
    let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", encode(client_id), encode(secret.expose()))))
        .into()
}
