//! Parses one line of an export. The fields that a person reads on a line must be those of its leaf.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Deserialize;

use super::Checked;
use crate::Json;
use crate::api::{EntryLine, TreeHash};
use crate::base::text::{quote, shorten};
use crate::model::Entry;

pub(super) struct Line {
    pub leaf: Vec<u8>,
    pub proof: Vec<TreeHash>,
    pub entry: Entry,
}

impl Line {
    pub fn parse(text: &[u8]) -> Checked<Self> {
        #[derive(Deserialize)]
        struct LeafAndProof {
            leaf: String,
            proof: Vec<TreeHash>,
        }
        let LeafAndProof { leaf, proof } =
            serde_json::from_slice(text).map_err(|error| unreadable("the JSON", error))?;
        let leaf = BASE64_STANDARD.decode(leaf).map_err(|error| unreadable("the leaf", error))?;
        let entry = serde_json::from_slice(&leaf).map_err(|error| unreadable("the leaf", error))?;

        let expected = EntryLine::format(&leaf, Some(&proof)).ok_or("the leaf is not a JSON object")?;
        if expected.as_bytes() != text {
            check_same_fields(text, expected.as_bytes())?;
        }
        Ok(Self { leaf, proof, entry })
    }

    /// The index that a line claims to have, without any verification.
    pub fn claimed_index(text: &[u8]) -> Option<u64> {
        #[derive(Deserialize)]
        struct Indexed {
            index: u64,
        }
        serde_json::from_slice(text).ok().map(|Indexed { index }| index)
    }
}

/// Compares canonical values, since the export may have been through a tool that reformats or sorts JSON.
fn check_same_fields(line: &[u8], expected: &[u8]) -> Checked {
    let shown = canonical_fields(line)?;
    let signed = canonical_fields(expected)?;
    match shown.keys().chain(signed.keys()).find(|name| shown.get(*name) != signed.get(*name)) {
        Some(name) => Err(format!("the field {} differs from the leaf", quote(name))),
        None => Ok(()),
    }
}

fn canonical_fields(text: &[u8]) -> Checked<BTreeMap<String, Json>> {
    let canonical = Json::parse(text).map_err(|refusal| unreadable("the line", refusal))?;
    serde_json::from_str(canonical.as_str()).map_err(|error| unreadable("the line", error))
}

fn unreadable(what: &str, error: impl ToString) -> String {
    format!("{what} cannot be read ({})", shorten(&error.to_string(), 200).escape_debug())
}
