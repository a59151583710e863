//! Logs that a dishonest node could sign. Their tree is valid, so only replaying the entries finds the lie.
//!
//! Each test edits the sample log, and names the entry that the verifier must report.

mod changes;
mod grants;
mod releases;
mod voters;
mod votes;

use countersign_core::Id;
use serde_json::{Value, json};

use crate::export::verify;
use crate::sample_log::SampleLog;
use crate::tenant::TestTenant;

const CREATED: &str = "APPROVAL_REQUEST_CREATED";
const VOTE: &str = "APPROVAL_DECISION_RECORDED";
const WITHDRAWAL: &str = "APPROVAL_DECISION_WITHDRAWN";
const QUORUM_MET: &str = "APPROVAL_QUORUM_MET";
const RELEASE: &str = "APPROVAL_CONSUMED";

/// The entries of a log that is being forged. A method that returns a number returns an entry's index.
struct Forgery {
    entries: Vec<Value>,
}

impl Forgery {
    fn find(&self, is_wanted: impl Fn(&Value) -> bool) -> usize {
        self.entries.iter().position(is_wanted).unwrap()
    }

    fn first(&self, event: &str) -> usize {
        self.find(|entry| entry["event"] == event)
    }

    /// The first entry with `event` that is about the request `id`.
    fn entry_of(&self, id: Id, event: &str) -> usize {
        self.find(|entry| entry["request_id"] == json!(id) && entry["event"] == event)
    }

    /// Sets the field at a path such as `evidence.body`, and returns `index`.
    fn set(&mut self, index: usize, path: &str, value: Value) -> usize {
        let mut field = &mut self.entries[index];
        for name in path.split('.') {
            field = &mut field[name];
        }
        *field = value;
        index
    }

    /// Inserts a copy of the entry `original` before the entry `index`, and returns the latter's new index.
    fn insert_copy_before(&mut self, index: usize, original: usize) -> usize {
        self.entries.insert(index, self.entries[original].clone());
        index + 1
    }

    fn append_copy(&mut self, original: usize) -> usize {
        self.entries.push(self.entries[original].clone());
        self.entries.len() - 1
    }

    /// Replaces the entry `index` with a release that has the fields of the entry `approval`.
    fn replace_with_release(&mut self, index: usize, approval: usize) -> usize {
        self.entries[index] = self.entries[approval].clone();
        self.set(index, "event", json!(RELEASE))
    }
}

/// `forge` edits the sample log, and returns the index of the entry that must be reported with `problem`.
#[track_caller]
fn assert_reported(problem: &str, forge: impl FnOnce(&mut Forgery, &SampleLog) -> usize) {
    assert_reported_in(SampleLog::new().tenant, problem, |log| forge(log, &SampleLog::new()));
}

#[track_caller]
fn assert_reported_in(mut tenant: TestTenant, problem: &str, forge: impl FnOnce(&mut Forgery) -> usize) {
    let mut log = Forgery { entries: tenant.entries() };
    let index = forge(&mut log) as u64;
    tenant.replace_log(log.entries);

    let report = verify(&tenant.export());
    let is_reported = report
        .findings
        .iter()
        .any(|finding| finding.entry == Some(index) && finding.problem.contains(problem));
    assert!(is_reported, "expected {problem:?} for entry {index}, and found {:#?}", report.findings);
    assert!(!report.ok);
}
