//! `countersign policy`: reads, replaces, checks and tests a tenant's policy.

use std::io::{IsTerminal as _, Read as _, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, ensure};
use countersign_core::api::{TestBody, TestReply};
use countersign_core::model::{Effect, Mode};
use countersign_core::policy::Policy;
use countersign_core::{Json, Label};

use crate::cli::GlobalOptions;
use crate::cli::input::open_file_or_stdin;
use crate::cli::output::{eprint_line, print_json, print_line, print_lines, print_raw};
use crate::cli::table::{FieldList, comma_list};

/// The largest body that a node accepts.
const MAX_POLICY_BYTES: u64 = 1 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the policy in force, as it was written
    Get,
    /// Replace the policy
    Set {
        /// A TOML file, or - for standard input
        file: PathBuf,
    },
    /// Check a policy file, without a node
    Check {
        /// A TOML file, or - for standard input
        file: PathBuf,
    },
    /// Say what policy would make of a call, recording nothing
    Test(TestArgs),
}

#[derive(clap::Args)]
pub struct TestArgs {
    /// The call's action, such as shell.run
    action: Label,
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
}

impl Command {
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        match self {
            Self::Get => get(options).await,
            Self::Set { file } => set(options, &file).await,
            Self::Check { file } => check(options, &file),
            Self::Test(args) => {
                let body = args.into_body()?;
                let response = options.user_client()?.test_policy(&body).await?;
                options.print(&response, print_verdict)
            }
        }
    }
}

async fn get(options: &GlobalOptions) -> Result<()> {
    let response = options.user_client()?.get_policy().await?;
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

async fn set(options: &GlobalOptions, path: &Path) -> Result<()> {
    let file = PolicyFile::load(path)?;
    let client = options.signing_client()?;
    let change = client.put_policy(file.text).await?;
    let message = format!("The policy is in force, as version {}.", change.response.version);
    options.print_change(&client, &change, &message)
}

fn check(options: &GlobalOptions, path: &Path) -> Result<()> {
    let rule_count = PolicyFile::load(path)?.policy.rule_count();
    if options.json {
        return print_json(&format!(r#"{{"rules":{rule_count}}}"#));
    }
    let noun = if rule_count == 1 { "rule" } else { "rules" };
    print_line(format_args!("{} is valid, with {rule_count} {noun}.", path.display()))
}

/// A policy file that is known to compile.
struct PolicyFile {
    text: String,
    policy: Policy,
}

impl PolicyFile {
    fn load(path: &Path) -> Result<Self> {
        let path_context = || path.display().to_string();
        let text = read_policy_text(path).with_context(path_context)?;
        let policy = Policy::compile(&text).with_context(path_context)?;
        Ok(Self { text, policy })
    }
}

fn read_policy_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    open_file_or_stdin(path)?.take(MAX_POLICY_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_POLICY_BYTES, "a policy takes at most 1 MiB: shorten it");

    String::from_utf8(bytes).map_err(|error| {
        let valid_prefix = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line_number = valid_prefix.split(|&byte| byte == b'\n').count();
        anyhow!("line {line_number} is not UTF-8: save the file as UTF-8")
    })
}

impl TestArgs {
    fn into_body(self) -> Result<TestBody> {
        let policy = match &self.policy {
            Some(path) => Some(PolicyFile::load(path)?.text),
            None => None,
        };
        Ok(TestBody {
            action: self.action,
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
        .optional(
            "Ends grants of",
            (!verdict.ends_grants.is_empty()).then(|| comma_list(verdict.ends_grants.keys())),
        )
        .print()
}
