//! Exports a test tenant's log, and verifies an export as an auditor would.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_core::api::{AuditQuery, Checkpoint};
use countersign_core::base::encoding::encode;
use countersign_core::queries::audit;
use countersign_core::state::table;
use countersign_core::verify::{Report, Verifier, extract_note};
use serde_json::{Value, json};

use crate::stored_log::write_log;
use crate::tenant::{TENANT, TestTenant, own_public_key};

impl TestTenant {
    pub fn checkpoint(&self) -> String {
        audit::checkpoint(self.view(), &self.principal("admin")).unwrap()
    }

    /// The lines of an export. The pages are small, so that exports cross page boundaries.
    pub fn export(&self) -> Vec<String> {
        let note = self.checkpoint();
        let size = Some(Checkpoint::parse_unverified(&note).unwrap().size);

        let mut lines = vec![json!({"checkpoint": note}).to_string()];
        let mut from = Some(0);
        while from.is_some() {
            let query = AuditQuery { from, size, limit: Some(7), ..AuditQuery::default() };
            let page = audit::list(self.view(), &self.principal("admin"), &query).unwrap();
            lines.extend(page.entries.iter().map(|entry| entry.as_str().to_owned()));
            from = page.next;
        }
        lines
    }

    pub fn entries(&self) -> Vec<Value> {
        self.export()[1..].iter().map(|line| decode_leaf(line)).collect()
    }

    /// Replaces the log with `entries` under a valid tree, as a holder of the master key could.
    pub fn replace_log(&mut self, entries: Vec<Value>) {
        let leaves = entries.into_iter().enumerate().map(|(index, mut entry)| {
            entry["index"] = json!(index);
            entry.to_string().into_bytes()
        });
        let mut counters = self.view().counters().unwrap();
        counters.audit_log = write_log(&mut self.state, leaves);
        self.state.0.insert(table::COUNTERS.key(TENANT, &()), encode(&counters));
    }
}

/// The entry in the `leaf` field of an export's line.
pub fn decode_leaf(line: &str) -> Value {
    let line: Value = serde_json::from_str(line).unwrap();
    serde_json::from_slice(&BASE64_STANDARD.decode(line["leaf"].as_str().unwrap()).unwrap()).unwrap()
}

pub fn verify(export: &[String]) -> Report {
    run_verifier(export, None)
}

/// Also checks that the log grew from `earlier`, which is a checkpoint or the first line of an export.
pub fn verify_since(export: &[String], earlier: &str) -> Report {
    run_verifier(export, Some(open_checkpoint(earlier)))
}

fn open_checkpoint(text: &str) -> Checkpoint {
    Checkpoint::verify(&extract_note(text.as_bytes()).unwrap(), own_public_key()).unwrap()
}

fn run_verifier(export: &[String], earlier: Option<Checkpoint>) -> Report {
    let mut verifier = Verifier::new(open_checkpoint(&export[0]), earlier, own_public_key());
    for line in &export[1..] {
        if !verifier.read_line(line.as_bytes()) {
            break;
        }
    }
    verifier.finish()
}
