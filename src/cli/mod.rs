//! The command line: parses the arguments, runs a command, and turns its result into an exit status.
//!
//! The commands are in `commands`. The other modules are helpers that the commands share.

mod child;
mod commands;
mod duration;
mod escape;
mod exit;
mod input;
mod keyboard;
mod options;
mod output;
mod partial_id;
mod passphrase;
mod qr_code;
mod search;
mod signals;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory as _, Parser, Subcommand};
use tokio::runtime::Builder;

use self::commands::{
    approvals, audit, cluster, deliveries, doctor, exec, grants, hook, identity, init, login, mcp_approver,
    mcp_proxy, operator, peers, policy, principals, review, serve, sso, suspension, tenants, webhooks,
    whoami,
};
use self::options::GlobalOptions;

/// An approval gate for AI agents
#[derive(Parser)]
#[command(name = "countersign", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: GlobalOptions,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run a node
    Serve {
        /// A TOML file of settings, all of them optional
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Redeem an invite with a new signing key
    Login(login::LoginArgs),
    /// Show whose credential is in use
    Whoami,
    /// Run a command once it is approved
    Exec(exec::ExecArgs),
    /// Put the hook in a coding agent's settings
    Init(init::InitArgs),
    /// Check the node, the profiles, the policy and each coding agent's hook
    Doctor(doctor::DoctorArgs),
    /// See each request as it arrives, and answer it with one key
    Review,
    /// Gate one tool call of a coding agent, read from standard input
    Hook(hook::HookArgs),
    /// Gate the tool calls of an MCP server, for one host on stdio or for many over HTTP
    McpProxy(Box<mcp_proxy::ProxyArgs>),
    /// Serve an operator's MCP tools on stdio: list, approve and reject
    Mcp,
    #[command(flatten)]
    Suspension(suspension::Command),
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
    /// Manage single sign-on with OpenID Connect
    #[command(subcommand)]
    Sso(sso::Command),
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
    /// See and rotate the tenant's signing key
    #[command(subcommand)]
    Identity(identity::Command),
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
    let Cli { command, options } = Cli::parse();

    match command {
        Command::Hook(args) => {
            // The hook must block the tool call on any failure, so its guard is installed before the runtime starts.
            let guard = args.install_guard();
            guard.report_result(run_to_completion(Builder::new_current_thread(), args.run(&options)))
        }
        command => run_command(command, &options),
    }
}

/// This is apart from `main`, so that the hook does not pay for the large stack frames of the other commands.
fn run_command(command: Command, options: &GlobalOptions) -> ExitCode {
    let builder = match command {
        Command::Serve { .. } => Builder::new_multi_thread(),
        // The other commands are clients, which start faster without worker threads.
        _ => Builder::new_current_thread(),
    };
    exit::report_result(run_to_completion(builder, dispatch(command, options)), options.json)
}

fn run_to_completion(mut builder: Builder, command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(Box::pin(command));

    // A DNS lookup or a read of standard input cannot be interrupted, and must not delay the exit.
    runtime.shutdown_background();
    result
}

async fn dispatch(command: Command, options: &GlobalOptions) -> Result<()> {
    match command {
        Command::Serve { config } => serve::run(config.as_deref()).await,
        Command::Login(args) => args.run(options).await,
        Command::Whoami => whoami::run(options).await,
        Command::Exec(args) => args.run(options).await,
        Command::Init(args) => args.run(options).await,
        Command::Doctor(args) => args.run(options).await,
        Command::Review => review::run(options).await,
        Command::Hook(_) => unreachable!("`main` runs the hook"),
        Command::McpProxy(args) => args.run(options).await,
        Command::Mcp => mcp_approver::run(options).await,
        Command::Suspension(command) => command.run(options).await,
        Command::Approvals(command) => command.run(options).await,
        Command::Policy(command) => command.run(options).await,
        Command::Grants(command) => command.run(options).await,
        Command::Principals(command) => command.run(options).await,
        Command::Sso(command) => command.run(options).await,
        Command::Tenants(command) => command.run(options).await,
        Command::Webhooks(command) => command.run(options).await,
        Command::Deliveries(command) => command.run(options).await,
        Command::Audit(command) => command.run(options).await,
        Command::Identity(command) => command.run(options).await,
        Command::Peers(command) => command.run(options).await,
        Command::Cluster(command) => command.run(options).await,
        Command::Operator(command) => command.run(options).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "countersign", &mut script);
            output::print_raw(script)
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
