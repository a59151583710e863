//! `countersign audit verify`: checks an export offline, one line at a time, and prints the report.

use std::fs::File;
use std::io::{BufRead as _, BufReader, Read as _};
use std::path::Path;

use anyhow::{Context as _, Result};
use countersign_core::api::Checkpoint;
use countersign_core::base::PublicKey;
use countersign_core::verify::{
    KeyRotation, MAX_LINE_LENGTH, Releases, Report, Signatures, Verifier, extract_note,
};

use super::progress_bar;
use crate::cli::GlobalOptions;
use crate::cli::exit::{FAILURE, SilentExit};
use crate::cli::input::open_file_or_stdin;
use crate::cli::output::{eprint_line, print_json, print_line, print_lines};
use crate::cli::table::{FieldList, Table, or_dash};

/// How much of a file is read to find its checkpoint. This is enough for a note with many witnesses.
const MAX_CHECKPOINT_BYTES: u64 = 1 << 20;

pub fn run(
    options: &GlobalOptions,
    export_path: &Path,
    key: PublicKey,
    earlier_path: Option<&Path>,
) -> Result<()> {
    let mut earlier = None;
    if let Some(path) = earlier_path {
        earlier =
            Some(read_note(path).with_context(|| format!("the earlier checkpoint {}", path.display()))?);
    }
    let report = verify_export(export_path, key, earlier.as_deref())
        .with_context(|| export_path.display().to_string())?;

    if options.json {
        print_json(&serde_json::to_string(&report)?)?;
    } else if report.ok {
        print_success(&report)?;
    } else {
        print_failure(&report)?;
    }
    if !report.ok {
        return Err(SilentExit(FAILURE).into());
    }
    leak_warning(&report.rotations, key).map_or(Ok(()), |warning| options.print_message(warning))
}

/// Whoever has a leaked key can forge a log that verifies under that key, or under any earlier one.
pub fn leak_warning(rotations: &[KeyRotation], key: PublicKey) -> Option<String> {
    let introduced_by = rotations.iter().position(|rotation| rotation.public_key == key);
    let later_rotations = &rotations[introduced_by.map_or(0, |position| position + 1)..];
    let (position, leak) = later_rotations.iter().enumerate().find(|(_, rotation)| rotation.leaked)?;

    let relation = if position == 0 { "is the key" } else { "is older than the key" };
    Some(format!(
        "Warning: the key that you gave {relation} that entry {} marks as leaked. Whoever has the leaked key \
         could have forged this file. Get a key from after the leak from the tenant's owner, and verify again.",
        leak.entry
    ))
}

/// Reads the signed note in a file that is either a checkpoint or an export.
fn read_note(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_CHECKPOINT_BYTES).read_to_end(&mut bytes)?;
    let note = extract_note(&bytes)?;
    Checkpoint::parse_unverified(&note)?;
    Ok(note)
}

fn verify_export(path: &Path, key: PublicKey, earlier: Option<&str>) -> Result<Report> {
    let mut input = BufReader::new(open_file_or_stdin(path)?);
    let mut line = Vec::new();
    input.by_ref().take(MAX_CHECKPOINT_BYTES).read_until(b'\n', &mut line)?;
    let note = extract_note(&line)?;
    let checkpoint = Checkpoint::parse_unverified(&note).context("its checkpoint")?;

    let progress = progress_bar(checkpoint.size)?;
    let mut verifier = Verifier::for_notes(&note, earlier, key)?;
    loop {
        line.clear();
        input.by_ref().take(MAX_LINE_LENGTH as u64 + 1).read_until(b'\n', &mut line)?;
        if line.is_empty() {
            break;
        }
        let can_continue = verifier.read_line(&line);
        if !can_continue {
            break;
        }
        progress.set_position(verifier.entries_proven());
    }
    Ok(verifier.finish())
}

fn print_failure(report: &Report) -> Result<()> {
    print_lines(&report.findings)?;
    if report.omitted_findings > 0 {
        print_line(format_args!("and {} more", report.omitted_findings))?;
    }
    eprint_line(format_args!(
        "countersign: the export does not verify ({} of {} entries match its checkpoint)",
        report.entries, report.checkpoint.size
    ));
    Ok(())
}

fn print_success(report: &Report) -> Result<()> {
    print_line(format_args!("Verified {} entries.", report.entries))?;

    let Releases { by_votes, by_grant, by_policy, on_unchecked_votes } = report.releases;
    let unchecked = format!("{on_unchecked_votes} of them rest on votes that cannot be checked offline");
    let grew_from = report.grew_from.map(|size| format!("the earlier checkpoint's {size} entries"));
    FieldList::default()
        .field("log", &report.checkpoint.origin)
        .field("root", report.checkpoint.root)
        .optional("grew from", grew_from)
        .field("votes", describe_signatures(&report.votes))
        .field("changes", describe_signatures(&report.changes))
        .field("releases", format_args!("{by_votes} by votes, {by_grant} by grants, {by_policy} by rules"))
        .optional("", (on_unchecked_votes > 0).then_some(unchecked))
        .print()?;
    print_line("")?;
    print_rotations(&report.rotations)?;

    let rows = report.keys.iter().map(|key| {
        [
            key.principal.to_string(),
            key.public_key.to_string(),
            key.issued_by.to_string(),
            key.votes.to_string(),
        ]
    });
    Table::new(["VOTER", "KEY", "ISSUED BY", "VOTES"], rows).print("votes under Ed25519 keys")
}

fn print_rotations(rotations: &[KeyRotation]) -> Result<()> {
    if rotations.is_empty() {
        return Ok(());
    }
    let rows = rotations.iter().map(|rotation| {
        [
            rotation.entry.to_string(),
            rotation.at.to_string(),
            or_dash(rotation.by.as_ref()),
            rotation.public_key.to_string(),
            if rotation.leaked { "leaked" } else { "retired" }.into(),
        ]
    });
    Table::new(["ENTRY", "ROTATED AT", "BY", "NEW TENANT KEY", "OLD KEY"], rows).print("rotations")?;
    print_line("")
}

fn describe_signatures(signatures: &Signatures) -> String {
    let Signatures { verified, hmac, withheld } = signatures;
    format!("{verified} verified; not checkable offline: {hmac} by HMAC, {withheld} of a withheld body")
}
