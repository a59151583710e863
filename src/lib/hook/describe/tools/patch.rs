//! The files in a patch for Codex's `apply_patch`.

use std::collections::BTreeSet;
use std::path::Path;

use super::paths::meanings;
use crate::hook::Host;
use crate::hook::describe::context::Access;
use crate::hook::describe::inspector::Inspector;
use crate::hook::describe::value::is_known;

const UNREADABLE_REASON: &str = "The patch is not in the form that the hook expects";

pub fn describe(inspector: &mut Inspector, cwd: &Path, patch: &str) {
    let mut written = BTreeSet::new();
    let mut deleted = BTreeSet::new();
    for line in patch.lines() {
        // Codex also accepts an indented header, which looks the same as a line of context.
        let Some(header) = line.trim().strip_prefix("*** ") else { continue };
        match header.split_once(": ") {
            Some(("Add File" | "Update File" | "Move to", path)) => drop(written.insert(path)),
            Some(("Delete File", path)) => drop(deleted.insert(path)),
            None if matches!(header, "Begin Patch" | "End Patch" | "End of File") => {}
            _ => inspector.unknown(UNREADABLE_REASON),
        }
    }
    if !is_known(patch) || (written.is_empty() && deleted.is_empty()) {
        inspector.unknown(UNREADABLE_REASON);
    }

    // Deleting a file and adding it again is how an agent rewrites it.
    let writes = written.iter().map(|path| (path, Access::Write));
    let deletions = deleted.difference(&written).map(|path| (path, Access::Delete));
    for (text, access) in writes.chain(deletions) {
        if !inspector.spend(1) {
            return;
        }
        for path in meanings(Host::Codex, inspector.environment, cwd, text) {
            inspector.access(&path, access);
        }
    }
}
