//! The files that store a Raft log: numbered [segments](super::segment), of which only the last one grows.
//! Every function here blocks.
//!
//! ```text
//! shard-0.journal-00000007    Start  Append  Append  Append  Continued
//! shard-0.journal-00000008    Start  Append  Append
//! ```
//!
//! A frame never changes. Each `Append` has new entries, if there are any, and the log's [`Metadata`]
//! afterwards. A truncation or a purge is therefore only new metadata, and an entry replaces any earlier
//! one with its index. A segment is deleted once none of its entries is in the log any more.
//!
//! # Invariants
//!
//! - A segment gets its name only once its `Start` is durable.
//! - Nothing is appended to a segment before `Continued` is durable in the previous one. So the loss of a
//!   whole segment, or of the end of any but the last, is detected.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use countersign_actors::{Storage, disk_fault};
use countersign_core::model::MemberId;
use countersign_core::{Error, Id, IdKey, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::segment::{AppendPoint, Extent, Segment};
use super::{entry_size, next_index};
use crate::raft::{Entry, LogId, Vote};

/// A segment is full once it has this many bytes.
const SEGMENT_BYTES: u64 = 8 << 20;

/// Identifies a replica for as long as its files exist. Stored by position, so its fields must not change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ReplicaIdentity {
    /// Chosen at random when the cluster is founded, and the same in all of its replicas.
    pub cluster_id: Id,
    /// Chosen at random when the replica's files are created. A replica that loses its files therefore
    /// returns as a new Raft member, and cannot contradict a vote or an acknowledgement of the old one.
    pub member: MemberId,
    /// The same in all of the cluster's replicas.
    pub id_key: IdKey,
}

/// What Raft stores besides the entries. Stored by position, so its fields must not change. The migration
/// reads the journals of format 1 with this type too.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Metadata {
    /// The Raft term, and the member that this replica voted for in it.
    pub vote: Option<Vote>,
    /// The last entry that was purged.
    pub purged: Option<LogId>,
    /// The index of the first entry. The log holds every entry from this index to `last`.
    pub first: u64,
    /// The last entry. It equals `purged` if the log is empty.
    pub last: Option<LogId>,
}

impl Metadata {
    pub fn indexes(&self) -> Range<u64> {
        self.first..next_index(self.last)
    }
}

/// The content of one frame. It is stored by position, so it can change only by gaining a last variant.
#[derive(Serialize, Deserialize)]
enum Record {
    Start(ReplicaIdentity, Metadata),
    /// The entries have consecutive indexes.
    Append(Vec<Entry>, Metadata),
    Continued,
}

/// A frame that has entries. Those at or after the next such frame's `first_index` have been replaced.
#[derive(Clone)]
struct Frame {
    first_index: u64,
    segment: Arc<Segment>,
    extent: Extent,
}

/// What is durable, and where it is.
#[derive(Default)]
struct Index {
    metadata: Metadata,
    frames: VecDeque<Frame>,
}

impl Index {
    fn add(&mut self, segment: &Arc<Segment>, extent: Extent, record: Record) {
        match record {
            Record::Start(_, metadata) => self.metadata = metadata,
            Record::Append(entries, metadata) => {
                if let Some(first) = entries.first() {
                    let first_index = first.log_id.index;
                    self.forget_frames_from(first_index);
                    self.frames.push_back(Frame { first_index, segment: segment.clone(), extent });
                }
                self.metadata = metadata;
            }
            Record::Continued => {}
        }

        let indexes = self.metadata.indexes();
        self.forget_frames_from(if indexes.is_empty() { 0 } else { indexes.end });
        while self.frames.get(1).is_some_and(|second| second.first_index <= indexes.start) {
            self.frames.pop_front();
        }
    }

    fn forget_frames_from(&mut self, index: u64) {
        while self.frames.pop_back_if(|frame| frame.first_index >= index).is_some() {}
    }

    /// Finds the frame with the first of `indexes` that is in the log, and which of them that frame has.
    fn find(&self, indexes: &Range<u64>) -> Option<(Frame, Range<u64>)> {
        let in_log = self.metadata.indexes();
        let start = indexes.start.max(in_log.start);
        let next = self.frames.partition_point(|frame| frame.first_index <= start);
        let frame_end = self.frames.get(next).map_or(in_log.end, |frame| frame.first_index);

        let found = start..indexes.end.min(frame_end);
        let frame = self.frames.get(next.checked_sub(1)?)?;
        (!found.is_empty()).then(|| (frame.clone(), found))
    }
}

/// The segments that exist, oldest first.
struct Segments {
    all: VecDeque<Arc<Segment>>,
    last_number: u64,
    point: AppendPoint,
}

pub(crate) struct LogFiles {
    pub identity: ReplicaIdentity,
    storage: Storage,
    shard: u32,
    /// Held during a write, and `None` once the log is closed.
    segments: Mutex<Option<Segments>>,
    index: Mutex<Index>,
}

impl LogFiles {
    /// What the names of a shard's segments start with.
    pub fn name_prefix(shard: u32) -> String {
        format!("shard-{shard}.journal-")
    }

    fn segment_name(shard: u32, number: u64) -> String {
        format!("{}{number:08}", Self::name_prefix(shard))
    }

    /// Creates an empty log.
    pub fn create(storage: &Storage, shard: u32, identity: ReplicaIdentity) -> Result<Self> {
        let mut segments = Segments { all: VecDeque::new(), last_number: 0, point: AppendPoint::default() };
        let files = Self {
            identity,
            storage: storage.clone(),
            shard,
            segments: Mutex::default(),
            index: Mutex::default(),
        };
        files.start_segment(&mut segments)?;
        *files.segments.lock() = Some(segments);
        Ok(files)
    }

    /// Reads and checks all the segments, and repairs what a crash left. Returns `None` if there are none.
    pub fn open(storage: &Storage, shard: u32) -> Result<Option<Self>> {
        let prefix = Self::name_prefix(shard);
        let names = storage.disk.list().map_err(disk_fault)?;
        let numbers = names.iter().filter_map(|name| name.strip_prefix(&prefix)?.parse::<u64>().ok());
        let (Some(first_number), Some(last_number)) = (numbers.clone().min(), numbers.max()) else {
            return Ok(None);
        };

        let mut index = Index::default();
        let mut identity = None;
        let mut all = VecDeque::new();
        let mut number = first_number;
        let point = loop {
            let name = Self::segment_name(shard, number);
            if !names.contains(&name) {
                return Err(Error::integrity(format!("{name} is missing")));
            }
            let segment = Arc::new(Segment::open(storage, name)?);
            let (point, is_continued) = replay(&segment, &mut identity, &mut index)?;
            // A crash can have interrupted a write to the last segment, or the `Continued` of the one before.
            if number + 1 >= last_number {
                segment.repair(&point)?;
            }
            all.push_back(segment);
            if !is_continued {
                break point;
            }
            number += 1;
        };
        for abandoned in number + 1..=last_number {
            remove_if_unused(storage, Self::segment_name(shard, abandoned))?;
        }

        let indexes = index.metadata.indexes();
        let is_complete = indexes.is_empty() || index.find(&indexes).is_some();
        let Some(identity) = identity.filter(|_| is_complete) else {
            return Err(Error::integrity(format!(
                "{prefix}{:08} is missing",
                first_number.saturating_sub(1)
            )));
        };
        let segments = Mutex::new(Some(Segments { all, last_number: number, point }));
        Ok(Some(Self { identity, storage: storage.clone(), shard, segments, index: Mutex::new(index) }))
    }

    pub fn metadata(&self) -> Metadata {
        self.index.lock().metadata
    }

    pub fn close(&self) {
        *self.segments.lock() = None;
    }

    /// Durably appends consecutive entries, with the metadata that describes the log afterwards. If
    /// `then_start_segment` is set, whatever is written later goes to a new segment.
    pub fn write(&self, entries: Vec<Entry>, metadata: Metadata, then_start_segment: bool) -> Result<()> {
        let mut segments = self.segments.lock();
        let segments = segments.as_mut().ok_or_else(|| disk_fault("the journal is closed"))?;
        let last = segments.all.back().expect("the last segment is never deleted").clone();

        let record = Record::Append(entries, metadata);
        last.append(&mut segments.point, &record, self.storage.host.random())?;
        self.index.lock().add(&last, segments.point.last_frame, record);

        if then_start_segment || segments.point.last_frame.end() >= SEGMENT_BYTES {
            self.start_segment(segments)?;
        }
        self.delete_unused_segments(segments)
    }

    fn start_segment(&self, segments: &mut Segments) -> Result<()> {
        let host = &self.storage.host;
        let name = Self::segment_name(self.shard, segments.last_number + 1);
        let (segment, temporary_name) = Segment::create(&self.storage, name)?;
        let mut point = AppendPoint::default();
        segment.append(&mut point, &Record::Start(self.identity.clone(), self.metadata()), host.random())?;
        temporary_name.persist()?;

        if let Some(previous) = segments.all.back() {
            previous.append(&mut segments.point, &Record::Continued, host.random())?;
        }
        segments.all.push_back(Arc::new(segment));
        segments.last_number += 1;
        segments.point = point;
        Ok(())
    }

    fn delete_unused_segments(&self, segments: &mut Segments) -> Result<()> {
        let oldest_used = self.index.lock().frames.front().map(|frame| frame.segment.clone());
        let is_unused =
            |segment: &mut Arc<Segment>| oldest_used.as_ref().is_none_or(|used| !Arc::ptr_eq(used, segment));
        while segments.all.len() > 1
            && let Some(segment) = segments.all.pop_front_if(is_unused)
        {
            self.storage.disk.remove(&segment.name).map_err(disk_fault)?;
        }
        Ok(())
    }

    /// Reads the entries at `indexes`, and stops after the frame that brings their size to `max_bytes`.
    /// Entries that have been purged or truncated since `indexes` was chosen are left out.
    pub fn read(&self, mut indexes: Range<u64>, max_bytes: usize) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut total_bytes = 0;
        while total_bytes < max_bytes {
            let Some((frame, found)) = self.index.lock().find(&indexes) else { break };
            let Record::Append(in_frame, _) = frame.segment.read(frame.extent)? else {
                return Err(frame.segment.tampered());
            };
            for entry in in_frame.into_iter().filter(|entry| found.contains(&entry.log_id.index)) {
                total_bytes += entry_size(&entry);
                entries.push(entry);
            }
            indexes.start = found.end;
        }
        Ok(entries)
    }
}

/// Adds a segment's records to `index`. Returns its append point, and whether another segment follows it.
fn replay(
    segment: &Arc<Segment>,
    identity: &mut Option<ReplicaIdentity>,
    index: &mut Index,
) -> Result<(AppendPoint, bool)> {
    let mut is_started = false;
    let mut is_continued = false;
    let point = segment.scan(|extent, record| {
        if let Record::Start(found, _) = &record {
            is_started = identity.get_or_insert_with(|| found.clone()).member == found.member;
        }
        is_continued = matches!(record, Record::Continued);
        index.add(segment, extent, record);
        Ok(())
    })?;
    if is_started { Ok((point, is_continued)) } else { Err(segment.tampered()) }
}

/// Removes a segment that a crash left before the previous one had its `Continued`. If the segment was in
/// use, the previous one has lost its end.
fn remove_if_unused(storage: &Storage, name: String) -> Result<()> {
    let segment = Segment::open(storage, name)?;
    segment.scan(|_, record| match record {
        Record::Start(..) => Ok(()),
        _ => Err(Error::integrity(format!("the file before {} was cut short", segment.name))),
    })?;
    storage.disk.remove(&segment.name).map_err(disk_fault)
}
