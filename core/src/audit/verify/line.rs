//! One line of an export. What a person reads on it is what its leaf says, or it is refused.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Deserialize;

use super::Checked;
use crate::Json;
use crate::audit::Entry;
use crate::audit::wire::{Logged, TreeHash};
use crate::name::{quote, shorten};

pub(super) struct Line {
    pub leaf: Vec<u8>,
    pub proof: Vec<TreeHash>,
    pub entry: Entry,
}

fn unreadable(what: &str, error: impl ToString) -> String {
    format!("{what} cannot be read ({})", shorten(&error.to_string(), 200).escape_debug())
}

/// A line's fields by meaning, so that it may have been through a tool that spaces or sorts JSON.
fn fields(text: &[u8]) -> Checked<BTreeMap<String, Json>> {
    let strict = Json::parse(text).map_err(|refusal| unreadable("the line", refusal))?;
    serde_json::from_str(strict.as_str()).map_err(|error| unreadable("the line", error))
}

impl Line {
    pub fn read(text: &[u8]) -> Checked<Self> {
        #[derive(Deserialize)]
        struct Sealed {
            leaf: String,
            proof: Vec<TreeHash>,
        }
        let Sealed { leaf, proof } =
            serde_json::from_slice(text).map_err(|error| unreadable("the JSON", error))?;
        let leaf = BASE64_STANDARD.decode(leaf).map_err(|error| unreadable("the leaf", error))?;
        let entry = serde_json::from_slice(&leaf).map_err(|error| unreadable("the leaf", error))?;
        let faithful = Logged::spell(&leaf, Some(&proof)).ok_or("the leaf is not a JSON object")?;
        if faithful.as_bytes() != text {
            let (shown, signed) = (fields(text)?, fields(faithful.as_bytes())?);
            if let Some(name) =
                shown.keys().chain(signed.keys()).find(|name| shown.get(*name) != signed.get(*name))
            {
                return Err(format!("the field {} differs from the leaf", quote(name)));
            }
        }
        Ok(Self { leaf, proof, entry })
    }

    /// The index that a line claims.
    pub fn index_in(text: &[u8]) -> Option<u64> {
        #[derive(Deserialize)]
        struct Placed {
            index: u64,
        }
        serde_json::from_slice(text).ok().map(|Placed { index }| index)
    }
}
