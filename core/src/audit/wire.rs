//! The JSON of the audit routes and of an export, shared by the server and its clients.

use std::collections::BTreeMap;
use std::fmt::Write as _;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::AuditEvent;
use crate::{Code, Digest, Id, Label, Result, Timestamp, words};

/// A hash of the tree, written in base64 as transparency logs do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreeHash(pub Digest);

impl TreeHash {
    pub(super) fn read(text: &str) -> Option<Self> {
        Some(Self(Digest(BASE64_STANDARD.decode(text).ok()?.try_into().ok()?)))
    }
}

impl std::fmt::Display for TreeHash {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&BASE64_STANDARD.encode(self.0.0))
    }
}

impl Serialize for TreeHash {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for TreeHash {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Self::read(&String::deserialize(input)?)
            .ok_or_else(|| serde::de::Error::custom("a hash is 32 bytes in base64"))
    }
}

/// `GET /audit`
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AuditQuery {
    pub from: Option<u64>,
    pub limit: Option<usize>,
    pub request: Option<Id>,
    /// Stops at the checkpoint of this size, and gives each entry its `proof`.
    pub size: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditList {
    pub entries: Vec<Logged>,
    /// The `from` of the next page.
    pub next: Option<u64>,
}

/// An entry as it is listed and exported: the fields of its leaf, then `leaf`, then any `proof`.
///
/// It is one line of printable ASCII, so that no terminal acts on it and no editor recodes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Logged(Box<RawValue>);

impl Logged {
    pub(super) fn new(leaf: &[u8], proof: Option<&[TreeHash]>) -> Result<Self> {
        Self::spell(leaf, proof)
            .and_then(|line| RawValue::from_string(line).ok())
            .map(Self)
            .ok_or_else(|| Code::IntegrityFailed.because("an entry of the audit log is not JSON"))
    }

    pub(super) fn spell(leaf: &[u8], proof: Option<&[TreeHash]>) -> Option<String> {
        let mut rest = std::str::from_utf8(leaf).ok()?.strip_suffix('}')?;
        let mut line = String::with_capacity(leaf.len() * 3);
        while let Some(at) = rest.bytes().position(|byte| byte > b'~') {
            line.push_str(&rest[..at]);
            let mut after = rest[at..].chars();
            for unit in after.next()?.encode_utf16(&mut [0; 2]) {
                write!(line, "\\u{unit:04x}").ok()?;
            }
            rest = after.as_str();
        }
        write!(line, r#"{rest},"leaf":"{}""#, BASE64_STANDARD.encode(leaf)).ok()?;
        if let Some(proof) = proof {
            write!(line, r#","proof":{}"#, serde_json::to_string(proof).ok()?).ok()?;
        }
        line.push('}');
        Some(line)
    }

    pub fn as_str(&self) -> &str {
        self.0.get()
    }
}

/// The first line of an export.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExportHead {
    /// The signed note.
    pub checkpoint: String,
}

/// `GET /audit/proof`: inclusion with `index`, or consistency with `old_size`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProofQuery {
    pub index: Option<u64>,
    pub old_size: Option<u64>,
    /// Defaults to the size of the log.
    pub size: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proof {
    pub size: u64,
    pub hashes: Vec<TreeHash>,
}

words! {
    pub enum Step {
        Hour = "hour",
        Day = "day",
    }
}

/// `GET /audit/summary`
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SummaryQuery {
    pub since: Option<Timestamp>,
    pub step: Option<Step>,
}

/// How the gate is being used. `events`, `voters` and `series` count the entries since `since`.
/// The rest is about the requests that were made since then.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub since: Option<Timestamp>,
    pub until: Timestamp,
    pub events: BTreeMap<AuditEvent, u64>,
    pub requests: u64,
    /// `None` if people decided none of them.
    pub time_to_decide: Option<TimeToDecide>,
    /// The share of the requests that expired, and the replays logged per request.
    pub expiry_rate: f64,
    pub replay_rate: f64,
    /// The busiest first.
    pub voters: Vec<Voter>,
    pub releases: u64,
    pub releases_without_outcome: u64,
    /// The newest of those.
    pub without_outcome: Vec<Id>,
    pub step: Step,
    /// Oldest first. Steps in which nothing was logged are left out.
    pub series: Vec<Point>,
}

/// From submit to the vote that first decided. The percentiles keep two significant digits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeToDecide {
    pub count: u64,
    pub median_ms: u64,
    pub p90_ms: u64,
    pub max_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Voter {
    pub name: Label,
    pub approvals: u64,
    pub denials: u64,
}

/// What was logged in the hour or day, in UTC, that starts `at`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    pub at: Timestamp,
    pub requested: u64,
    pub approved: u64,
    pub denied: u64,
    pub expired: u64,
    pub cancelled: u64,
    pub consumed: u64,
    pub replays: u64,
}
