//! What a node says on standard output once it serves: where it is, and what to try next.

use std::fmt::Write as _;
use std::io::Write as _;

use anyhow::Result;
use countersign_cluster::InitialCredentials;
use countersign_core::{Name, Secret};

use super::Server;
use super::api::invite_url;
use crate::client::profile::{AGENT, Profile};

/// Where a profile `agent` from before is kept, since it may be the only copy of its key.
const FORMER_AGENT: &str = "agent-former";

pub fn show(server: &Server, InitialCredentials { agent_key, invite }: InitialCredentials) -> Result<()> {
    let (public_url, config) = (&server.node.context.settings.public_url, &server.config);
    match (&config.api_key, &config.hmac_secret) {
        (Some(_), None) => tracing::warn!(
            "no [hooks.subscription].hmac_secret configured: the configured api_key cannot sign"
        ),
        (None, Some(_)) => {
            tracing::warn!("hmac_secret is the secret of api_key, and does nothing without it")
        }
        _ => {}
    }
    let mut text = format!("countersign is ready at {}\n", server.url);
    if let Some(key) = agent_key {
        match save_agent(&server.url, key) {
            Ok(false) => {}
            Ok(true) => writeln!(
                text,
                "The profile `{AGENT}` is now this node's. The one from before is `{FORMER_AGENT}`."
            )?,
            Err(error) => tracing::warn!("{error:#}; issue the principal `agent` another credential"),
        }
    }
    match invite {
        Some(code) => write!(
            text,
            "\n1. Become its owner. Open this link in a browser, or give it to the command line:\n\n     \
             countersign login '{}'\n\n\
             2. Ask for something, as an agent would:\n\n     countersign exec -- echo approved\n\n\
             3. Decide it in the browser, or in another terminal:\n\n     \
             countersign approvals list\n     countersign approvals approve ID\n\n",
            invite_url(public_url, &Name::fixed("default"), &code).expose()
        )?,
        None => writeln!(
            text,
            "Its console is at {public_url}/console/, and `countersign approvals watch` follows its requests."
        )?,
    }
    // A node whose output nobody reads must still serve.
    std::io::stdout().write_all(text.as_bytes()).ok();
    Ok(())
}

/// Says whether there was such a profile before.
fn save_agent(url: &str, key: Secret) -> Result<bool> {
    let replaced = match std::fs::rename(Profile::path(AGENT)?, Profile::path(FORMER_AGENT)?) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => false,
        renamed => renamed.map(|()| true)?,
    };
    Profile::new(url, key).save(AGENT).map(|()| replaced)
}
