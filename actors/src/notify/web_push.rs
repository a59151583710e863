//! The wire format of Web Push: a message encrypted for one browser (RFC 8291), with a token that proves to the
//! push service who sent it (VAPID, RFC 8292).

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::agreement::{self, ECDH_P256, PrivateKey, UnparsedPublicKey};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair as _};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine as _};
use countersign_core::base::root_key::hmac;
use countersign_core::base::time::HOUR;
use countersign_core::model::PushTarget;
use countersign_core::queries::notify::PushMessage;
use countersign_core::{Error, Id, IdKey, Result, TenantId, Timestamp};
use serde_json::json;

use crate::{NodeContext, OutboundRequest};

/// The record size in a message's header. Every message is one record.
const RECORD_SIZE: u32 = 4096;
/// For how many seconds a VAPID token is valid. Push services allow a day at most.
const TOKEN_LIFETIME: u64 = 12 * HOUR;

fn failed(_: impl Into<Unspecified>) -> Error {
    Error::unavailable("a push message could not be encrypted or signed")
}

/// A tenant's VAPID key. It is derived from the cluster's id key, so it needs no storage and is the same on every
/// node and after a restore.
pub(crate) struct VapidKey(EcdsaKeyPair);

impl VapidKey {
    pub fn derive(id_key: &IdKey, tenant: TenantId) -> Result<Self> {
        let scalar = id_key.keyed_hash("vapid", &tenant.0).0;
        let private_key = PrivateKey::from_private_key(&ECDH_P256, &scalar).map_err(failed)?;
        let public_key = private_key.compute_public_key().map_err(failed)?;
        let algorithm = &ECDSA_P256_SHA256_FIXED_SIGNING;
        EcdsaKeyPair::from_private_key_and_public_key(algorithm, &scalar, public_key.as_ref())
            .map(Self)
            .map_err(failed)
    }

    pub fn public_key(&self) -> String {
        BASE64.encode(self.0.public_key())
    }

    /// The `Authorization` header for the push service at `origin`. `contact` is how that service finds the sender.
    fn authorization(&self, origin: &str, contact: &str, now: Timestamp) -> Result<String> {
        let header = BASE64.encode(r#"{"typ":"JWT","alg":"ES256"}"#);
        let claims = json!({"aud": origin, "exp": now.seconds() + TOKEN_LIFETIME, "sub": contact});
        let signed = format!("{header}.{}", BASE64.encode(claims.to_string()));
        let signature = self.0.sign(&SystemRandom::new(), signed.as_bytes()).map_err(failed)?;
        Ok(format!("vapid t={signed}.{}, k={}", BASE64.encode(signature), self.public_key()))
    }
}

/// The HTTP request that delivers `message`, which is about `request_id`.
pub(super) fn to_request(
    node: &NodeContext,
    tenant: TenantId,
    request_id: Id,
    message: PushMessage,
) -> Result<OutboundRequest> {
    let PushMessage { target, payload, ttl } = message;
    let body =
        encrypt(&target, payload.as_bytes(), node.host.random(), node.host.random()).map_err(failed)?;

    let id_key = node.id_key()?;
    let key = VapidKey::derive(id_key, tenant)?;
    let authorization = key.authorization(&target.origin(), &node.settings.public_url, node.host.now())?;
    // A message replaces an undelivered one with the same topic. The push service must not learn the id.
    let topic = BASE64.encode(id_key.keyed_hash("push topic", &request_id.0).truncate().0);
    let headers = vec![
        ("authorization".into(), authorization.into()),
        ("content-encoding".into(), "aes128gcm".into()),
        ("content-type".into(), "application/octet-stream".into()),
        ("topic".into(), topic.into()),
        ("ttl".into(), ttl.to_string().into()),
        ("urgency".into(), "high".into()),
    ];
    Ok(OutboundRequest { url: target.endpoint, headers, body: Some(body.into()), max_response_size: None })
}

/// `ephemeral_key` and `salt` must be random, and used for only this message.
fn encrypt(
    target: &PushTarget,
    plaintext: &[u8],
    ephemeral_key: [u8; 32],
    salt: [u8; 16],
) -> Result<Vec<u8>, Unspecified> {
    let own_key = PrivateKey::from_private_key(&ECDH_P256, &ephemeral_key)?;
    let own_public_key = own_key.compute_public_key()?;
    let browser_key = UnparsedPublicKey::new(&ECDH_P256, target.public_key);
    let shared =
        agreement::agree(&own_key, browser_key, Unspecified, |secret| Ok(hmac(&target.auth, &[secret])))?;

    // No output is longer than one hash, so each step of HKDF is a single HMAC.
    let key_material =
        hmac(&shared, &[b"WebPush: info\0", &target.public_key, own_public_key.as_ref(), &[1]]);
    let extracted = hmac(&salt, &[&key_material]);
    let key = hmac(&extracted, &[b"Content-Encoding: aes128gcm\0", &[1]]);
    let nonce = hmac(&extracted, &[b"Content-Encoding: nonce\0", &[1]]);

    // The byte 2 marks the last record.
    let mut record = [plaintext, &[2]].concat();
    let cipher = LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &key[..16])?);
    cipher.seal_in_place_append_tag(
        Nonce::try_assume_unique_for_key(&nonce[..12])?,
        Aad::empty(),
        &mut record,
    )?;

    let key_id = own_public_key.as_ref();
    Ok([&salt[..], &RECORD_SIZE.to_be_bytes(), &[key_id.len() as u8], key_id, &record].concat())
}
