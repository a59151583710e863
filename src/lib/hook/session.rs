//! Fixes a session's project at its first tool call.
//!
//! Much is allowed inside the project, so an agent must not be able to choose another one, whether by
//! changing directory or by creating a repository. The project is therefore kept in a file in the user's
//! cache directory, which is empty for a session that has none.

use std::ffi::OsString;
use std::fs;
use std::io::{ErrorKind, Write as _};
use std::os::unix::ffi::{OsStrExt as _, OsStringExt as _};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use countersign_core::Digest;
use countersign_core::base::time::DAY;

use super::Host;
use crate::cache_dir::CacheDir;

/// A session that is resumed after this long gets its project anew.
const MAX_SESSION_AGE: Duration = Duration::from_secs(30 * DAY);

/// Returns the session's project. On the session's first call, that is whatever `find_project` returns.
pub(super) fn pinned_project(
    host: Host,
    session: &str,
    find_project: impl FnOnce() -> Option<PathBuf>,
) -> Result<Option<PathBuf>> {
    let dir = CacheDir::new("sessions", MAX_SESSION_AGE)?;
    let path = dir.path().join(Digest::of_parts(&[host.name().as_bytes(), session.as_bytes()]).to_string());

    if !path.try_exists()? {
        let mut file = dir.create_file()?;
        file.write_all(find_project().unwrap_or_default().as_os_str().as_bytes())?;
        // Of several first calls that run in parallel, one wins and the others read its project.
        if let Err(failure) = file.persist_noclobber(&path)
            && failure.error.kind() != ErrorKind::AlreadyExists
        {
            return Err(failure.error.into());
        }
    }

    let project = fs::read(&path)?;
    Ok((!project.is_empty()).then(|| OsString::from_vec(project).into()))
}
