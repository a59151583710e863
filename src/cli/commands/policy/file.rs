//! Reads a policy from a file or from standard input.

use std::io::Read as _;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use countersign_core::policy::{self, Policy};

use crate::cli::input::open_file_or_stdin;

/// The largest body that a node accepts.
const MAX_POLICY_BYTES: u64 = 1 << 20;

/// A policy file that is known to compile.
pub struct PolicyFile {
    pub text: String,
    pub policy: Policy,
}

impl PolicyFile {
    pub fn load(path: &Path) -> Result<Self> {
        Self::read_and_compile(path).with_context(|| path.display().to_string())
    }

    fn read_and_compile(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        open_file_or_stdin(path)?.take(MAX_POLICY_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_POLICY_BYTES, "a policy takes at most 1 MiB: shorten it");

        let text = policy::decode(&bytes)?;
        Ok(Self { policy: Policy::compile(text)?, text: text.to_owned() })
    }
}
