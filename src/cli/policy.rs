//! `policy`

use std::fs::File;
use std::io::{IsTerminal as _, Read, stdin, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, ensure};
use countersign_core::approval::Mode;
use countersign_core::policy::wire::{TestBody, TestReply};
use countersign_core::policy::{Effect, Policy};
use countersign_core::{Json, Label};

use super::Context;
use super::output::{self, note, say};
use super::table::{Fields, list};

/// The largest body that a node takes.
const SIZE_LIMIT: u64 = 1 << 20;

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
    Test(Test),
}

#[derive(clap::Args)]
pub struct Test {
    /// The call's action, such as shell.run
    action: Label,
    /// The call's arguments
    #[arg(long, value_name = "JSON", value_parser = |text: &str| Json::parse(text.as_bytes()))]
    arguments: Option<Json>,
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
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Get => get(context).await,
            Self::Set { file } => {
                let (text, _) = read(&file)?;
                let client = context.signer()?;
                let change = client.put_policy(text).await?;
                let done = format!("The policy is in force, as version {}.", change.reply.version);
                context.print_change(&client, &change, &done, |_| Ok(()))
            }
            Self::Check { file } => match read(&file)?.1.rule_count() {
                rules if context.json => output::json(&format!(r#"{{"rules":{rules}}}"#)),
                1 => say(format_args!("{} is valid, with 1 rule.", file.display())),
                rules => say(format_args!("{} is valid, with {rules} rules.", file.display())),
            },
            Self::Test(test) => {
                let body = test.body()?;
                context.print(&context.reader()?.test_policy(&body).await?, show_verdict)
            }
        }
    }
}

async fn get(context: &Context) -> Result<()> {
    let reply = context.reader()?.policy().await?;
    if context.json {
        let version = reply.etag.and_then(|etag| etag.trim_matches(['W', '/', '"']).parse::<u64>().ok());
        output::json(&serde_json::json!({"version": version, "policy": reply.text}).to_string())
    } else if reply.text.is_empty() {
        note("There is no policy, so every call asks one approver.");
        Ok(())
    } else if stdout().is_terminal() {
        reply.text.lines().try_for_each(say)
    } else {
        output::write(reply.text)
    }
}

/// A policy file's text, once it is known to compile.
fn read(path: &Path) -> Result<(String, Policy)> {
    let read = || -> Result<_> {
        let source: Box<dyn Read> = if path == "-" { Box::new(stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= SIZE_LIMIT, "a policy takes at most 1 MiB: shorten it");
        let text = String::from_utf8(bytes).map_err(|error| {
            let sound = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            anyhow!(
                "line {} is not UTF-8: save the file as UTF-8",
                sound.split(|&byte| byte == b'\n').count()
            )
        })?;
        let policy = Policy::compile(&text)?;
        Ok((text, policy))
    };
    read().with_context(|| path.display().to_string())
}

impl Test {
    fn body(self) -> Result<TestBody> {
        Ok(TestBody {
            action: self.action,
            arguments: self.arguments,
            namespace: self.namespace,
            mode: self.mode,
            agent_id: self.agent,
            requested_by: self.principal,
            policy: self.policy.map(|path| read(&path)).transpose()?.map(|(text, _)| text),
            summary: None,
            ttl: None,
            session: None,
            correlation_id: None,
            attempt: None,
        })
    }
}

fn show_verdict(verdict: &TestReply) -> Result<()> {
    let (quorum, asks) = (&verdict.quorum, verdict.effect == Effect::Ask);
    let some = |names: &[Label]| (asks && !names.is_empty()).then(|| list(names));
    Fields::default()
        .with("Effect", verdict.effect)
        .with("Rule", &verdict.rule)
        .maybe("Reason", verdict.reason.as_ref())
        .with("Class", verdict.action_class)
        .with("Risk", verdict.risk_tier)
        .maybe("Amount", verdict.amount)
        .maybe("Approvals", asks.then_some(quorum.required))
        .maybe("Roles", asks.then(|| list(&quorum.roles)))
        .maybe("Voters", some(&quorum.voters))
        .maybe("Including", some(&quorum.including))
        .print()
}
