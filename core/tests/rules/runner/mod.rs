//! Runs a golden script against a [`TestNode`]. For each line, it does what the server does before it
//! proposes a command.
//!
//! Each line prints its result, followed by every request and grant that has changed. Each command is
//! described at the method that [`ScriptRunner::dispatch`] calls for it. The rest of the syntax is:
//!
//! | Syntax | Meaning |
//! |---|---|
//! | `acme: …` | Runs the command in the tenant `acme` |
//! | `(…)` | Hides the command's output |
//! | `by=approver1` | The credential to use. `approver1/2` is another credential of the same principal |
//! | `ahead=61s`, `behind=5m` | Shifts the timestamp of the signature |
//! | `times=300` | Runs the command that many times, and prints the last result |
//! | `[why]` | Prints the message of an error too |
//! | `[inspect]` | Prints the operation's version and whether it would schedule a compaction, without applying it |
//! | `[hold]` | Prepares the command, and leaves it for `resume` to apply |
//!
//! `submit` names its request. Proposals are named `p1`, `p2` and so on, mirrors `m1` and grants `g1`.

mod admin;
mod commands;
mod invariants;
mod line;
mod names;
mod node;
mod operator;
mod output;
mod peers;
mod push;
mod queries;
mod requests;
mod signing_keys;
mod sso;
mod webhooks;

use std::collections::{BTreeMap, BTreeSet};

use countersign_core::base::PublicKey;
use countersign_core::base::signature::SigningSecret;
use countersign_core::model::Caller;
use countersign_core::state::{MemorySource, table};
use countersign_core::{Id, Result, TenantId};

use self::commands::{AppliedCommand, HeldCommand, SignedCall};
use self::line::Line;
use self::names::Names;
use self::node::TestNode;
use self::output::describe_error;
use self::peers::SentMessage;

/// What a command prints, or its error.
type Output = Result<String>;

/// A credential as its holder knows it.
#[derive(Clone)]
struct ClientCredential {
    id: Id,
    secret: SigningSecret,
}

#[derive(Default)]
pub struct ScriptRunner {
    pub node: TestNode,
    /// The state of a second shard, to which tenants can be moved.
    other_shard: MemorySource,
    tenants: BTreeMap<String, TenantId>,
    credentials: BTreeMap<(TenantId, String), ClientCredential>,

    names: Names,
    /// The name for the request that the latest `submit` creates.
    next_request_name: String,
    /// The description that was last printed for each request and grant.
    last_printed: BTreeMap<Id, String>,

    skips_checks: bool,
    held: Option<HeldCommand>,
    last_applied: Option<AppliedCommand>,
    last_signed: Option<SignedCall>,
    /// Everything that has been signed, so that no line is a replay by accident.
    signed_texts: BTreeSet<String>,
    sent_messages: Vec<SentMessage>,
    /// The tenant keys that have been printed, which are named `k1`, `k2` and so on.
    printed_keys: Vec<PublicKey>,
}

impl goldenscript::Runner for ScriptRunner {
    type Command = goldenscript::Command;

    fn run(
        &mut self,
        command: &Self::Command,
        context: &goldenscript::Context,
    ) -> Result<String, Box<dyn std::error::Error>> {
        let tenant = context.prefix.as_ref().map_or(TenantId::DEFAULT, |name| self.tenants[name]);
        let mut line = Line::new(command, tenant, context.tags.clone());
        for _ in 1..line.take("times").unwrap_or(1) {
            self.dispatch(&mut line.clone())?;
        }

        let result = match self.dispatch(&mut line) {
            Ok(output) => {
                line.assert_all_taken();
                output
            }
            Err(error) if line.has_tag("why") => format!("{}: {error}", describe_error(&error)),
            Err(error) => describe_error(&error),
        };
        if self.skips_checks {
            return Ok(result);
        }
        for tenant in self.served_tenants() {
            invariants::check_indexes(self.node.view(tenant));
        }

        let mut lines = vec![result];
        lines.extend(self.describe_changes());
        lines.retain(|line| !line.is_empty());
        Ok(if lines.is_empty() { "ok".into() } else { self.names.replace_ids(lines.join("\n")) })
    }
}

impl ScriptRunner {
    fn dispatch(&mut self, line: &mut Line) -> Output {
        match line.command.as_str() {
            "submit" => self.submit(line),
            "approve" | "approve_simulate" | "deny" => self.vote(line),
            "consume" => self.consume(line),
            "report" => self.report_outcome(line),
            "cancel" => self.cancel(line),
            "end_session" => self.end_session(line),

            "replay" => self.replay(line),
            "resume" => self.resume(),
            "rules_version" => self.set_rules_version(line),
            "again" => self.apply_again(),

            "setup" => self.setup(line),
            "add" => self.add_principal(line),
            "put" => self.put_principal(line),
            "delete" => self.delete_principal(line),
            "issue" => self.issue_credential(line),
            "invite" => self.invite(line),
            "redeem" => self.redeem(line),
            "revoke" => self.revoke_credential(line),
            "withdraw" => self.withdraw_invite(line),
            "label" => self.label_credential(line),
            "suspend" => self.suspend(line),
            "resume_agent" => self.resume_agent(line),
            "suspensions" => self.list_suspensions(line),
            "sign_out" => self.sign_out(line),
            "mark_used" => self.mark_used(line),
            "policy" => self.set_policy(line),
            "grant" => self.create_grant(line),
            "revoke_grant" => self.revoke_grant(line),
            "erase" => self.erase(line),

            "start" => self.start(line),
            "tenant" => self.put_tenant(line),
            "delete_tenant" => self.delete_tenant(line),
            "transfer" => self.transfer(line),
            "copy" => self.copy(line),
            "summarize" => self.summarize(line),
            "wait" => self.wait(line),
            "rewind" => self.rewind(line),
            "sweep" => self.sweep(line),
            "upkeep" => self.upkeep(line),
            "reevaluate" => self.reevaluate(line),

            "webhook" => self.put_webhook(line),
            "delete_webhook" => self.delete_webhook(line),
            "deliveries" => self.list_deliveries(line),
            "retry" => self.retry_delivery(line),
            "message" => self.show_webhook_message(line),
            "attempt" => self.attempt_delivery(line),
            "due" => self.show_whether_due(line),
            "rotate_secret" => self.rotate_webhook_secret(line),
            "subscribe" => self.subscribe(line),
            "unsubscribe" => self.unsubscribe(line),
            "push" => self.push(line),

            "sso" => self.put_sso(line),
            "delete_sso" => self.delete_sso(line),
            "unlinked" => self.show_unlinked(line),
            "link" => self.link(line),
            "unlink" => self.unlink(line),
            "sign_in" => self.sign_in(line),
            "permissions" => self.show_permissions(line),

            "peer" => self.put_peer(line),
            "delete_peer" => self.delete_peer(line),
            "send" => self.send_messages(line),
            "resend" | "forge" => self.resend_message(line),

            "rotate" => self.rotate_key(line),
            "operator_rotate" => self.rotate_key_as_operator(line),
            "publish_key" => self.publish_key(line),
            "keys" => self.show_keys(line),

            "show" => self.show(line),
            "list" => self.list(line),
            "whoami" => self.whoami(line),
            "audit" => self.show_audit_entries(line),
            "audit_lacks" => self.audit_lacks(line),
            "state_has" => self.state_has(line),
            "feed" => self.show_feed(line),
            "rows" => self.count_rows(line),

            other => panic!("there is no command {other}"),
        }
    }

    /// Runs lines of a script, and returns what they print.
    pub fn run_lines(&mut self, script: &str) -> String {
        let transcript = goldenscript::generate(self, &format!("{script}\n---\n")).unwrap();
        let (_, output) = transcript.rsplit_once("\n---\n").unwrap();
        output.trim_end().to_owned()
    }

    /// Runs `count` scripts without the checks after each line, which read the whole state.
    pub fn repeat(&mut self, count: usize, script: impl Fn(usize) -> String) {
        self.skips_checks = true;
        for number in 0..count {
            self.run_lines(&script(number));
        }
        self.skips_checks = false;
    }

    /// Runs the offline verifier on each tenant's audit log, under its first and its current key.
    pub fn verify_audit_logs(&self) {
        for tenant in self.served_tenants() {
            let key = self.node.tenant_key(tenant);
            for key in BTreeSet::from([key.first_key(), key.public()]) {
                invariants::verify_audit_log(self.node.view(tenant), key);
            }
        }
    }

    /// The name of the request that a grant remembers, or of the proposal that created the grant.
    pub fn source_of_grant(&self, name: &str) -> String {
        let view = self.node.view(TenantId::DEFAULT);
        let grant = view.require(table::GRANTS, &self.names.id_of(name)).unwrap();
        let source = match grant.remembered_call() {
            Some(call) => call.request,
            None => {
                let mentions_grant =
                    |request: &_| view.arguments(request).unwrap().as_str().contains(&grant.id.to_string());
                node::all_requests(view).into_iter().find(mentions_grant).unwrap().id
            }
        };
        self.names.name_of(source).to_owned()
    }

    /// The tenants that have not been deleted, frozen or moved away.
    fn served_tenants(&self) -> Vec<TenantId> {
        self.tenants.values().copied().filter(|&id| self.node.view(id).serving_epoch().is_ok()).collect()
    }

    fn credential(&self, tenant: TenantId, name: &str) -> &ClientCredential {
        &self.credentials[&(tenant, name.to_owned())]
    }

    fn authenticate(&self, tenant: TenantId, credential: &str) -> Result<Caller> {
        self.node.view(tenant).authenticate(self.credential(tenant, credential).id, self.node.now)
    }

    /// Authenticates the credential that `by=` names, or else `default`.
    fn take_caller(&self, line: &mut Line, default: &str) -> Result<Caller> {
        self.authenticate(line.tenant, &line.take_or("by", default))
    }

    /// The id of the request or grant that the next word names.
    fn take_id(&self, line: &mut Line) -> Id {
        self.names.id_of(&line.take_word::<String>())
    }
}
