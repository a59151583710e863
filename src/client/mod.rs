//! The client of the HTTP API that every command shares.
//!
//! `routes` has a method for each route, `send` carries a [`Call`] to whichever node answers, and
//! [`gate`] takes one action from asking to its reported outcome.

mod call;
mod error;
pub mod gate;
pub mod key;
mod node;
pub mod pickup;
pub mod profile;
mod routes;
mod send;
pub mod stream;

use std::sync::Arc;
use std::time::SystemTime;

pub use call::{Call, Change, Reply};
use countersign_core::approval::review_path;
use countersign_core::approval::wire::Approval;
use countersign_core::identity::signature::SigningSecret;
use countersign_core::{Digest, Label, Secret, Timestamp};
pub use error::{Error, Result};
use node::Nodes;
pub use profile::Profile;
use reqwest::header::HeaderValue;
pub use routes::Paged;
pub use send::PATIENCE;
use tokio::time::Instant;

/// Cheap to make and to clone. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    nodes: Arc<Nodes>,
    api_key: Option<HeaderValue>,
    agent_id: Option<HeaderValue>,
    signer: Option<SigningSecret>,
    deadline: Option<Instant>,
}

impl Client {
    /// A client with no credential, of one URL or several with commas.
    pub fn anonymous(urls: &str) -> Result<Self> {
        let nodes = Arc::new(Nodes::parse(urls)?);
        Ok(Self { nodes, api_key: None, agent_id: None, signer: None, deadline: None })
    }

    pub fn new(urls: &str, api_key: &Secret) -> Result<Self> {
        let mut api_key = header("the API key", api_key.expose())?;
        api_key.set_sensitive(true);
        Ok(Self { api_key: Some(api_key), ..Self::anonymous(urls)? })
    }

    pub fn signing_with(self, signer: SigningSecret) -> Self {
        Self { signer: Some(signer), ..self }
    }

    /// Submits as this agent, which the principal must be allowed to act as.
    pub fn acting_as(self, agent_id: &Label) -> Result<Self> {
        Ok(Self { agent_id: Some(header("the agent id", agent_id)?), ..self })
    }

    /// A client whose calls keep trying until `deadline`, even with every node down, and end by it.
    pub fn until(&self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self.clone() }
    }

    /// The URL of the node that is tried first, without a final slash.
    pub fn url(&self) -> &str {
        &self.nodes.preferred().1.url
    }

    /// Where people review `request`.
    pub fn review_link(&self, request: &Approval) -> String {
        format!("{}{}", self.url(), review_path(&request.tenant, request.id))
    }
}

/// The digest for a voter to sign: that of what `request` shows, if the node's is the same.
pub fn checked_digest(request: &Approval) -> Result<Digest> {
    request.computed_digest().filter(|digest| *digest == request.digest).ok_or_else(|| {
        Error::Unusable(format!(
            "nothing was signed: what the node shows of {} does not match its digest; tell the node's operator",
            request.id
        ))
    })
}

fn header(what: &str, text: &str) -> Result<HeaderValue> {
    HeaderValue::from_str(text)
        .map_err(|_| Error::Unusable(format!("{what} has a control character in it: remove that")))
}

/// This machine's clock.
pub fn now() -> Timestamp {
    Timestamp::from_millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64)
}

/// 128 random bits, for an idempotency key or an attempt.
pub fn random_label() -> Label {
    Label::composed(hex::encode(rand::random::<[u8; 16]>()))
}
