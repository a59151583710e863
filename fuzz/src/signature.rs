//! The two signature headers, a line each, and then a body. Only the holder's own signature passes,
//! and no other spelling of it has another nonce.

use std::sync::LazyLock;

use bytes::Bytes;
use countersign_core::identity::signature::{Signature, SigningSecret};
use countersign_core::identity::{Credential, PublicKey, SignedCall, Signer};
use countersign_core::{Id, TenantId, Timestamp, Vault};
use ed25519_dalek::SigningKey;
use serde_json::json;

const NOW: u64 = 1_800_000_000;

static VAULT: LazyLock<Vault> = LazyLock::new(|| Vault::new(&[7; 32]).unwrap());

static HOLDERS: LazyLock<[(SigningSecret, Credential); 2]> = LazyLock::new(|| {
    let unsigned: Credential = serde_json::from_value(json!({
        "id": Id::default(), "serial": 1, "holder": {"name": "approver1", "serial": 1}, "signer": "None",
        "lineage": {"issued_by": "admin"}, "created_at": Timestamp::default(), "state": "active", "unused": false,
    }))
    .unwrap();
    let (secret, key) = ("secret".into(), SigningKey::from_bytes(&[7; 32]));
    let (hmac, ed25519) =
        (Signer::hmac(&VAULT, TenantId::DEFAULT, &secret), Signer::Ed25519(PublicKey::from(&key)));
    [(SigningSecret::Hmac(secret), hmac), (SigningSecret::Ed25519(key.into()), ed25519)]
        .map(|(secret, signer)| (secret, Credential { signer, ..unsigned.clone() }))
});

pub fn fuzz(input: &[u8]) -> bool {
    let mut parts = input.splitn(3, |&byte| byte == b'\n');
    let mut header = || parts.next().map(|line| String::from_utf8_lossy(line).into_owned());
    let (timestamp, signature) = (header(), header());
    if let Some(Ok(parsed)) = signature.as_deref().map(str::parse::<Signature>) {
        assert_eq!(parsed.to_string().parse(), Ok(parsed));
    }
    let body = Bytes::copy_from_slice(parts.next().unwrap_or_default());
    let call = SignedCall { timestamp, signature, method: "POST".into(), target: "target".into(), body };
    HOLDERS.iter().any(|(secret, credential)| {
        let verify = |call: &SignedCall| {
            call.verify(credential, &VAULT, TenantId::DEFAULT, Timestamp::from_seconds(NOW))
        };
        let Ok(verified) = verify(&call) else { return false };
        let own = secret.sign(verified.evidence().timestamp, "POST", "target", &call.body).to_string();
        assert_eq!(verified.evidence().signature, own);
        assert_eq!(
            verify(&SignedCall { signature: Some(own), ..call.clone() }).unwrap().nonce(),
            verified.nonce()
        );
        true
    })
}
