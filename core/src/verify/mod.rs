//! Verifies an export of the audit log offline, using nothing but one of the tenant's public keys.
//!
//! An export is a signed checkpoint followed by one line for each entry. The verifier reads it once, a line
//! at a time, and asks two questions about each entry:
//!
//! 1. **Is it the log's own entry?** `inclusion` proves the entry against the signed root as it arrives. So
//!    the first entry that was changed, dropped, inserted or moved is the one that the report names, and
//!    nothing after it is believed.
//! 2. **Did it have authority?** `replay` tracks the policy, the principals and their keys, the grants and
//!    the open requests, as the proven entries change them. It checks that every vote is what its voter
//!    signed, and that every release met the rule that was in force at that point.
//!
//! If the tenant's key has been rotated, only the log can show which key had to sign the checkpoint. So the
//! checkpoint's signature is checked last, and nothing in the report can be believed unless it is `ok`.
//!
//! The second question does not rely on the node's honesty, only on the signatures of people. Memory grows
//! with the number of requests that were open at one time, and not with the length of the log.

mod bundle;
mod inclusion;
mod line;
mod replay;
mod report;

pub use self::bundle::{BundleReport, verify_bundle};
use self::inclusion::{ConsistencyCheck, InclusionCheck};
use self::line::Line;
use self::replay::{CheckpointSignature, Replay, TenantKeys};
pub use self::report::{Finding, KeyRotation, Releases, Report, Signatures, VotingKey};
use crate::Refusal;
use crate::api::{Checkpoint, ExportHeader};
use crate::base::PublicKey;
use crate::base::merkle::leaf_hash;

/// The longest line of an export, in bytes. An entry can hold three escaped copies of a policy.
pub const MAX_LINE_LENGTH: usize = 16 << 20;

/// How many findings the report describes. It only counts the rest.
const MAX_FINDINGS: usize = 100;

/// The result of a check. The error is a sentence that says what is wrong with the entry.
type Checked<T = ()> = Result<T, String>;

/// Extracts the signed note from `text`, which is either a note or the first line of an export.
pub fn extract_note(text: &[u8]) -> Result<String, Refusal> {
    if text.starts_with(&[0xff, 0xfe]) || text.starts_with(&[0xfe, 0xff]) {
        return Err(Refusal::invalid("it was saved as UTF-16: save it as UTF-8"));
    }
    let text = String::from_utf8_lossy(text);
    let text = text.trim_start_matches('\u{feff}').trim_start();
    if !text.starts_with('{') {
        return Ok(text.to_owned());
    }
    match serde_json::from_str::<ExportHeader>(text.lines().next().unwrap_or_default()) {
        Ok(header) => Ok(header.checkpoint),
        Err(_) => Err(Refusal::invalid(
            r#"its first line is not {"checkpoint": …}, as that of a whole export is: a period or CSV cannot be verified, and a bundle takes verify-bundle"#,
        )),
    }
}

enum State {
    /// Every entry so far has been proven.
    Verifying,
    /// The line `line` held the later entry `found` in place of the expected one. The remaining lines are
    /// read only to learn whether the expected entry was moved or dropped.
    SearchingForEntry {
        line: u64,
        found: u64,
    },
    Stopped,
}

pub struct Verifier {
    checkpoint: Checkpoint,
    signature: CheckpointSignature,
    /// The size of the earlier checkpoint, and its signature.
    earlier_signature: Option<(u64, CheckpointSignature)>,
    state: State,
    /// The number of the last line that was read. The checkpoint is line 1.
    line_number: u64,
    inclusion: InclusionCheck,
    /// Present until the export reaches the size of the earlier checkpoint.
    consistency: Option<ConsistencyCheck>,
    grew_from: Option<u64>,
    replay: Replay,
    findings: Vec<Finding>,
    omitted_findings: u64,
}

impl Verifier {
    /// Starts with the signed `note` of an export, and perhaps that of an earlier checkpoint. `key` is any key
    /// that the tenant had by the time of the export. Pass each further line to [`Self::read_line`].
    pub fn for_notes(note: &str, earlier_note: Option<&str>, key: PublicKey) -> Result<Self, Refusal> {
        let earlier = earlier_note.map(Checkpoint::parse_unverified).transpose()?;
        let mut verifier = Self::new(Checkpoint::parse_unverified(note)?, earlier, key);

        verifier.signature = CheckpointSignature::Note(note.into());
        if let (Some((_, signature)), Some(note)) = (&mut verifier.earlier_signature, earlier_note) {
            *signature = CheckpointSignature::Note(note.into());
        }
        Ok(verifier)
    }

    /// Like [`Self::for_notes`], for checkpoints that the caller has verified against `key`.
    pub fn new(checkpoint: Checkpoint, earlier: Option<Checkpoint>, key: PublicKey) -> Self {
        let size = checkpoint.size;
        let mut verifier = Self {
            inclusion: InclusionCheck::new(&checkpoint),
            replay: Replay::new(TenantKeys::new(checkpoint.origin.clone(), key)),
            checkpoint,
            signature: CheckpointSignature::VerifiedBy(key),
            earlier_signature: earlier
                .as_ref()
                .map(|earlier| (earlier.size, CheckpointSignature::VerifiedBy(key))),
            state: State::Verifying,
            line_number: 1,
            consistency: None,
            grew_from: None,
            findings: Vec::new(),
            omitted_findings: 0,
        };
        match earlier {
            _ if size == 0 => {
                let problem = "the checkpoint is of an empty log, which no tenant has".into();
                verifier.findings.push(Finding { entry: None, problem });
                verifier.state = State::Stopped;
            }
            Some(earlier) if earlier.size > size || earlier.size == 0 => {
                let problem = format!(
                    "the earlier checkpoint has {} entries and this export {size}: the log was cut back, or the export is the older of the two",
                    earlier.size
                );
                verifier.add_finding(None, problem);
            }
            earlier => verifier.consistency = earlier.map(ConsistencyCheck::new),
        }
        verifier
    }

    /// How many entries have been proven. This is also the index of the entry that must come next.
    pub fn entries_proven(&self) -> u64 {
        self.inclusion.next_index()
    }

    /// Reads the next line. Returns false once further lines could not change the report.
    pub fn read_line(&mut self, text: &[u8]) -> bool {
        self.line_number += 1;
        if let Err(problem) = self.check_line(text) {
            self.stop(problem);
        }
        !matches!(self.state, State::Stopped)
    }

    fn check_line(&mut self, text: &[u8]) -> Checked {
        let number = self.line_number;
        if text.len() > MAX_LINE_LENGTH {
            return Err(format!("line {number} is longer than any entry's"));
        }
        let text = text.trim_ascii();
        match self.state {
            State::Verifying if !text.is_empty() => self.verify_entry(text),
            State::SearchingForEntry { line, found }
                if Line::claimed_index(text) == Some(self.entries_proven()) =>
            {
                Err(format!(
                    "it was reordered: it is on line {number}, and its place, line {line}, holds entry {found}"
                ))
            }
            _ => Ok(()),
        }
    }

    /// An error means that the entry cannot be proven, which stops the verification.
    fn verify_entry(&mut self, text: &[u8]) -> Checked {
        let number = self.line_number;
        let expected = self.entries_proven();
        let size = self.checkpoint.size;
        if expected >= size {
            return Err(format!(
                "it was appended: line {number} comes after the {size} entries that the checkpoint covers"
            ));
        }

        let line = Line::parse(text).map_err(|cause| format!("it was changed: on line {number}, {cause}"))?;
        let found = line.entry.index;
        if found < expected {
            return Err(format!(
                "line {number} should hold it, but holds a second entry {found}, which was inserted"
            ));
        }
        if found > expected {
            self.state = State::SearchingForEntry { line: number, found };
            return Ok(());
        }

        let hash = leaf_hash(&line.leaf);
        if !self.inclusion.prove_next(hash, &line.proof) {
            return Err(format!(
                "it was changed: the leaf and proof on line {number} are not those that the checkpoint signs"
            ));
        }
        if let Some(result) = self.consistency.as_mut().and_then(|check| check.push(hash)) {
            self.finish_consistency_check(result);
        }
        if let Err(problem) = self.replay.apply(&line.entry) {
            self.add_finding(Some(found), problem);
        }
        Ok(())
    }

    fn finish_consistency_check(&mut self, result: Checked<u64>) {
        self.consistency = None;
        match result {
            Ok(earlier_size) => self.grew_from = Some(earlier_size),
            Err(problem) => self.add_finding(None, problem),
        }
    }

    fn add_finding(&mut self, entry: Option<u64>, problem: String) {
        if self.findings.len() < MAX_FINDINGS {
            self.findings.push(Finding { entry, problem });
        } else {
            self.omitted_findings += 1;
        }
    }

    /// Records why the next entry cannot be proven. This finding is described even beyond the limit.
    fn stop(&mut self, problem: String) {
        self.findings.push(Finding { entry: Some(self.entries_proven()), problem });
        self.state = State::Stopped;
    }

    /// These findings come first, because a checkpoint that the tenant did not sign explains any others.
    fn check_signers(&mut self) {
        let keys = &self.replay.tenant_keys;
        let replayed = self.entries_proven();

        if let Some((size, signature)) = &self.earlier_signature
            && let Err(problem) = keys.check_signer(signature, *size, replayed)
        {
            self.grew_from = None;
            self.findings
                .insert(0, Finding { entry: None, problem: format!("the earlier checkpoint: {problem}") });
        }
        if let Err(problem) = keys.check_signer(&self.signature, self.checkpoint.size, replayed) {
            self.findings
                .insert(0, Finding { entry: None, problem: format!("the export's checkpoint: {problem}") });
        }
    }

    pub fn finish(mut self) -> Report {
        let entries = self.entries_proven();
        let size = self.checkpoint.size;
        match self.state {
            State::SearchingForEntry { line, found } => {
                self.stop(format!("it was dropped: its place, line {line}, holds entry {found}"));
            }
            State::Verifying if entries < size => {
                self.stop(format!(
                    "it was dropped: the export ends after {entries} of the checkpoint's {size} entries"
                ));
            }
            State::Verifying | State::Stopped => {}
        }

        self.check_signers();

        let statistics = self.replay.statistics;
        Report {
            ok: self.findings.is_empty(),
            checkpoint: self.checkpoint,
            grew_from: self.grew_from,
            entries,
            votes: statistics.votes,
            changes: statistics.changes,
            releases: statistics.releases,
            keys: statistics.keys.into_values().collect(),
            rotations: self.replay.tenant_keys.rotations,
            findings: self.findings,
            omitted_findings: self.omitted_findings,
        }
    }
}
