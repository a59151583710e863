//! Checkpoints: the size and root of a log, as a C2SP signed note under its tenant's key.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Serialize;

use super::wire::TreeHash;
use crate::identity::{Principal, PublicKey, TenantKey};
use crate::state::View;
use crate::{Code, Digest, Result};

/// The signature type of Ed25519 in a signed note.
const ED25519: u8 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Checkpoint {
    /// Names the log, and the key that signs for it.
    pub origin: String,
    pub size: u64,
    pub root: TreeHash,
}

/// A key name may not hold `+`, which a tenant's may. The key's hash tells apart the many
/// tenants, on many nodes, that have one name.
fn origin(key: &TenantKey) -> String {
    let fingerprint = hex::encode(&Digest::of(&key.public().0).0[..8]);
    format!("countersign/{}/{fingerprint}", key.tenant.replace('+', "%2B"))
}

fn key_id(origin: &str, key: PublicKey) -> [u8; 4] {
    let hash = Digest::of_concatenation(&[origin.as_bytes(), b"\n", &[ED25519], &key.0]);
    std::array::from_fn(|at| hash.0[at])
}

/// The tenant's public key, as signed-note libraries take it.
pub fn verifier_key(key: &TenantKey) -> String {
    let (origin, public) = (origin(key), key.public());
    let typed = BASE64_STANDARD.encode([&[ED25519][..], &public.0].concat());
    format!("{origin}+{}+{typed}", hex::encode(key_id(&origin, public)))
}

/// `GET /audit/checkpoint`
pub fn checkpoint(view: View<'_>, reader: &Principal, key: &TenantKey) -> Result<String> {
    let (log, origin) = (super::open(view, reader)?, origin(key));
    let text = Checkpoint { origin: origin.clone(), size: log.size(), root: TreeHash(log.root()) }.text();
    let signature = [&key_id(&origin, key.public())[..], &key.sign(text.as_bytes())].concat();
    Ok(format!("{text}\n— {origin} {}\n", BASE64_STANDARD.encode(signature)))
}

impl Checkpoint {
    fn text(&self) -> String {
        format!("{}\n{}\n{}\n", self.origin, self.size, self.root)
    }

    /// What a note says, whoever signed it. It may have been saved with CRLF or a byte-order mark.
    pub fn claimed(note: &str) -> Result<Self> {
        let mut lines = note.trim_start_matches('\u{feff}').lines();
        let mut read = || {
            let origin = lines.next().filter(|origin| origin.bytes().all(|byte| byte.is_ascii_graphic()))?;
            let (size, root) = (lines.next()?.parse().ok()?, TreeHash::read(lines.next()?)?);
            lines.next()?.is_empty().then(|| Self { origin: origin.to_owned(), size, root })
        };
        read().ok_or_else(|| {
            Code::Invalid.because("it is not a checkpoint: one has an origin, a size, a root and a signature")
        })
    }

    /// What a note says, if `key` signed it. Other signatures, such as a witness's, are passed over.
    pub fn open(note: &str, key: PublicKey) -> Result<Self> {
        let checkpoint = Self::claimed(note)?;
        let (text, id) = (checkpoint.text(), key_id(&checkpoint.origin, key));
        let start = format!("— {} ", checkpoint.origin);
        let mut ours = note.lines().filter_map(|line| {
            let bytes = BASE64_STANDARD.decode(line.strip_prefix(&start)?).ok()?;
            <[u8; 64]>::try_from(bytes.strip_prefix(&id)?).ok()
        });
        match ours.next() {
            Some(signature) if key.verifies(text.as_bytes(), &signature) => Ok(checkpoint),
            Some(_) => {
                Code::BadSignature.refuse("its signature does not match: it was changed after signing")
            }
            None => Code::BadSignature
                .refuse("it has no signature by this public key: check that the key is this tenant's"),
        }
    }
}
