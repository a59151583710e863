//! The start-up text that a node prints on standard output: its URL, and what to try next.
//!
//! On a node's first start, this also saves the new agent key as the `agent` profile.

use std::fmt::Write as _;
use std::io::{ErrorKind, Write as _};

use anyhow::Result;
use countersign_cluster::InitialCredentials;
use countersign_core::api::invite_url;
use countersign_core::{Name, Secret};

use super::Server;
use crate::client::profile::{AGENT_PROFILE, Profile};

/// An existing `agent` profile is renamed to this, because it may hold the only copy of its key.
const FORMER_AGENT_PROFILE: &str = "agent-former";

pub fn print(server: &Server, credentials: InitialCredentials) -> Result<()> {
    let public_url = &server.node.context.settings.public_url;
    let mut text = format!("countersign is ready at {}\n", server.url);

    if let Some(api_key) = credentials.agent_key {
        match save_agent_profile(&server.url, api_key) {
            Ok(SavedProfile::Created) => {}
            Ok(SavedProfile::Replaced) => writeln!(
                text,
                "The profile `{AGENT_PROFILE}` is now this node's. The one from before is `{FORMER_AGENT_PROFILE}`."
            )?,
            Err(error) => tracing::warn!("{error:#}; issue the principal `agent` another credential"),
        }
    }

    match credentials.invite {
        Some(code) => write!(
            text,
            "\n1. Become its owner. Open this link in a browser, or give it to the command line:\n\n     \
             countersign login '{}'\n\n\
             2. Ask for something, as an agent would:\n\n     countersign exec -- echo approved\n\n\
             3. Decide it in the browser, or in another terminal:\n\n     \
             countersign review\n\n\
             To gate a coding agent: countersign init --host claude --starter-policy\n\n",
            invite_url(public_url, &Name::from_static("default"), &code).expose()
        )?,
        None => writeln!(
            text,
            "Its console is at {public_url}/console/, and `countersign approvals watch` follows its requests."
        )?,
    }

    // The node must serve even if its standard output is closed.
    let _ = std::io::stdout().write_all(text.as_bytes());
    Ok(())
}

enum SavedProfile {
    Created,
    Replaced,
}

fn save_agent_profile(url: &str, api_key: Secret) -> Result<SavedProfile> {
    let saved = match std::fs::rename(Profile::path(AGENT_PROFILE)?, Profile::path(FORMER_AGENT_PROFILE)?) {
        Ok(()) => SavedProfile::Replaced,
        Err(error) if error.kind() == ErrorKind::NotFound => SavedProfile::Created,
        Err(error) => return Err(error.into()),
    };
    Profile::new(url, api_key).save(AGENT_PROFILE)?;
    Ok(saved)
}
