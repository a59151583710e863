//! The rules of the gate, run over a state in memory.
//!
//! `scripts/` holds transcripts, which `stage` plays. After a change of behaviour, run with
//! `UPDATE_GOLDENFILES=1` and read the difference.

mod books;
mod canonical;
mod conditions;
mod documents;
mod lists;
mod manual;
mod node;
mod oracle;
mod promises;
mod stage;

macro_rules! scripts {
    ($($name:ident)+) => {
        mod scripts {$(
            #[test]
            fn $name() {
                let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rules/scripts/", stringify!($name));
                let mut stage = crate::stage::Stage::default();
                goldenscript::run(&mut stage, path).unwrap();
                stage.verify_logs();
            }
        )+}
    };
}

scripts! {
    submit votes quorum consume closing deadlines quotas retain lists
    signatures clock principals credentials bootstrap tenants transfer chunks
    policy grants remember proposals admin webhooks
    peer_votes peer_roles peer_notes
}
