//! Checking an export offline, a line at a time, with nothing but the tenant's public key.
//!
//! Each entry is tied to the signed root as it arrives (`line`), so the first that is not the log's
//! own is the one named, and nothing unproven is believed. Proven entries are then replayed
//! (`history`), to see that the log tells of no release without authority. Memory grows with the
//! requests that were open at one time, and not with the length of the log.

mod change;
mod history;
mod line;
mod open;
mod people;
mod quorum;

use std::fmt;

use serde::Serialize;

use self::history::History;
use self::line::Line;
use super::wire::ExportHead;
use super::{Checkpoint, Frontier, leaf_hash, node_hash, proof};
use crate::identity::PublicKey;
use crate::{Code, Digest, Label, Result};

/// The longest line of an export, in bytes. An entry can hold a policy three times over, escaped.
pub const LINE_LIMIT: usize = 16 << 20;

/// How many faults are spelled out. The rest are counted.
const FAULT_LIMIT: usize = 100;

/// Something that does not check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Fault {
    /// The entry's index, if the fault is in one.
    pub entry: Option<u64>,
    pub problem: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.entry {
            Some(index) => write!(f, "entry {index}: {}", self.problem),
            None => f.write_str(&self.problem),
        }
    }
}

/// What is wrong with an entry, as a sentence.
type Checked<T = ()> = Result<T, String>;

/// A field that this kind of entry must have.
fn need<'a, T>(field: &'a Option<T>, name: &str) -> Checked<&'a T> {
    field.as_ref().ok_or_else(|| format!("it lacks `{name}`"))
}

fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(otherwise()) }
}

/// Signatures, by how far they could be checked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Signatures {
    pub verified: u64,
    /// Only the holder of the secret can check these.
    pub hmac: u64,
    /// Their signed body held a secret, and is not in the log.
    pub withheld: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Releases {
    pub by_votes: u64,
    pub by_grant: u64,
    pub by_policy: u64,
    /// Those of the first two kinds that counted a vote whose signature could not be checked.
    pub on_unchecked_votes: u64,
}

/// A key that voted. Only its holder can say that it is really theirs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct VotingKey {
    pub principal: Label,
    pub public_key: PublicKey,
    pub issued_by: Label,
    pub votes: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub ok: bool,
    pub checkpoint: Checkpoint,
    /// The size of the earlier checkpoint, if the log was shown to have grown from it.
    pub grew_from: Option<u64>,
    /// How many entries, from the first, were tied to the checkpoint.
    pub entries: u64,
    pub votes: Signatures,
    /// The signatures of administrative calls.
    pub changes: Signatures,
    pub releases: Releases,
    pub keys: Vec<VotingKey>,
    pub faults: Vec<Fault>,
    pub more_faults: u64,
}

/// How far the entries are tied to the root.
enum Progress {
    /// The roots of the subtrees still to come, the next one last.
    Tied(Vec<Digest>),
    /// `line` held the later entry `found`. The rest is read only to see if the one due was moved.
    Gap {
        line: u64,
        found: u64,
    },
    Broken,
}

pub struct Verifier {
    checkpoint: Checkpoint,
    /// The earlier checkpoint, and the tree so far, until that reaches its size.
    earlier: Option<(Checkpoint, Frontier)>,
    grew_from: Option<u64>,
    progress: Progress,
    lines: u64,
    /// The index of the entry that is due.
    due: u64,
    history: History,
    faults: Vec<Fault>,
    more_faults: u64,
}

/// The signed note in `text`, which is a note or the first line of an export.
pub fn note_in(text: &[u8]) -> Result<String> {
    if text.starts_with(&[0xff, 0xfe]) || text.starts_with(&[0xfe, 0xff]) {
        return Code::Invalid.refuse("it was saved as UTF-16: save it as UTF-8");
    }
    let text = String::from_utf8_lossy(text);
    let text = text.trim_start_matches('\u{feff}').trim_start();
    if !text.starts_with('{') {
        return Ok(text.to_owned());
    }
    let head = serde_json::from_str::<ExportHead>(text.lines().next().unwrap_or_default());
    head.map(|head| head.checkpoint)
        .map_err(|_| Code::Invalid.because(r#"its first line is not {"checkpoint": …}, as an export's is"#))
}

impl Verifier {
    /// Starts on an export whose checkpoint `key` has signed. [`Verifier::read`] takes its other lines.
    pub fn new(checkpoint: Checkpoint, earlier: Option<Checkpoint>, key: PublicKey) -> Self {
        let mut verifier = Self {
            progress: Progress::Tied(vec![checkpoint.root.0]),
            checkpoint,
            earlier: None,
            grew_from: None,
            lines: 1,
            due: 0,
            history: History::new(key),
            faults: Vec::new(),
            more_faults: 0,
        };
        match (earlier, verifier.checkpoint.size) {
            (_, 0) => verifier.stop(None, "the checkpoint is of an empty log, which no tenant has".into()),
            (Some(earlier), size) if earlier.size > size || earlier.size == 0 => verifier.blame(
                None,
                format!(
                    "the earlier checkpoint has {} entries and this export {size}: the log was cut back, or the export is the older of the two",
                    earlier.size
                ),
            ),
            (earlier, _) => verifier.earlier = earlier.map(|earlier| (earlier, Frontier::default())),
        }
        verifier
    }

    /// How many entries have been tied to the checkpoint.
    pub fn entries(&self) -> u64 {
        self.due
    }

    /// Takes the next line. Says whether more lines could tell more.
    pub fn read(&mut self, text: &[u8]) -> bool {
        self.lines += 1;
        let (too_long, text, number) = (text.len() > LINE_LIMIT, text.trim_ascii(), self.lines);
        match self.progress {
            _ if too_long => self.stop(Some(self.due), format!("line {number} is longer than any entry's")),
            _ if text.is_empty() => {}
            Progress::Tied(_) => {
                if let Err(problem) = self.take(text) {
                    self.stop(Some(self.due), problem);
                }
            }
            Progress::Gap { line, found } if Line::index_in(text) == Some(self.due) => self.stop(
                Some(self.due),
                format!("it was reordered: it is on line {number}, and its place, line {line}, holds entry {found}"),
            ),
            Progress::Gap { .. } | Progress::Broken => {}
        }
        !matches!(self.progress, Progress::Broken)
    }

    fn take(&mut self, text: &[u8]) -> Checked {
        let (number, size) = (self.lines, self.checkpoint.size);
        ensure(self.due < size, || {
            format!(
                "it was appended: line {number} comes after the {size} entries that the checkpoint covers"
            )
        })?;
        let line = Line::read(text).map_err(|cause| format!("it was changed: on line {number}, {cause}"))?;
        let found = line.entry.index;
        ensure(found >= self.due, || {
            format!("line {number} should hold it, but holds a second entry {found}, which was inserted")
        })?;
        if found > self.due {
            self.progress = Progress::Gap { line: number, found };
            return Ok(());
        }
        let hash = leaf_hash(&line.leaf);
        ensure(self.tie(hash, &line), || {
            format!(
                "it was changed: the leaf and proof on line {number} are not those that the checkpoint signs"
            )
        })?;
        self.due += 1;
        self.follow_earlier(hash);
        if let Err(problem) = self.history.replay(&line.entry) {
            self.blame(Some(found), problem);
        }
        Ok(())
    }

    /// Checks that a leaf and its proof make the subtree that is due, whose other parts then are.
    fn tie(&mut self, hash: Digest, line: &Line) -> bool {
        let Progress::Tied(ahead) = &mut self.progress else { return false };
        let siblings = line.proof.iter().map(|sibling| sibling.0);
        let tied = line.proof.len() == proof::siblings_ahead(self.due, self.checkpoint.size).count()
            && ahead.pop() == Some(siblings.clone().fold(hash, node_hash));
        ahead.extend(siblings.rev());
        tied
    }

    fn follow_earlier(&mut self, hash: Digest) {
        if let Some((_, tree)) = &mut self.earlier {
            tree.push(hash);
        }
        match self.earlier.take_if(|(earlier, tree)| tree.size() == earlier.size) {
            Some((earlier, tree)) if tree.root() == earlier.root.0 => self.grew_from = Some(earlier.size),
            Some((Checkpoint { size, .. }, _)) => self.blame(
                None,
                format!(
                    "the log was rewritten: its first {size} entries are not those of the earlier checkpoint"
                ),
            ),
            None => {}
        }
    }

    fn blame(&mut self, entry: Option<u64>, problem: String) {
        match self.faults.len() < FAULT_LIMIT {
            true => self.faults.push(Fault { entry, problem }),
            false => self.more_faults += 1,
        }
    }

    /// Records the fault after which nothing can be tied to the root. It is always spelled out.
    fn stop(&mut self, entry: Option<u64>, problem: String) {
        self.faults.push(Fault { entry, problem });
        self.progress = Progress::Broken;
    }

    pub fn finish(mut self) -> Report {
        let (due, size) = (self.due, self.checkpoint.size);
        match self.progress {
            Progress::Gap { line, found } => {
                self.stop(Some(due), format!("it was dropped: its place, line {line}, holds entry {found}"));
            }
            Progress::Tied(_) if due < size => self.stop(
                Some(due),
                format!("it was dropped: the export ends after {due} of the checkpoint's {size} entries"),
            ),
            _ => {}
        }
        let History { votes, changes, releases, keys, .. } = self.history;
        Report {
            ok: self.faults.is_empty(),
            checkpoint: self.checkpoint,
            grew_from: self.grew_from,
            entries: due,
            votes,
            changes,
            releases,
            keys: keys.into_values().collect(),
            faults: self.faults,
            more_faults: self.more_faults,
        }
    }
}
