//! The rules of countersign, tested on a state in memory.
//!
//! Most rules are tested by the golden scripts in `scripts`, whose commands `runner` describes. After a
//! deliberate change of behaviour, run the tests with `UPDATE_GOLDENFILES=1` and review the difference.

mod command_cost;
mod list_cost;
mod pinned;
mod policy;
mod properties;
mod runner;
mod search;

macro_rules! golden_scripts {
    ($($name:ident)+) => {
        mod scripts {$(
            #[test]
            fn $name() {
                let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rules/scripts/", stringify!($name));
                let mut runner = crate::runner::ScriptRunner::default();
                runner.node.requires_pinned_samples = true;
                goldenscript::run(&mut runner, path).unwrap();
                runner.verify_audit_logs();
            }
        )+}
    };
}

golden_scripts! {
    submit votes quorum consume closing deadlines quotas retain erase lists
    signatures clock principals credentials bootstrap tenants transfer copy chunks summary_blocks
    held search_filters policy grants remember context remember_by proposals admin webhooks
    peer_votes peer_roles peer_messages key_rotation key_rotation_peers suspension kept_devices lost_quorum
    groups escalation sso sso_links push webhook_receivers
}
