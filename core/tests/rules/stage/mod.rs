//! Runs the golden scripts against an in-memory [`Node`], and prepares each command as the server would.
//!
//! Each line of a script prints its result, and then every request and grant that it changed. A `submit`
//! line names its request. Proposals are named `p1`, `p2`…, mirrors `m1`… and grants `g1`….
//!
//! - `acme: …` runs in that tenant.
//! - `by=approver1` names a credential, and `by=approver1/2` another of the same principal.
//! - `ahead=` and `behind=` shift a signature's timestamp.
//! - `times=300` repeats a command.
//! - `[why]` prints the message of a refusal.
//! - `[hold]` prepares a command and leaves it for `resume`.

mod changes;
mod line;
mod operator;
mod peers;
mod reads;
mod requests;
mod webhooks;

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;

use countersign_core::api::{ErrorCode, PeerMessage};
use countersign_core::base::signature::SigningSecret;
use countersign_core::machine::{AuthenticatedOperation, Command, Operation, SignedOperation};
use countersign_core::model::{
    Caller, ChangeEffect, CommandOutput, Grant, Mode, Remember, Request, RequestKind, SignedPayload, Status,
};
use countersign_core::state::{MemorySource, table};
use countersign_core::{Id, Result, TenantId, Timestamp};

use self::line::Line;
use crate::books;
use crate::node::Node;

/// What a command prints, or why it was refused.
type Said = Result<String>;

/// A signed call, with the credential that made it and what it asks for.
type LastSigned = (String, SignedPayload, SignedOperation);

#[derive(Default)]
pub struct Stage {
    pub node: Node,
    tenants: BTreeMap<String, TenantId>,
    /// The names that the script has for requests and grants.
    names: BTreeMap<Id, String>,
    /// The line that was last printed for each request and grant.
    shown: BTreeMap<Id, String>,
    credentials: BTreeMap<(TenantId, String), (Id, SigningSecret)>,
    /// The name for the next request that an agent makes.
    submitting: String,
    held: Option<(Command, Option<LastSigned>)>,
    last: Option<(Timestamp, Command)>,
    last_signed: Option<LastSigned>,
    signed: BTreeSet<String>,
    /// Each peer message that has left a queue, after the ids of its sender and its recipient.
    notes: Vec<(TenantId, TenantId, PeerMessage)>,
    /// The shard that a tenant is moved to.
    other_shard: MemorySource,
}

impl goldenscript::Runner for Stage {
    type Command = goldenscript::Command;

    fn run(
        &mut self,
        command: &Self::Command,
        context: &goldenscript::Context,
    ) -> Result<String, Box<dyn Error>> {
        let tenant = context.prefix.as_ref().map_or(TenantId::DEFAULT, |name| self.tenants[name]);
        let mut line = Line::new(command, tenant, context.tags.clone());
        for _ in 1..line.get("times").unwrap_or(1) {
            self.dispatch(&mut line.clone())?;
        }
        let said = match self.dispatch(&mut line) {
            Ok(said) => {
                line.finish();
                said
            }
            Err(refusal) => {
                let why = if line.tags.contains("why") { format!(": {refusal}") } else { String::new() };
                format!("{}{why}", describe_error(&refusal))
            }
        };
        let changes = self.changes();
        let lines: Vec<_> = [said].into_iter().chain(changes).filter(|line| !line.is_empty()).collect();
        Ok(if lines.is_empty() { "ok".into() } else { self.with_names(lines.join("\n")) })
    }
}

impl Stage {
    /// Plays lines of script, and gives what they print.
    pub fn play(&mut self, script: &str) -> String {
        let played = goldenscript::generate(self, &format!("{script}\n---\n")).unwrap();
        played.rsplit_once("\n---\n").unwrap().1.trim_end().to_owned()
    }

    /// Has the offline verifier go through each tenant's log.
    pub fn verify_logs(&self) {
        for &tenant in self.tenants.values() {
            if self.node.view(tenant).serving_epoch().is_ok() {
                books::verify_log(self.node.view(tenant), &self.node.key(tenant));
            }
        }
    }

    /// Whether `again` has a command to repeat, recent enough that a node might retry it.
    pub fn can_repeat(&self) -> bool {
        self.last.as_ref().is_some_and(|(at, _)| self.node.now < at.plus_seconds(10))
    }

    /// The name of the request that a grant remembers, or of the proposal that made it.
    pub fn source_of(&self, grant: &str) -> String {
        let (view, id) = (self.node.view(TenantId::DEFAULT), self.id(grant));
        let proposes = |it: &Request| view.arguments(it).unwrap().as_str().contains(&id.to_string());
        let remembered = view.require(table::GRANTS, &id).unwrap().snapshot(self.node.now).request_id;
        self.names
            [&remembered.unwrap_or_else(|| books::requests(view).into_iter().find(proposes).unwrap().id)]
            .clone()
    }

    fn dispatch(&mut self, line: &mut Line) -> Said {
        match line.name.as_str() {
            "submit" => self.submit(line),
            "approve" | "deny" | "approve_simulate" => self.decide(line),
            "consume" => self.consume(line),
            "report" | "cancel" | "end_session" => self.close(line),
            "replay" => self.replay(line),
            "resume" => {
                let (command, signed) = self.held.take().unwrap();
                self.last_signed = signed;
                self.apply(command)
            }
            "again" => self.last.take().map(|(_, command)| self.apply(command)).unwrap(),

            "cast" => self.cast(line),
            "add" => self.add(line),
            "issue" | "invite" | "redeem" | "revoke" | "sign_out" | "first_use" => self.credential(line),
            "put" | "delete" | "policy" | "grant" | "revoke_grant" => self.alter(line),

            "start" => self.start(line),
            "tenant" | "delete_tenant" => self.tenant(line),
            "transfer" => self.transfer(line),
            "wait" | "rewind" | "sweep" | "review" => self.chore(line),

            "webhook" | "delete_webhook" => self.webhook(line),
            "attempt" | "retry" | "deliveries" | "message" => self.delivery(line),
            "peer" | "delete_peer" => self.peer(line),
            "send" | "resend" | "forge" => self.exchange(line),

            _ => self.read(line),
        }
    }

    /// Returns the id for a name in the script. An unknown name gets an id that matches no record.
    fn id(&self, name: &str) -> Id {
        self.names.iter().find(|(_, known)| *known == name).map_or(Id::default(), |(id, _)| *id)
    }

    fn with_names(&self, text: String) -> String {
        let has_id = text.matches('-').count() >= 4;
        self.names
            .iter()
            .filter(|_| has_id)
            .fold(text, |text, (id, name)| text.replace(&id.to_string(), name))
    }

    fn name(&mut self, id: Id, letter: char) {
        if !self.names.contains_key(&id) {
            let number = 1 + self.names.values().filter(|name| name.starts_with(letter)).count();
            self.names.insert(id, format!("{letter}{number}"));
        }
    }

    fn caller(&self, tenant: TenantId, by: &str) -> Result<Caller> {
        self.node.view(tenant).authenticate(self.credentials[&(tenant, by.to_owned())].0, self.node.now)
    }

    fn call(&mut self, line: &Line, caller: &Caller, called: AuthenticatedOperation) -> Said {
        self.propose(line, Operation::Authenticated(caller.credential.reference(), called.into()))
    }

    /// Signs `body` for `target`, and proposes the operation `signed` with that signature.
    fn sign(
        &mut self,
        line: &mut Line,
        by: &str,
        [method, target, body]: [&str; 3],
        signed: SignedOperation,
    ) -> Said {
        let mut timestamp = self.node.now.seconds().saturating_add_signed(line.skew);
        // The same call twice in a second would be a replay.
        while !self.signed.insert(format!("{} {by} {timestamp} {target} {body}", line.tenant)) {
            timestamp += 1;
        }
        let secret = &self.credentials[&(line.tenant, by.to_owned())].1;
        let call = SignedPayload {
            timestamp: Some(timestamp.to_string()),
            signature: Some(secret.sign(timestamp, method, target, body.as_bytes()).to_string()),
            method: method.into(),
            target: target.into(),
            body: body.to_owned().into(),
        };
        self.last_signed = Some((by.into(), call, signed));
        self.replay(line)
    }

    /// Sends the last signed call, as it was signed.
    fn replay(&mut self, line: &mut Line) -> Said {
        let (by, mut call, mut signed) = self.last_signed.clone().unwrap();
        if line.tags.contains("upper") {
            call.signature = call.signature.map(|text| text.to_uppercase());
        }
        let caller = self.caller(line.tenant, &line.or("by", &by))?;
        let verified = call.verify(&caller.credential, &self.node.keyring, line.tenant, self.node.now)?;
        if let SignedOperation::Vote(decide) = &mut signed {
            decide.verdict = self.new_verdict(line.tenant, decide.id)?;
        }
        self.propose(line, Operation::Signed(verified.into(), signed.into()))
    }

    fn propose(&mut self, line: &Line, operation: Operation) -> Said {
        let command = self.node.command(line.tenant, operation);
        if line.tags.contains("hold") {
            self.held = Some((command, self.last_signed.clone()));
            return Ok("held".into());
        }
        self.apply(command)
    }

    fn apply(&mut self, command: Command) -> Said {
        self.last = Some((self.node.now, command.clone()));
        Ok(match self.node.apply(&command)? {
            CommandOutput::Submitted { id, released: true, .. } => self.receipt(command.tenant, id),
            CommandOutput::Submitted { id, created: false, .. } => format!("it is {id}"),
            CommandOutput::Voted(decided) => {
                self.shown.remove(&decided.id);
                match decided.remember {
                    Remember::Once => String::new(),
                    remember => format!("remembered: {remember}"),
                }
            }
            CommandOutput::Changed(changed) => match (changed.effect, changed.proposal) {
                (ChangeEffect::Grant(grant), Some(_)) => {
                    format!("proposed a grant, which is {}", grant.status)
                }
                (_, Some(_)) => "proposed".into(),
                (ChangeEffect::Policy { version }, None) => format!("policy {version}"),
                _ => String::new(),
            },
            CommandOutput::MoreToDo => "more".into(),
            CommandOutput::Redeemed { principal } => format!("enrolled for {principal}"),
            _ => String::new(),
        })
    }

    /// Checks the counters and indexes, and returns a line for each request and grant that has changed.
    fn changes(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        for tenant in self.tenants.values().copied().collect::<Vec<_>>() {
            let view = self.node.view(tenant);
            if view.serving_epoch().is_err() {
                continue;
            }
            let (requests, grants) = (books::requests(view), books::rows(view, table::GRANTS));
            books::check(view, &requests);
            for request in requests {
                match request.kind {
                    RequestKind::Call => {
                        self.names.entry(request.id).or_insert_with(|| self.submitting.clone());
                    }
                    RequestKind::Mirror(_) => self.name(request.id, 'm'),
                    RequestKind::AdminProposal | RequestKind::GrantProposal { .. } => {
                        self.name(request.id, 'p')
                    }
                }
                lines.push((request.id, describe(&request)));
            }
            for (id, grant) in grants {
                self.name(id, 'g');
                lines.push((id, self.describe_grant(&grant)));
            }
        }
        lines.retain(|(id, line)| self.shown.insert(*id, line.clone()).as_ref() != Some(line));
        lines.into_iter().map(|(id, line)| format!("{} {line}", self.names[&id])).collect()
    }

    fn describe_grant(&self, grant: &Grant) -> String {
        let info = grant.snapshot(self.node.now);
        let mut line = format!("{} {}", info.effect, info.status);
        line.extend((info.mode == Mode::Simulate).then_some(" simulate"));
        line.extend(info.max_amount.map(|most| format!(" max_amount={most}")));
        line.extend((info.used_calls > 0).then(|| format!(" calls={}", info.used_calls)));
        line.extend((info.used_total > 0).then(|| format!(" total={}", info.used_total)));
        line
    }
}

fn describe_error(error: &countersign_core::Error) -> String {
    match error {
        countersign_core::Error::Refused(refusal) => {
            let status = refusal.status.map_or(String::new(), |status| format!(" ({status})"));
            format!("refused: {}{status}", refusal.code)
        }
        _ if error.is_outdated() => "fault: outdated".into(),
        _ if error.is_wrong_shard() => "fault: misplaced".into(),
        _ => format!("fault: {}", ErrorCode::of(error)),
    }
}

fn joined(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" ")
}

fn describe(request: &Request) -> String {
    let mut line = request.status.to_string();
    match (request.status, &request.resolution, &request.release) {
        (Status::Pending, ..) => {
            line += &format!(" {}/{}", request.approvals_received(), request.verdict.terms.approvals)
        }
        (Status::Consumed, _, release) => {
            line.extend(release.as_ref().map(|it| format!(", outcome {}", it.outcome)))
        }
        (_, decided, _) => line.extend(decided.as_ref().map(|it| format!(" by {}", it.by))),
    }
    line.extend(
        (request.effective_mode == Mode::Simulate && request.status.is_open()).then_some(", simulate"),
    );
    line.extend(request.origin().map(|origin| {
        let part = if origin.answerable { "asked" } else { "told" };
        format!(" ({part}; at home {})", origin.status)
    }));
    let reason = request.resolution.as_ref().filter(|_| request.release.is_none());
    line.extend(reason.and_then(|decided| Some(format!(": {}", decided.reason.as_ref()?))));
    line
}
