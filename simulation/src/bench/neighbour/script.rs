//! Scripts: API calls as data, with which a scenario sets a tenant up, floods the node and checks a victim.
//!
//! One run of a script is a *round*. A call's path, headers and body may contain these placeholders:
//!
//! | Placeholder | Value |
//! |---|---|
//! | `$n` | A random number, which is the same for the whole round |
//! | `$id` | What the round last captured from a reply. It starts as the next id that the set-up captured |
//! | `$votes` | The entries of a batch that approves everything that the round has captured |
//! | `$key` | A new public key |
//! | `$node` | The node's address |

use std::borrow::Cow;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use countersign_actors::SMALL_BYTES;
use countersign_core::base::PublicKey;
use serde_json::{Value, json};

use crate::bench::connection::{Connection, Credential, HttpRequest};
use crate::bench::node::operator;
use crate::bench::tenant::Tenant;

/// Whose credential a call has.
#[derive(Clone, Copy)]
pub enum Caller {
    Agent,
    Viewer,
    Owner,
    /// An owner of the tenant `default`.
    Operator,
    Anonymous,
}

#[derive(Clone)]
pub struct Call {
    caller: Caller,
    method: &'static str,
    path: String,
    headers: &'static str,
    body: String,
    is_signed: bool,
    status: u16,
    /// A status besides 429 with which the node may refuse the call.
    refusal: Option<u16>,
    required_text: Option<&'static str>,
    captured_field: Option<&'static str>,
    is_timed: bool,
}

impl Call {
    /// `route` is a method and a path. A path without a leading slash is relative to `/api/v1/`.
    pub fn new(caller: Caller, route: &'static str, body: impl ToString, status: u16) -> Self {
        let (method, path) = route.split_once(' ').unwrap_or(("GET", route));
        Self {
            caller,
            method,
            path: if path.starts_with('/') { path.into() } else { format!("/api/v1/{path}") },
            headers: "",
            body: body.to_string(),
            is_signed: false,
            status,
            refusal: None,
            required_text: None,
            captured_field: None,
            is_timed: true,
        }
    }

    pub fn get(caller: Caller, path: &'static str) -> Self {
        Self::new(caller, path, "", 200)
    }

    /// A call that the tenant's owner signs.
    pub fn signed(route: &'static str, body: impl ToString, status: u16) -> Self {
        Self { is_signed: true, ..Self::new(Caller::Owner, route, body, status) }
    }

    pub fn submit(body: impl ToString) -> Self {
        Self::new(Caller::Agent, "POST approvals", body, 201).capturing("id")
    }

    pub fn vote(body: impl ToString) -> Self {
        Self::signed("POST approvals/$id", body, 200)
    }

    pub fn approve() -> Self {
        Self::vote(json!({"decision": "approve"}))
    }

    pub fn put_policy(policy: impl ToString) -> Self {
        Self::signed("PUT policy", policy, 200)
    }

    pub fn by(self, caller: Caller) -> Self {
        Self { caller, ..self }
    }

    /// `headers` are complete lines, each ending in CRLF.
    pub fn with_headers(self, headers: &'static str) -> Self {
        Self { headers, ..self }
    }

    pub fn or_refused(self, status: u16) -> Self {
        Self { refusal: Some(status), ..self }
    }

    /// Requires the reply to contain `text`.
    pub fn containing(self, text: &'static str) -> Self {
        Self { required_text: Some(text), ..self }
    }

    /// Sets `$id` to the first string in the reply that has the key `field`.
    pub fn capturing(self, field: &'static str) -> Self {
        Self { captured_field: Some(field), ..self }
    }

    /// Leaves the call out of a victim's latency, because it only prepares the next one.
    pub fn untimed(self) -> Self {
        Self { is_timed: false, ..self }
    }

    pub fn is_large(&self) -> bool {
        self.body.len() > SMALL_BYTES
    }

    /// Fails if the node must not answer the call in this way.
    pub fn classify(&self, status: u16, reply: &str) -> Result<Outcome> {
        if status == self.status {
            Ok(Outcome::Done)
        } else if status == 429 && reply.contains("quota_exceeded") {
            Ok(Outcome::OverQuota)
        } else if status == 429 || self.refusal == Some(status) {
            Ok(Outcome::Refused)
        } else {
            bail!("{status}: {reply:.300}")
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Done,
    Refused,
    OverQuota,
}

/// A tenant that runs scripts.
pub struct Client {
    pub address: SocketAddr,
    pub tenant: Tenant,
    pub viewer: Credential,
    /// What the rounds of the set-up captured.
    pub ids: Vec<String>,
}

pub struct Round<'a> {
    client: &'a Client,
    number: u64,
    initial_id: &'a str,
    pub captured: Vec<String>,
    /// The latencies of the timed calls that were done.
    pub latencies: Vec<Duration>,
}

impl<'a> Round<'a> {
    /// `index` counts the rounds of one script.
    pub fn new(client: &'a Client, index: usize) -> Self {
        let initial_id = index.checked_rem(client.ids.len()).map_or("", |index| &client.ids[index]);
        // A number of 48 bits is exact in JSON.
        let number = rand::random::<u64>() >> 16;
        Self { client, number, initial_id, captured: Vec::new(), latencies: Vec::new() }
    }

    /// Makes the calls in order, and stops at the first that is refused.
    pub async fn run(&mut self, script: &[Call], connection: &mut Connection) -> Result<Outcome> {
        for call in script {
            let result = self.make_call(call, connection).await;
            let outcome = result.with_context(|| format!("{} {}", call.method, call.path))?;
            if outcome != Outcome::Done {
                return Ok(outcome);
            }
        }
        Ok(Outcome::Done)
    }

    /// Opens a connection that sends the call's head, but never sends its body or reads its reply.
    pub async fn hold(&self, call: &Call) -> Result<Connection> {
        let path = self.expand(&call.path);
        let headers = self.headers(call, &path, &call.body);
        let mut connection = Connection::open(self.client.address).await?;
        connection
            .send_head(HttpRequest { method: call.method, path: &path, headers: &headers, body: &call.body })
            .await?;
        Ok(connection)
    }

    async fn make_call(&mut self, call: &Call, connection: &mut Connection) -> Result<Outcome> {
        let path = self.expand(&call.path);
        let mut body = self.expand(&call.body);
        if call.is_signed && !body.is_empty() {
            body.to_mut().extend(random_whitespace());
        }
        let headers = self.headers(call, &path, &body);

        let started = Instant::now();
        let request = HttpRequest { method: call.method, path: &path, headers: &headers, body: &body };
        let (status, reply) = connection.exchange(request).await?;
        let latency = started.elapsed();

        let reply = str::from_utf8(reply)?;
        let outcome = call.classify(status, reply)?;
        if outcome != Outcome::Done {
            return Ok(outcome);
        }
        if let Some(text) = call.required_text {
            ensure!(reply.contains(text), "the reply lacks {text}: {reply:.300}");
        }
        if let Some(field) = call.captured_field {
            let value = first_string(reply, field).with_context(|| format!("the reply has no {field}"))?;
            self.captured.push(value.into());
        }
        if call.is_timed {
            self.latencies.push(latency);
        }
        Ok(Outcome::Done)
    }

    fn id(&self) -> &str {
        self.captured.last().map_or(self.initial_id, String::as_str)
    }

    fn headers(&self, call: &Call, path: &str, body: &str) -> String {
        let extra = self.expand(call.headers);
        let credential = match call.caller {
            Caller::Agent => &self.client.tenant.agent,
            Caller::Viewer => &self.client.viewer,
            Caller::Owner => &self.client.tenant.approver,
            Caller::Operator => &operator(),
            Caller::Anonymous => return extra.into(),
        };
        if !call.is_signed {
            return credential.header() + &extra;
        }
        let is_vote = call.path == "/api/v1/approvals/$id";
        credential.signed_headers(call.method, if is_vote { self.id() } else { path }, body) + &extra
    }

    fn expand<'t>(&self, template: &'t str) -> Cow<'t, str> {
        let mut text = Cow::Borrowed(template);
        if !template.contains('$') {
            return text;
        }

        // `$node` comes before its prefix `$n`.
        let placeholders: [(&str, &dyn Fn() -> String); 5] = [
            ("$node", &|| self.client.address.to_string()),
            ("$n", &|| self.number.to_string()),
            ("$id", &|| self.id().into()),
            ("$votes", &|| self.batch_entries().to_string()),
            ("$key", &|| {
                PublicKey::from(&ed25519_dalek::SigningKey::from_bytes(&rand::random())).to_string()
            }),
        ];
        for (name, value) in placeholders {
            if text.contains(name) {
                text = text.replace(name, &value()).into();
            }
        }
        text
    }

    fn batch_entries(&self) -> Value {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let body = r#"{"decision":"approve"}"#;
        let entry = |id: &String| {
            let signature = self.client.tenant.approver.secret.sign(now, "POST", id, body.as_bytes());
            json!({"id": id, "timestamp": now, "signature": signature.to_string(), "body": body})
        };
        self.captured.iter().map(entry).collect()
    }
}

/// Makes a signed body unique, because the node accepts each signature only once. JSON and TOML ignore it.
fn random_whitespace() -> impl Iterator<Item = char> {
    let bits: u64 = rand::random();
    (0..64).map(move |bit| if bits >> bit & 1 == 0 { ' ' } else { '\t' })
}

/// Searches instead of parsing, because a reply may be a megabyte long.
fn first_string<'a>(json: &'a str, key: &str) -> Option<&'a str> {
    let (_, rest) = json.split_once(&format!(r#""{key}":""#))?;
    Some(rest.split_once('"')?.0)
}
