//! The command line: one file for each group of commands, and the pieces that they share.

mod approvals;
mod audit;
mod child;
mod cluster;
mod context;
mod deliveries;
mod duration;
mod exec;
mod exit;
mod fragment;
mod grants;
mod hook;
mod init;
mod login;
mod mcp;
mod operator;
mod output;
mod passphrase;
mod peers;
mod policy;
mod principals;
mod signals;
mod table;
mod tenants;
mod trial;
mod visible;
mod webhooks;
mod whoami;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory as _, Parser, Subcommand};
use context::Context;
use tokio::runtime::Builder;

use crate::server::config::{Config, LogFormat};

/// An approval gate for AI agents
#[derive(Parser)]
#[command(name = "countersign", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    context: Context,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node
    Serve {
        /// A TOML file of settings, all of them optional
        #[arg(long, value_name = "FILE")]
        config: Option<std::path::PathBuf>,
    },
    /// Redeem an invite with a new signing key
    Login(login::Login),
    /// Show whose credential is in use
    Whoami,
    /// Run a command once it is approved
    Exec(exec::Exec),
    /// Put the hook in a coding agent's settings
    Init(init::Init),
    /// Gate one tool call of a coding agent, read from standard input
    Hook(hook::Hook),
    /// Gate the tool calls of a stdio MCP server
    McpProxy(mcp::Proxy),
    /// Serve an operator's MCP tools on stdio: list, approve and reject
    Mcp,
    /// See, follow and decide requests
    #[command(subcommand)]
    Approvals(approvals::Command),
    /// Read, replace and try the policy
    #[command(subcommand)]
    Policy(policy::Command),
    /// Approve a class of calls ahead
    #[command(subcommand)]
    Grants(grants::Command),
    /// Manage people and agents, with their credentials and invites
    #[command(subcommand)]
    Principals(principals::Command),
    /// Manage tenants
    #[command(subcommand)]
    Tenants(tenants::Command),
    /// Manage where notifications go
    #[command(subcommand)]
    Webhooks(webhooks::Command),
    /// See and retry notifications
    #[command(subcommand)]
    Deliveries(deliveries::Command),
    /// Export, verify and summarise the audit log
    #[command(subcommand)]
    Audit(audit::Command),
    /// Manage links to other organisations
    #[command(subcommand)]
    Peers(peers::Command),
    /// See and change the cluster's nodes
    #[command(subcommand)]
    Cluster(cluster::Command),
    #[command(flatten)]
    Operator(operator::Command),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let Cli { command, context } = Cli::parse();
    let guard = if let Command::Hook(hook) = &command { Some(hook.guard()) } else { None };
    // A client starts sooner without worker threads.
    let serves = matches!(command, Command::Serve { .. });
    let mut builder = if serves { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    let result = builder.enable_all().build().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(run(command, &context));
        // A name lookup or a read of standard input cannot be interrupted, and must not delay the exit.
        runtime.shutdown_background();
        result
    });
    match guard {
        Some(guard) => guard.conclude(result),
        None => exit::conclude(result, context.json),
    }
}

/// Whoever reads the log as JSON also gets the reason why the node ended as that.
async fn serve(config: Option<&std::path::Path>) -> Result<()> {
    let config = Config::load(config, std::env::vars_os())?;
    let json = config.log_format == LogFormat::Json;
    crate::server::serve(config).await.map_err(|error| {
        if !json || !tracing::enabled!(tracing::Level::ERROR) {
            return error;
        }
        tracing::error!("{error:#}");
        exit::Exit(exit::FAILED).into()
    })
}

async fn run(command: Command, context: &Context) -> Result<()> {
    match command {
        Command::Serve { config } => serve(config.as_deref()).await,
        Command::Login(login) => login.run(context).await,
        Command::Whoami => whoami::run(context).await,
        Command::Exec(exec) => exec.run(context).await,
        Command::Init(init) => init.run(context).await,
        Command::Hook(hook) => hook.run(context).await,
        Command::McpProxy(proxy) => proxy.run(context).await,
        Command::Mcp => mcp::serve(context).await,
        Command::Approvals(command) => command.run(context).await,
        Command::Policy(command) => command.run(context).await,
        Command::Grants(command) => command.run(context).await,
        Command::Principals(command) => command.run(context).await,
        Command::Tenants(command) => command.run(context).await,
        Command::Webhooks(command) => command.run(context).await,
        Command::Deliveries(command) => command.run(context).await,
        Command::Audit(command) => command.run(context).await,
        Command::Peers(command) => command.run(context).await,
        Command::Cluster(command) => command.run(context).await,
        Command::Operator(command) => command.run(context).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "countersign", &mut script);
            output::write(script)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_flags_clash() {
        Cli::command().debug_assert();
    }
}
