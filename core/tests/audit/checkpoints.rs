//! The signature on a checkpoint, and what an earlier checkpoint proves about a later export.

use countersign_core::api::{Checkpoint, verifier_key};
use signed_note::{Note, StandardVerifier, VerifierList};

use crate::export::{verify, verify_since};
use crate::tenant::{TestTenant, own_public_key, tenant_key};

#[test]
fn a_checkpoint_verifies_however_it_was_saved_or_cosigned() {
    let note = TestTenant::with_37_entries().checkpoint();
    let saved_on_windows = format!("\u{feff}{}", note.replace('\n', "\r\n"));
    let cosigned = note.replace("\n\n", "\n\n— witness AAAAAAAA\n");
    for text in [&note, &saved_on_windows, &cosigned, note.trim_end()] {
        assert_eq!(Checkpoint::verify(text, own_public_key()).unwrap().size, 37);
    }
}

#[test]
fn a_changed_checkpoint_is_refused() {
    let changed = TestTenant::with_37_entries().checkpoint().replace("\n37\n", "\n36\n");
    let refusal = Checkpoint::verify(&changed, own_public_key()).unwrap_err();
    assert!(refusal.message.contains("changed after signing"), "{refusal}");
}

#[test]
fn a_checkpoint_is_refused_under_another_tenants_key() {
    let refusal =
        Checkpoint::verify(&TestTenant::new().checkpoint(), tenant_key("acme").public()).unwrap_err();
    assert!(refusal.message.contains("no signature by this public key"), "{refusal}");
}

#[test]
fn text_that_is_not_a_checkpoint_is_refused() {
    let refusal = Checkpoint::verify("hello", own_public_key()).unwrap_err();
    assert!(refusal.message.contains("not a checkpoint"), "{refusal}");
}

#[test]
fn another_implementation_accepts_the_checkpoint_whatever_the_tenants_name() {
    let tenant = TestTenant::new();
    let log = tenant.view().counters().unwrap().audit_log;
    for name in ["default", "ops+eu@example.com"] {
        let key = tenant_key(name);
        let text = Checkpoint::sign(&log, &key);

        let note = Note::from_bytes(text.as_bytes()).unwrap();
        let verifier = StandardVerifier::new(&verifier_key(&key)).unwrap();
        let (verified_signatures, _) = note.verify(&VerifierList::new(vec![Box::new(verifier)])).unwrap();
        assert_eq!(verified_signatures.len(), 1);

        let checkpoint = tlog_tiles::Checkpoint::from_bytes(note.text()).unwrap();
        assert_eq!(checkpoint.size(), log.size());
        assert_eq!(checkpoint.hash().0, log.root().0);
        assert!(checkpoint.origin().starts_with(&format!("countersign/{}/", name.replace('+', "%2B"))));
    }
}

#[test]
fn an_export_is_consistent_with_its_own_checkpoint() {
    let tenant = TestTenant::with_37_entries();
    assert_eq!(verify_since(&tenant.export(), &tenant.checkpoint()).grew_from, Some(37));
}

#[test]
fn an_earlier_export_proves_that_the_log_only_grew() {
    let mut tenant = TestTenant::with_37_entries();
    let earlier = tenant.export();
    tenant.submit("deploy");

    let report = verify_since(&tenant.export(), &earlier[0]);
    assert!(report.ok);
    assert_eq!(report.grew_from, Some(37));
}

#[test]
fn a_checkpoint_of_a_longer_log_reveals_a_truncation() {
    let mut tenant = TestTenant::with_37_entries();
    let shorter = tenant.export();
    tenant.submit("deploy");
    assert!(verify_since(&shorter, &tenant.checkpoint()).findings[0].problem.contains("cut back"));
}

#[test]
fn only_an_earlier_checkpoint_reveals_a_rewritten_log() {
    let mut tenant = TestTenant::with_37_entries();
    let earlier = tenant.checkpoint();
    tenant.submit("deploy");

    let mut entries = tenant.entries();
    entries.remove(20);
    tenant.replace_log(entries);
    assert!(verify(&tenant.export()).ok);

    let report = verify_since(&tenant.export(), &earlier);
    assert!(!report.ok);
    assert_eq!(report.grew_from, None);
    assert!(report.findings[0].problem.contains("rewritten"));
}
