//! What the journal's files hold after a restart, a crash or tampering.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use countersign_actors::{Keyring, LocalDisk, Storage, SystemHost};
use countersign_core::{Id, IdKey, MasterKey, Result};
use openraft::EntryPayload;
use openraft::testing::log_id;
use tempfile::TempDir;

use super::{LogFiles, Metadata, ReplicaIdentity};
use crate::raft::{Entry, LogId, TypeConfig};

struct Journal {
    directory: TempDir,
    storage: Storage,
    files: LogFiles,
}

fn id(term: u64, index: u64) -> LogId {
    log_id::<TypeConfig>(term, 1, index)
}

impl Journal {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let storage = Storage {
            disk: Arc::new(LocalDisk(directory.path().into())),
            keyring: Arc::new(Keyring::new(MasterKey::parse(&[b'k'; 32]).unwrap(), Vec::new())),
            host: Arc::new(SystemHost),
        };
        let identity = ReplicaIdentity { cluster_id: Id::default(), member: 1, id_key: IdKey::new(b"ids") };
        Self { files: LogFiles::create(&storage, 0, identity).unwrap(), directory, storage }
    }

    /// A journal with the entries 0 to 5, two in each of three segments.
    fn with_three_segments() -> Self {
        let journal = Self::new();
        journal.append(1, 0..2, true);
        journal.append(1, 2..4, true);
        journal.append(1, 4..6, false);
        journal
    }

    fn append(&self, term: u64, indexes: std::ops::Range<u64>, then_start_segment: bool) {
        let metadata = Metadata { last: Some(id(term, indexes.end - 1)), ..self.files.metadata() };
        let entries = indexes.map(|index| Entry { log_id: id(term, index), payload: EntryPayload::Blank });
        self.files.write(entries.collect(), metadata, then_start_segment).unwrap();
    }

    fn set_metadata(&self, metadata: Metadata) {
        self.files.write(Vec::new(), metadata, false).unwrap();
    }

    /// Opens the files again, as after a crash, and returns the ids of all the entries.
    fn reopen(&mut self) -> Result<Vec<LogId>> {
        self.files = LogFiles::open(&self.storage, 0)?.unwrap();
        Ok(self.files.read(0..u64::MAX, usize::MAX)?.iter().map(|entry| entry.log_id).collect())
    }

    fn segment(&self, number: u64) -> PathBuf {
        self.directory.path().join(format!("shard-0.journal-{number:08}"))
    }

    fn read_segment(&self, number: u64) -> Vec<u8> {
        fs::read(self.segment(number)).unwrap()
    }
}

fn ids(term: u64, indexes: std::ops::Range<u64>) -> Vec<LogId> {
    indexes.map(|index| id(term, index)).collect()
}

/// The positions at which two versions of a file differ.
fn differences(before: &[u8], after: &[u8]) -> Vec<usize> {
    (0..before.len()).filter(|&position| before[position] != after[position]).collect()
}

#[test]
fn entries_that_replace_truncated_ones_win_across_segments() {
    let mut journal = Journal::with_three_segments();
    journal.set_metadata(Metadata { last: Some(id(1, 2)), ..journal.files.metadata() });
    assert_eq!(journal.reopen().unwrap(), ids(1, 0..3));

    journal.append(2, 3..5, false);
    assert_eq!(journal.reopen().unwrap(), [ids(1, 0..3), ids(2, 3..5)].concat());
}

#[test]
fn a_purge_deletes_the_segments_that_have_no_entry_left() {
    let mut journal = Journal::with_three_segments();
    journal.set_metadata(Metadata { first: 3, purged: Some(id(1, 2)), ..journal.files.metadata() });

    assert_eq!([1, 2, 3].map(|number| journal.segment(number).exists()), [false, true, true]);
    assert_eq!(journal.reopen().unwrap(), ids(1, 3..6));
}

#[test]
fn a_frame_that_is_torn_at_any_byte_is_dropped_and_the_journal_goes_on() {
    let mut journal = Journal::new();
    journal.append(1, 0..2, false);
    let before = journal.read_segment(1);
    journal.append(1, 2..4, false);
    let after = journal.read_segment(1);

    for lost in differences(&before, &after) {
        let mut torn = after.clone();
        torn[lost] = before[lost];
        fs::write(journal.segment(1), torn).unwrap();
        assert_eq!(journal.reopen().unwrap(), ids(1, 0..2));
    }
    journal.append(2, 2..3, false);
    assert_eq!(journal.reopen().unwrap(), [id(1, 0), id(1, 1), id(2, 2)]);
}

#[test]
fn a_change_to_any_byte_of_an_earlier_frame_is_detected() {
    let mut journal = Journal::new();
    let before = journal.read_segment(1);
    journal.append(1, 0..2, false);
    let frame_positions = differences(&before, &journal.read_segment(1));
    journal.append(1, 2..4, false);
    let intact = journal.read_segment(1);

    for position in frame_positions {
        let mut edited = intact.clone();
        edited[position] ^= 1;
        fs::write(journal.segment(1), edited).unwrap();
        assert!(journal.reopen().unwrap_err().is_integrity_fault(), "byte {position}");
    }
}

#[test]
fn the_loss_of_any_segment_is_detected() {
    for number in 1..=3 {
        let mut journal = Journal::with_three_segments();
        fs::remove_file(journal.segment(number)).unwrap();
        assert_eq!(
            journal.reopen().unwrap_err().to_string(),
            format!("shard-0.journal-{number:08} is missing")
        );
    }
}

#[test]
fn a_segment_that_was_rolled_back_is_detected_once_the_next_is_in_use() {
    let mut journal = Journal::new();
    journal.append(1, 0..2, false);
    let earlier = journal.read_segment(1);
    journal.append(1, 2..4, true);
    journal.append(1, 4..6, false);

    fs::write(journal.segment(1), earlier).unwrap();
    assert!(journal.reopen().unwrap_err().is_integrity_fault());
}

#[test]
fn a_crash_while_a_segment_is_started_loses_nothing() {
    let mut journal = Journal::new();
    journal.append(1, 0..2, true);

    // Tear the last frame of the first segment, which says that the second follows it.
    let mut first = journal.read_segment(1);
    let end = first.iter().rposition(|&byte| byte != 0).unwrap();
    first[end] = 0;
    fs::write(journal.segment(1), first).unwrap();

    assert_eq!(journal.reopen().unwrap(), ids(1, 0..2));
    journal.append(1, 2..3, true);
    assert_eq!(journal.reopen().unwrap(), ids(1, 0..3));
}
