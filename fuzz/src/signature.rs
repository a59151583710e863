//! Fuzzes the verification of signed API calls. The input is the timestamp header, the signature header and
//! the body, separated by newlines.
//!
//! Only the signature that the key's holder would make may pass. Every accepted spelling of that signature
//! must have the same nonce, because otherwise a call could be replayed under another spelling.

use std::sync::LazyLock;

use bytes::Bytes;
use countersign_core::base::PublicKey;
use countersign_core::base::signature::{Signature, SigningSecret};
use countersign_core::model::{
    Credential, CredentialState, PrincipalRef, Provenance, SignedPayload, VerificationKey,
};
use countersign_core::{Id, IdKey, Label, Name, Serial, Timestamp};
use ed25519_dalek::SigningKey;

/// The signatures in the corpus were made at this time.
const NOW_SECONDS: u64 = 1_800_000_000;
const METHOD: &str = "POST";
const TARGET: &str = "target";

static ID_KEY: LazyLock<IdKey> = LazyLock::new(|| IdKey::new(&[7; 32]));
static HOLDERS: LazyLock<[KeyHolder; 2]> = LazyLock::new(|| [KeyHolder::hmac(), KeyHolder::ed25519()]);

pub fn fuzz(input: &[u8]) -> bool {
    let call = parse_input(input);

    if let Some(header) = &call.signature
        && let Ok(signature) = header.parse::<Signature>()
    {
        assert_eq!(signature.to_string().parse(), Ok(signature));
    }
    HOLDERS.iter().any(|holder| holder.check(&call))
}

fn parse_input(input: &[u8]) -> SignedPayload {
    let to_header = |line| String::from_utf8_lossy(line).into_owned();

    let mut parts = input.splitn(3, |&byte| byte == b'\n');
    let timestamp = parts.next().map(to_header);
    let signature = parts.next().map(to_header);
    let body = Bytes::copy_from_slice(parts.next().unwrap_or_default());
    SignedPayload { timestamp, signature, nonce: None, method: METHOD.into(), target: TARGET.into(), body }
}

/// A signing secret, and the stored credential that verifies its signatures.
struct KeyHolder {
    secret: SigningSecret,
    credential: Credential,
}

impl KeyHolder {
    fn hmac() -> Self {
        let secret = "secret".into();
        let key = VerificationKey::hmac(&secret);
        Self { secret: SigningSecret::Hmac(secret), credential: credential_with(key) }
    }

    fn ed25519() -> Self {
        let private_key = SigningKey::from_bytes(&[7; 32]);
        let key = VerificationKey::Ed25519(PublicKey::from(&private_key));
        Self { secret: SigningSecret::Ed25519(private_key.into()), credential: credential_with(key) }
    }

    /// Returns whether the call verifies under this credential, and panics if it should not have.
    fn check(&self, call: &SignedPayload) -> bool {
        let now = Timestamp::from_seconds(NOW_SECONDS);
        let verify = |call: &SignedPayload| call.verify(&self.credential, &ID_KEY, now);
        let Ok(verified) = verify(call) else { return false };

        let evidence = verified.evidence();
        let genuine = self.secret.sign(evidence.timestamp, METHOD, TARGET, &call.body).to_string();
        assert_eq!(evidence.signature, genuine);

        let canonical_call = SignedPayload { signature: Some(genuine), ..call.clone() };
        assert_eq!(verify(&canonical_call).unwrap().nonce(), verified.nonce());
        true
    }
}

fn credential_with(key: VerificationKey) -> Credential {
    Credential {
        id: Id::default(),
        serial: Serial(1),
        holder: PrincipalRef { serial: Serial(1), name: Name::from_static("approver1") },
        key,
        label: None,
        provenance: Provenance { issued_by: Label::from_static("admin"), parent: None, expires_at: None },
        created_at: Timestamp::default(),
        state: CredentialState::Active,
        unused: false,
        retired: None,
        outlived: None,
        invite: None,
    }
}
