//! The bytes of every record and command are pinned, so that no change can make stored data unreadable.
//!
//! Each line of `pinned.tsv` has a kind, the bytes of a sample in hex, and what they mean. Never change the
//! bytes. After a rename, change the name in the meaning.
//!
//! The samples come from the golden scripts. A script fails if it uses a type, variant or field that no
//! sample of its kind has. To add the missing samples, run the scripts with `UPDATE_GOLDENFILES=1`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::fs::{self, File};
use std::io::Write as _;
use std::sync::{LazyLock, Mutex};

use countersign_core::base::SecretKey;
use countersign_core::base::encoding::{Decodable, Encodable, decode, encode};
use countersign_core::commands::admin::prepare;
use countersign_core::commands::cluster::PlanUpdate;
use countersign_core::commands::restore::{Recover, Restore, RestoredDirectory};
use countersign_core::commands::tenant::Provision;
use countersign_core::machine::{Command, Maintenance, Operation};
use countersign_core::model::{Change, ClusterPlan, DirectoryEntry, DirectoryState, ShardPlan};
use countersign_core::state::table::{self, Table};
use countersign_core::{Digest, Id, TenantId, Timestamp};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rules/pinned.tsv");

/// The kind of a command. The kind of a record is the name of its table.
pub const COMMAND: &str = "command";

struct Sample {
    kind: String,
    bytes: Vec<u8>,
    meaning: String,
}

fn read_samples() -> Vec<Sample> {
    let to_sample = |line: &str| {
        let [kind, bytes, meaning] = line.splitn(3, '\t').collect::<Vec<_>>().try_into().unwrap();
        Sample { kind: kind.into(), bytes: hex::decode(bytes).unwrap(), meaning: meaning.into() }
    };
    fs::read_to_string(PATH).unwrap().lines().map(to_sample).collect()
}

/// Decodes `bytes`, checks that the value is encoded to the same bytes, and describes it.
fn meaning_of(kind: &str, bytes: &[u8]) -> String {
    fn describe<V: Decodable + Encodable + Debug>(bytes: &[u8]) -> String {
        let value: V = decode(bytes).unwrap();
        assert_eq!(hex::encode(encode(&value)), hex::encode(bytes), "{value:?}");
        format!("{value:?}")
    }

    fn describe_row<K, V: Decodable + Encodable + Debug>(_: &Table<K, V>, bytes: &[u8]) -> String {
        describe::<V>(bytes)
    }

    macro_rules! by_kind {
        ($($name:ident)+) => {
            match kind {
                COMMAND => describe::<Command>(bytes),
                "change" => describe::<Change>(bytes),
                $(stringify!($name) => describe_row(table::$name, bytes),)+
                _ => panic!("add the table {kind} to this list"),
            }
        };
    }
    by_kind! {
        PLACEMENT TENANT COUNTERS POLICY PRINCIPALS CREDENTIALS CREDENTIALS_BY_HOLDER PUBLIC_KEYS INVITES
        NONCES CONFIGURED OPEN DEADLINES SESSIONS PENDING_PER_AGENT PROPOSALS PENDING GRANTS LIVE_GRANTS
        WEBHOOKS PEERS DIRECTORY TENANT_NAMES UNRECONCILED TENANT_HASHES PLAN CLOSED ARGUMENTS IDEMPOTENCY
        TRAILS FEED RESULTS MIRRORS COUNTS CONTEXTS AUDIT SUBTREES DELIVERIES WEBHOOK_QUEUES PEER_QUEUES
        RULES SESSION_GRANTS HISTORY SUMMARY_BLOCKS SUSPENSIONS PROPOSED_INVITES SSO SSO_LINKS
        PUSH_SUBSCRIPTIONS PROPOSED_CHANGES
    }
}

fn words(meaning: &str) -> impl Iterator<Item = &str> {
    meaning
        .split(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter))
        .filter(|word| !word.is_empty())
}

/// The kind itself, and each type, variant and present field in `meaning`, prefixed with the kind.
fn features(kind: &str, meaning: &str) -> Vec<String> {
    let without_text: String =
        meaning.replace("\\\\", "").replace("\\\"", "").split('"').step_by(2).collect();
    let without_absent_fields = without_text.replace(": None", "").replace(": false", "");
    let is_feature = |word: &&str| word.starts_with(char::is_uppercase) || word.ends_with(':');
    words(&without_absent_fields)
        .filter(is_feature)
        .chain([""])
        .map(|word| format!("{kind} {word}"))
        .collect()
}

/// Fails unless the samples of `kind` cover everything in `bytes`.
pub fn require_sample(kind: &str, bytes: &[u8]) {
    static COVERED: LazyLock<Mutex<BTreeSet<String>>> = LazyLock::new(|| {
        Mutex::new(read_samples().iter().flat_map(|sample| features(&sample.kind, &sample.meaning)).collect())
    });

    let meaning = meaning_of(kind, bytes);
    let mut missing = features(kind, &meaning);
    missing.retain(|feature| !COVERED.lock().unwrap().contains(feature));
    if missing.is_empty() {
        return;
    }
    let may_update = std::env::var_os("UPDATE_GOLDENFILES").is_some();
    assert!(may_update, "no sample has {missing:?}: run the test with UPDATE_GOLDENFILES=1");

    COVERED.lock().unwrap().extend(missing);
    let line = format!("{kind}\t{}\t{meaning}\n", hex::encode(bytes));
    File::options().append(true).open(PATH).unwrap().write_all(line.as_bytes()).unwrap();
}

#[test]
fn every_sample_keeps_its_bytes_and_its_meaning() {
    for Sample { kind, bytes, meaning } in read_samples() {
        // A value may have gained fields, so the pinned words need not be adjacent.
        let current = meaning_of(&kind, &bytes);
        let mut current_words = words(&current);
        let is_kept = words(&meaning).all(|pinned| current_words.any(|word| word == pinned));
        assert!(is_kept, "a {kind} that meant\n{meaning}\nnow means\n{current}");
    }
}

#[test]
fn what_only_a_cluster_or_its_operator_writes_has_samples_too() {
    let nodes = BTreeMap::from([(1, "first:1".to_owned())]);
    let founders = BTreeMap::from([(77, 1)]);
    let master_key = Some(Digest::of(b"key"));
    let directory = Some(RestoredDirectory { entries: Vec::new(), member: 77 });
    let now = Timestamp::from_seconds(9);
    let restoring = Box::new(DirectoryEntry {
        state: DirectoryState::Restoring { backed_up_at: now, until: now },
        ..DirectoryEntry::new(TenantId([1; 8]), "acme".parse().unwrap(), SecretKey([2; 32]), 1)
    });
    let policy = Some(prepare::first_policy("[default]".into()).unwrap().0);
    for operation in [
        Operation::LogBackup { backup: Id::MAX, holds_master_key: true },
        Operation::Restore(Box::new(Restore { backed_up_at: now, directory: None, silences: Some(true) })),
        Operation::Provision(Box::new(Provision { entry: *restoring.clone(), owner: None, policy })),
        Operation::BeginTenantRestore(restoring.clone()),
        Operation::Maintenance(Maintenance::RenewTenantRestore(restoring.clone())),
        Operation::Maintenance(Maintenance::AbandonTenantRestore(restoring)),
        Operation::Maintenance(Maintenance::Activate),
        Operation::Maintenance(Maintenance::NoteSuperseded { peer: "partner".parse().unwrap(), epoch: 3 }),
        Operation::UpdatePlan(PlanUpdate::Configure { nodes: nodes.clone(), replicas: 3, shards: 2 }),
        Operation::UpdatePlan(PlanUpdate::SetFounders { shard: 1, founders: founders.clone() }),
        Operation::UpdatePlan(PlanUpdate::MarkFormed),
        Operation::UpdatePlan(PlanUpdate::Agree { version: 2, master_key }),
        Operation::Restore(Box::new(Restore { backed_up_at: now, directory, silences: None })),
        Operation::Migrated(Box::new(Operation::UpdatePlan(PlanUpdate::MarkFormed))),
        Operation::Recover(Recover { owner: Some("admin".parse().unwrap()), invite: Id::MAX }),
    ] {
        require_sample(COMMAND, &encode(&Command::new(Id::MAX, TenantId::DEFAULT, 0, operation)));
    }

    for change in [Change::PutNode { id: 2, address: "second:1".into() }, Change::DeleteNode { id: 2 }] {
        require_sample("change", &encode(&change));
    }

    let plan = ClusterPlan {
        nodes,
        removed_nodes: BTreeMap::from([(2, "second:1".to_owned())]),
        replicas: 3,
        shards: vec![ShardPlan { nodes: vec![1], founders }],
        formed: true,
        version: Some(2),
        master_key,
    };
    require_sample(table::PLAN.name, &encode(&plan));
}
