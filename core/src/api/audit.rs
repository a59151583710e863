//! The JSON of the audit routes, and the lines of an export.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Write as _;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{PageSize, TreeHash};
use crate::model::AuditEvent;
use crate::{Error, Id, Label, Result, Timestamp};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuditQuery {
    /// The index to start at.
    pub from: Option<u64>,
    #[schemars(range(min = 1, max = PageSize::STANDARD.max))]
    pub limit: Option<usize>,
    /// Lists only the entries of this request.
    pub request: Option<Id>,
    /// Stops at the checkpoint of this size, and gives each entry its `proof`.
    pub size: Option<u64>,
    /// Lists only the entries from this time on.
    pub since: Option<Timestamp>,
    /// Lists only the entries before this time.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditList {
    pub entries: Vec<EntryLine>,
    /// The `from` of the next page.
    pub next: Option<u64>,
}

/// An audit entry as it is listed and exported: the fields of its leaf, then `leaf`, then any `proof`.
///
/// It is one line of printable ASCII, so that no terminal interprets it and no editor re-encodes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct EntryLine(Box<RawValue>);

impl EntryLine {
    pub(crate) fn new(leaf: &[u8], proof: Option<&[TreeHash]>) -> Result<Self> {
        Self::format(leaf, proof)
            .and_then(|line| RawValue::from_string(line).ok())
            .map(Self)
            .ok_or_else(|| Error::integrity("an entry of the audit log is not JSON"))
    }

    /// `None` if `leaf` cannot be a JSON object.
    pub(crate) fn format(leaf: &[u8], proof: Option<&[TreeHash]>) -> Option<String> {
        let mut line = String::with_capacity(leaf.len() * 3);
        let unclosed_object = std::str::from_utf8(leaf).ok()?.strip_suffix('}')?;
        push_as_ascii(&mut line, unclosed_object)?;
        write!(line, r#","leaf":"{}""#, BASE64_STANDARD.encode(leaf)).ok()?;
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

/// Appends JSON text to `line`, writing each character above `~` as an escape.
fn push_as_ascii(line: &mut String, mut json: &str) -> Option<()> {
    while let Some(position) = json.bytes().position(|byte| byte > b'~') {
        line.push_str(&json[..position]);
        let mut rest = json[position..].chars();
        for unit in rest.next()?.encode_utf16(&mut [0; 2]) {
            write!(line, "\\u{unit:04x}").ok()?;
        }
        json = rest.as_str();
    }
    line.push_str(json);
    Some(())
}

impl JsonSchema for EntryLine {
    fn schema_name() -> Cow<'static, str> {
        "Entry".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "object",
            "description": "An entry of the audit log. Its other fields depend on its event.",
            "required": ["index", "event", "at", "leaf"],
            "additionalProperties": true,
            "properties": {
                "index": generator.subschema_for::<u64>(),
                "event": generator.subschema_for::<AuditEvent>(),
                "at": generator.subschema_for::<Timestamp>(),
                "leaf": {"type": "string", "description": "The bytes that the tree hashes, in base64."},
            },
        })
    }
}

/// The first line of an export.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExportHeader {
    /// The signed note.
    pub checkpoint: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProofQuery {
    /// Asks for the inclusion proof of this entry.
    pub index: Option<u64>,
    /// Asks for the consistency proof from this size.
    pub old_size: Option<u64>,
    /// The default is the size of the log.
    pub size: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Proof {
    pub size: u64,
    /// Each hash is in base64.
    #[schemars(with = "Vec<String>")]
    pub hashes: Vec<TreeHash>,
}

crate::string_enum! {
    /// The interval between the points of a summary's series.
    pub enum Step {
        Hour = "hour",
        Day = "day",
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SummaryQuery {
    pub since: Option<Timestamp>,
    pub step: Option<Step>,
}

/// How the gate is being used. `events`, `voters` and `series` count the entries since `since`.
/// The other fields are about the requests that were created since then.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub since: Option<Timestamp>,
    pub until: Timestamp,
    #[schemars(with = "BTreeMap<String, u64>")]
    pub events: BTreeMap<AuditEvent, u64>,
    pub requests: u64,
    /// Null if people decided none of the requests.
    pub time_to_decide: Option<TimeToDecide>,
    /// The share of the requests that expired.
    pub expiry_rate: f64,
    /// The number of logged replay attempts for each request.
    pub replay_rate: f64,
    /// The most active voter is first.
    pub voters: Vec<Voter>,
    pub releases: u64,
    pub releases_without_outcome: u64,
    /// The newest of the releases without an outcome.
    pub without_outcome: Vec<Id>,
    pub step: Step,
    /// The oldest point is first. Steps in which nothing was logged are left out.
    pub series: Vec<Point>,
}

/// The time from a submit to the vote that first decided it. Percentiles have two significant digits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TimeToDecide {
    pub count: u64,
    pub median_ms: u64,
    pub p90_ms: u64,
    pub max_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Voter {
    pub name: Label,
    pub approvals: u64,
    pub denials: u64,
}

/// What was logged in the hour or UTC day that starts at `at`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
