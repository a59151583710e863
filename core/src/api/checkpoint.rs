//! Checkpoints: the size and root of an audit log, as a C2SP signed note under the tenant's key.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::base::merkle::Frontier;
use crate::base::{PublicKey, TenantKey};
use crate::{Digest, Refusal, RefusalCode};

/// The byte that identifies Ed25519 in a signed note.
const ED25519: u8 = 1;

/// A hash in the Merkle tree. It is written in base64, as transparency logs do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreeHash(pub Digest);

impl TreeHash {
    fn parse(text: &str) -> Option<Self> {
        Some(Self(Digest(BASE64_STANDARD.decode(text).ok()?.try_into().ok()?)))
    }
}

impl fmt::Display for TreeHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&BASE64_STANDARD.encode(self.0.0))
    }
}

impl Serialize for TreeHash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for TreeHash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?)
            .ok_or_else(|| serde::de::Error::custom("a hash is 32 bytes in base64"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Checkpoint {
    /// The name of the log, which is also the name of the key that signs for it.
    pub origin: String,
    pub size: u64,
    pub root: TreeHash,
}

/// The fingerprint distinguishes tenants that have the same name on different nodes. It is that of the
/// tenant's first key, so that a rotation does not change the origin.
pub(super) fn log_origin(key: &TenantKey) -> String {
    // A tenant's name may contain `+`, but the name of a key in a signed note may not.
    let name = key.tenant.replace('+', "%2B");
    format!("countersign/{name}/{}", fingerprint(key.first_key()))
}

fn fingerprint(key: PublicKey) -> String {
    hex::encode(&Digest::of(&key.0).0[..8])
}

/// Whether the log with this `origin` began under `key`.
pub(crate) fn is_first_key_of(origin: &str, key: PublicKey) -> bool {
    origin.rsplit_once('/').is_some_and(|(_, suffix)| suffix == fingerprint(key))
}

fn key_id(origin: &str, key: PublicKey) -> [u8; 4] {
    let hash = Digest::of_concatenation(&[origin.as_bytes(), b"\n", &[ED25519], &key.0]);
    std::array::from_fn(|index| hash.0[index])
}

/// The tenant's public key in the form that libraries for signed notes take.
pub fn verifier_key(key: &TenantKey) -> String {
    let origin = log_origin(key);
    let id = hex::encode(key_id(&origin, key.public()));
    let typed_key = BASE64_STANDARD.encode([&[ED25519][..], &key.public().0].concat());
    format!("{origin}+{id}+{typed_key}")
}

impl Checkpoint {
    /// The signed note for the current state of `log`.
    pub fn sign(log: &Frontier, key: &TenantKey) -> String {
        let checkpoint = Self { origin: log_origin(key), size: log.size(), root: TreeHash(log.root()) };
        let text = checkpoint.signed_text();
        let signature = [&key_id(&checkpoint.origin, key.public())[..], &key.sign(text.as_bytes())].concat();
        format!("{text}\n— {} {}\n", checkpoint.origin, BASE64_STANDARD.encode(signature))
    }

    fn signed_text(&self) -> String {
        format!("{}\n{}\n{}\n", self.origin, self.size, self.root)
    }

    /// Parses a note without checking who signed it. The note may have CRLF or a byte-order mark.
    pub fn parse_unverified(note: &str) -> Result<Self, Refusal> {
        Self::parse_lines(note.trim_start_matches('\u{feff}').lines()).ok_or_else(|| {
            Refusal::invalid("it is not a checkpoint: one has an origin, a size, a root and a signature")
        })
    }

    fn parse_lines(mut lines: std::str::Lines<'_>) -> Option<Self> {
        let origin = lines.next().filter(|origin| origin.bytes().all(|byte| byte.is_ascii_graphic()))?;
        let size = lines.next()?.parse().ok()?;
        let root = TreeHash::parse(lines.next()?)?;
        lines.next()?.is_empty().then(|| Self { origin: origin.to_owned(), size, root })
    }

    /// Parses a note that `key` must have signed. Other signatures, such as a witness's, are ignored.
    pub fn verify(note: &str, key: PublicKey) -> Result<Self, Refusal> {
        let checkpoint = Self::parse_unverified(note)?;
        let id = key_id(&checkpoint.origin, key);
        let line_start = format!("— {} ", checkpoint.origin);
        let signature = note.lines().find_map(|line| {
            let bytes = BASE64_STANDARD.decode(line.strip_prefix(&line_start)?).ok()?;
            <[u8; 64]>::try_from(bytes.strip_prefix(&id)?).ok()
        });

        let problem = match signature {
            Some(signature) if key.verifies(checkpoint.signed_text().as_bytes(), &signature) => {
                return Ok(checkpoint);
            }
            Some(_) => "its signature does not match: it was changed after signing",
            None => {
                "it has no signature by this public key: check that the key is this tenant's and is not newer \
                 than the checkpoint"
            }
        };
        Err(Refusal::new(RefusalCode::BadSignature, problem))
    }
}
