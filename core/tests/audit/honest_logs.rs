//! Every log that an honest node writes passes verification, and reveals no secret.

use countersign_core::RefusalCode;
use countersign_core::verify::{Releases, Signatures, extract_note};
use serde_json::{Value, json};

use crate::export::verify;
use crate::sample_log::SampleLog;
use crate::tenant::TestTenant;

#[test]
fn every_entry_of_an_honest_log_is_verified() {
    let export = SampleLog::new().tenant.export();
    let report = verify(&export);
    assert_eq!(report.findings, []);
    assert!(report.ok);
    assert_eq!(report.entries, export.len() as u64 - 1);
}

#[test]
fn the_report_counts_the_signatures_that_could_not_be_checked() {
    let report = verify(&SampleLog::new().tenant.export());
    assert_eq!(report.votes, Signatures { verified: 19, hmac: 1, withheld: 1 });
    assert_eq!(report.releases, Releases { by_votes: 9, by_grant: 3, by_policy: 1, on_unchecked_votes: 2 });
}

#[test]
fn the_report_says_who_issued_each_key_that_voted() {
    let keys = verify(&SampleLog::new().tenant.export()).keys;
    for voter in ["approver1", "peer:acme"] {
        let key = keys.iter().find(|key| key.principal.as_str() == voter).expect(voter);
        assert_eq!(key.issued_by.as_str(), "admin");
    }
}

#[test]
fn exported_entries_are_printable_ascii_even_if_a_reason_is_not() {
    let tenant = SampleLog::new().tenant;
    assert!(json!(tenant.entries()).to_string().contains("vu ✓"));
    for line in &tenant.export()[1..] {
        assert!(line.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{line}");
    }
}

#[test]
fn the_log_holds_no_arguments_summary_salt_or_secret() {
    let text = json!(SampleLog::new().tenant.entries()).to_string();
    assert!(!text.contains("private-"), "the log has arguments, a summary or a webhook's URL");
    assert!(!text.contains("abababab"), "the log has a salt");
}

#[test]
fn a_reformatted_export_gets_the_same_report() {
    let original = SampleLog::new().tenant.export();

    // Parsing and printing each line sorts its keys and removes its escapes, as `jq` would.
    let reformat = |line: &String| format!("{}\r\n", serde_json::from_str::<Value>(line).unwrap());
    let mut reformatted = Vec::from_iter(original.iter().map(reformat));
    reformatted[0].insert(0, '\u{feff}');
    reformatted.extend(["\r\n".into(), String::new()]);

    assert_eq!(json!(verify(&reformatted)), json!(verify(&original)));
}

#[test]
fn an_export_that_was_saved_as_utf_16_is_refused() {
    assert!(extract_note(b"\xff\xfe{\0").unwrap_err().message.contains("UTF-16"));
}

#[test]
fn a_log_verifies_after_a_principal_is_deleted_and_created_again() {
    let mut tenant = TestTenant::new();
    tenant.enrol("approver1", "approver");
    let id = tenant.submit("deploy");
    tenant.approve("approver1", id);

    tenant.delete_principal("approver1");
    // In the same second, the same API calls would be replays.
    tenant.advance_clock(1);
    tenant.enrol("approver1", "approver");

    tenant.consume(id, "first").unwrap_err();
    tenant.approve("approver1", id);
    tenant.consume(id, "first").unwrap();
    assert_eq!(verify(&tenant.export()).findings, []);
}

#[test]
fn a_log_verifies_with_an_agent_id_that_is_over_the_limit_in_lower_case() {
    let mut tenant = TestTenant::new();
    // This letter takes two bytes, and three in lower case.
    let id = tenant.submit_as(&"İ".repeat(128), "deploy");
    tenant.vote("admin", id, json!({"decision": "approve", "remember": "forever"}));
    assert_eq!(verify(&tenant.export()).findings, []);
}

#[test]
fn a_log_verifies_with_the_longest_name_that_a_peer_may_have() {
    let mut tenant = TestTenant::new();
    assert!(tenant.add_peer(&"p".repeat(252)).unwrap_err().is(RefusalCode::Invalid));
    tenant.add_peer(&"p".repeat(251)).unwrap();
    assert_eq!(verify(&tenant.export()).findings, []);
}
