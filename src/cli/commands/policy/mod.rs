//! `countersign policy`: reads, replaces, checks and tests a tenant's policy.

mod cases;
mod file;
mod past;
mod preview;

use std::io::{IsTerminal as _, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use countersign::client;
use countersign_core::api::{ErrorCode, PolicyQuery, TestBody, TestReply};
use countersign_core::model::{Effect, Mode};
use countersign_core::{Json, Label, RefusalCode, Timestamp};

pub use self::file::PolicyFile;
pub use self::preview::describe_proposed_effects;
use crate::cli::GlobalOptions;
use crate::cli::duration::parse_time_or_ago;
use crate::cli::input::ask_after_reading;
use crate::cli::output::{eprint_line, print_json, print_line, print_lines, print_raw};
use crate::cli::table::{FieldList, comma_list};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the policy in force, as it was written
    Get {
        /// Print this earlier version
        #[arg(long, value_name = "N")]
        version: Option<u64>,
    },
    /// List the versions, with who set each and when
    History,
    /// Replace the policy, after showing what that would do to open requests and grants
    Set {
        /// A TOML file, or - for standard input
        file: PathBuf,
        /// Do not ask at a terminal
        #[arg(long)]
        yes: bool,
    },
    /// Check a policy file, without a node
    Check {
        /// A TOML file, or - for standard input
        file: PathBuf,
    },
    /// Say what policy would make of a call, recording nothing
    Test(Box<TestArgs>),
    /// Show which past calls a policy file would have judged differently
    Replay {
        /// A TOML file, or - for standard input
        file: PathBuf,
        /// A time, or a duration such as 7d [default: every request that is still stored]
        #[arg(long, value_parser = parse_time_or_ago)]
        since: Option<Timestamp>,
    },
}

#[derive(clap::Args)]
pub struct TestArgs {
    /// The call's action, such as shell.run
    #[arg(required_unless_present = "cases")]
    action: Option<Label>,
    /// The call's arguments
    #[arg(long, value_name = "JSON", value_parser = |text: &str| Json::parse(text.as_bytes()))]
    arguments: Option<Json>,
    /// The call's context
    #[arg(long, value_name = "JSON", value_parser = |text: &str| Json::parse(text.as_bytes()))]
    context: Option<Json>,
    /// The call's namespace
    #[arg(long)]
    namespace: Option<Label>,
    /// execute or simulate
    #[arg(long)]
    mode: Option<Mode>,
    /// The agent's id [default: the principal]
    #[arg(long)]
    agent: Option<Label>,
    /// The principal that would ask [default: you]
    #[arg(long)]
    principal: Option<Label>,
    /// Try this file in place of the policy in force
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Without a node, check each call in this JSON Lines file against its `expect`, and exit 1 if any differs
    #[arg(long, value_name = "FILE", requires = "policy")]
    #[arg(conflicts_with_all = ["action", "arguments", "context", "namespace", "mode", "agent", "principal"])]
    cases: Option<PathBuf>,
}

impl Command {
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        match self {
            Self::Get { version } => get(options, &PolicyQuery { version }).await,
            Self::History => past::history(options).await,
            Self::Set { file, yes } => set(options, &file, yes).await,
            Self::Replay { file, since } => past::replay(options, PolicyFile::load(&file)?.text, since).await,
            Self::Check { file } => check(options, &file),
            Self::Test(args) => {
                if let (Some(cases), Some(policy)) = (&args.cases, &args.policy) {
                    return cases::run(options, cases, &PolicyFile::load(policy)?.policy);
                }
                let body = args.into_body()?;
                let response = options.user_client()?.test_policy(&body).await?;
                options.print(&response, print_verdict)
            }
        }
    }
}

async fn get(options: &GlobalOptions, query: &PolicyQuery) -> Result<()> {
    let response = options.user_client()?.get_policy(query).await?;
    if options.json {
        // The ETag is the version in quotes, and a proxy may have marked it as weak with `W/`.
        let version = response.etag.and_then(|etag| etag.trim_matches(['W', '/', '"']).parse::<u64>().ok());
        print_json(&serde_json::json!({"version": version, "policy": response.text}).to_string())
    } else if response.text.is_empty() {
        eprint_line("There is no policy, so every call asks one approver.");
        Ok(())
    } else if stdout().is_terminal() {
        print_lines(response.text.lines())
    } else {
        // A file or a pipe gets the exact bytes, so that the policy can be edited and set again.
        print_raw(response.text)
    }
}

async fn set(options: &GlobalOptions, path: &Path, is_confirmed: bool) -> Result<()> {
    let file = PolicyFile::load(path)?;
    let mut in_force = None;
    let effects = match options.user_client()?.preview_policy(file.text.clone()).await {
        Ok(preview) => {
            for warning in &preview.warnings {
                eprint_line(format_args!("Warning: {warning}."));
            }
            in_force = Some(preview.version);
            preview::describe_effects(&preview)
        }
        // A rollback must work on a node that is overloaded, or that does not have this route yet.
        Err(error) if is_overloaded_or_older(&error) => vec![preview::describe_failure(&error)],
        Err(error) => return Err(error.into()),
    };
    effects.iter().for_each(eprint_line);

    let answer = if effects.is_empty() || is_confirmed { None } else { ask_after_reading(path, "Set it?")? };
    ensure!(answer != Some(false), "nothing was changed");
    // The question may have waited for long, and the answer holds only for the version that was shown.
    let required_version = answer.and(in_force);

    let client = options.signing_client()?;
    let change = client.put_policy(file.text, required_version).await?;
    let message = match change.response.version {
        version if Some(version) == in_force => {
            format!("This policy is already in force, as version {version}.")
        }
        version => format!("The policy is in force, as version {version}."),
    };
    options.print_change(&client, &change, &message)
}

fn is_overloaded_or_older(error: &client::Error) -> bool {
    let codes = [ErrorCode::Overloaded, ErrorCode::Refused(RefusalCode::NotFound)];
    matches!(error, client::Error::Refused(refusal) if codes.contains(&refusal.code))
}

fn check(options: &GlobalOptions, path: &Path) -> Result<()> {
    let rule_count = PolicyFile::load(path)?.policy.rule_count();
    if options.json {
        return print_json(&format!(r#"{{"rules":{rule_count}}}"#));
    }
    let noun = if rule_count == 1 { "rule" } else { "rules" };
    print_line(format_args!("{} is valid, with {rule_count} {noun}.", path.display()))
}

impl TestArgs {
    fn into_body(self) -> Result<TestBody> {
        let policy = match &self.policy {
            Some(path) => Some(PolicyFile::load(path)?.text),
            None => None,
        };
        Ok(TestBody {
            action: self.action.context("name an action")?,
            arguments: self.arguments,
            context: self.context,
            namespace: self.namespace,
            mode: self.mode,
            agent_id: self.agent,
            requested_by: self.principal,
            policy,
            summary: None,
            ttl: None,
            session: None,
            correlation_id: None,
            attempt: None,
        })
    }
}

fn print_verdict(verdict: &TestReply) -> Result<()> {
    let quorum = &verdict.quorum;
    // The quorum matters only if the call would be put to a vote.
    let needs_votes = verdict.effect == Effect::Ask;
    let voter_list = |names: &[Label]| (needs_votes && !names.is_empty()).then(|| comma_list(names));

    FieldList::default()
        .field("Effect", verdict.effect)
        .field("Rule", &verdict.rule)
        .optional("Reason", verdict.reason.as_ref())
        .field("Class", verdict.action_class)
        .field("Risk", verdict.risk_tier)
        .optional("Amount", verdict.amount)
        .optional("Approvals", needs_votes.then_some(quorum.required))
        .optional("Roles", needs_votes.then(|| comma_list(&quorum.roles)))
        .optional("Voters", voter_list(&quorum.voters))
        .optional("Including", voter_list(&quorum.including))
        .optional(
            "Decided by",
            verdict.grant.as_ref().map(|grant| format!("the grant {} ({})", grant.id, grant.effect)),
        )
        .optional("Refused", verdict.refusal.as_ref())
        .print()
}

/// Says in one line what a verdict is.
fn describe_verdict(TestReply { effect, rule, reason, quorum, .. }: &TestReply) -> String {
    match (effect, reason) {
        (Effect::Ask, _) => {
            let roles = quorum.roles.iter().map(ToString::to_string);
            let voters = comma_list(roles.chain(quorum.voters.iter().map(ToString::to_string)));
            let including = match &quorum.including[..] {
                [] => String::new(),
                names => format!(", including {}", comma_list(names)),
            };
            format!("ask {} by the rule {rule} (of {voters}{including})", quorum.required)
        }
        (Effect::Deny, Some(reason)) => format!("deny by the rule {rule} ({reason})"),
        (effect, _) => format!("{effect} by the rule {rule}"),
    }
}
