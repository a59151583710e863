//! `countersign doctor`: checks everything that a gated coding agent depends on, and says how to mend it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::ValueEnum as _;
use countersign::client::profile::AGENT_PROFILE;
use countersign::client::{self, Client, Profile};
use countersign::hook::diagnosis::{self, CheckResult, Level};
use countersign::hook::settings::{self, InstalledHook};
use countersign::hook::{Host, PolicyInForce};
use countersign_core::RefusalCode;
use countersign_core::api::Me;
use countersign_core::model::Role;
use serde::Serialize;

use crate::cli::GlobalOptions;
use crate::cli::exit::{FAILURE, SilentExit};
use crate::cli::output::{print_json, print_line};

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Check only this coding agent, which must have the hook [default: each one that is installed]
    #[arg(long, ignore_case = true)]
    host: Option<Host>,
    /// Also look for the hook in this file, as given to `init`
    #[arg(long, value_name = "FILE", requires = "host")]
    settings: Option<PathBuf>,
}

#[derive(Serialize)]
struct Check {
    subject: &'static str,
    #[serde(flatten)]
    result: CheckResult,
}

#[derive(Default)]
struct Report {
    checks: Vec<Check>,
}

impl Report {
    fn add(&mut self, subject: &'static str, result: CheckResult) {
        self.checks.push(Check { subject, result });
    }
}

impl DoctorArgs {
    /// Exits with 1 if it finds a problem.
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        let dir = std::env::current_dir().context("cannot tell the current folder")?;
        let mut host_report = Report::default();
        let hooks = self.check_hosts(&dir, &mut host_report)?;

        // Each profile that a hook uses is checked once.
        let mut agent_profiles: Vec<_> = hooks.iter().map(|hook| hook.command.flag("--profile")).collect();
        agent_profiles.sort();
        agent_profiles.dedup();
        if agent_profiles.is_empty() {
            agent_profiles.push(None);
        }

        let mut report = Report::default();
        let mut agent = None;
        for name in agent_profiles {
            agent = check_agent(name, &mut report).await.or(agent);
        }
        if let Some(agent) = agent {
            report.add("approver", check_approver(options, &agent).await);
        }
        report.checks.append(&mut host_report.checks);

        print_report(&report, options.json)?;
        let has_problem = report.checks.iter().any(|check| check.result.level == Level::Problem);
        if has_problem { Err(SilentExit(FAILURE).into()) } else { Ok(()) }
    }

    /// Returns the hooks that it finds.
    fn check_hosts(&self, dir: &Path, report: &mut Report) -> Result<Vec<InstalledHook>> {
        let mut all_hooks = Vec::new();
        for &host in Host::value_variants().iter().filter(|&&host| self.host.is_none_or(|only| only == host))
        {
            let mut paths = host.settings_paths(dir);
            paths.extend(self.settings.as_deref().map(std::path::absolute).transpose()?);
            paths.sort();
            paths.dedup();

            let mut hooks = Vec::new();
            for path in paths {
                match settings::find_hooks(host, &path) {
                    Ok(found) => hooks.extend(found),
                    Err(error) => report.add(host.name(), CheckResult::problem(format!("{error:#}"))),
                }
            }

            if hooks.is_empty() && host.user_dir().is_ok_and(|dir| dir.exists()) {
                let text =
                    format!("It has no hook. To gate it, run `countersign init --host {}`.", host.name());
                report.add(host.name(), CheckResult::note(text));
            }
            for hook in &hooks {
                report.add(host.name(), CheckResult::ok(format!("The hook is in {}.", hook.path.display())));
                for result in diagnosis::check(host, hook, dir) {
                    report.add(host.name(), result);
                }
            }
            all_hooks.append(&mut hooks);
        }

        if all_hooks.is_empty() {
            let host = self.host.map_or("HOST", Host::name);
            let text = format!("No call is gated. Run `countersign init --host {host} --starter-policy`.");
            report.add("hook", CheckResult::problem(text));
        }
        Ok(all_hooks)
    }
}

/// A credential that a node has accepted.
struct Connection {
    client: Client,
    me: Me,
}

/// Checks the credential that a hook uses, its node, and the policy there.
async fn check_agent(profile_name: Option<&str>, report: &mut Report) -> Option<Connection> {
    let Connection { client, me } = match connect(Profile::resolve(profile_name, AGENT_PROFILE)).await {
        Ok(connection) => connection,
        Err(problem) => {
            report.add("node", problem);
            return None;
        }
    };

    report.add("node", CheckResult::ok(format!("It answers at {}.", client.url())));
    if client.sends_key_in_clear() {
        let text = "The API key crosses the network unencrypted. Use the node's https:// URL in the profile.";
        report.add("node", CheckResult::problem(text));
    }

    let Me { principal, tenant, roles, .. } = &me;
    if roles.contains(&Role::Agent) {
        report.add("agent", CheckResult::ok(format!("The hook asks as {principal} of the tenant {tenant}.")));
    } else {
        let text = format!("{principal} lacks the role `agent`. Give it with `countersign principals set`.");
        report.add("agent", CheckResult::problem(text));
    }

    let policy = match PolicyInForce::of(&me) {
        None => CheckResult::problem(
            "The node is of an earlier release, and refuses the hook's calls. Upgrade it.",
        ),
        Some(PolicyInForce::Starter) => CheckResult::ok("The starter policy is in force."),
        Some(policy) => {
            policy.advice().map_or_else(|| CheckResult::ok("Your own policy is in force."), CheckResult::note)
        }
    };
    report.add("policy", policy);
    Some(Connection { client, me })
}

/// Checks that the user's own profile can vote on the agent's requests.
async fn check_approver(options: &GlobalOptions, agent: &Connection) -> CheckResult {
    if !options.has_user_profile().unwrap_or(true) {
        return CheckResult::note(format!(
            "You are not logged in on the command line, so approve at {}/console/. To use `countersign review`, \
             make an invite under Account there, and run `countersign login LINK`.",
            agent.client.url()
        ));
    }
    let Connection { client, me } = match connect(options.user_profile()).await {
        Ok(connection) => connection,
        Err(problem) => return problem,
    };

    // Two nodes can both have a tenant of the same name, but never with the same key.
    let tenant_key = async |client: &Client| Some(client.get_tenant_identity().await.ok()?.public_key);
    let remedy = "Run `countersign login --force LINK` with an invite";
    if tenant_key(&client).await != tenant_key(&agent.client).await {
        CheckResult::problem(format!(
            "Your profile is not for the hook's tenant and node. {remedy} from there."
        ))
    } else if me.principal == agent.me.principal {
        CheckResult::problem(format!("You are {}, who cannot approve its own calls. {remedy}.", me.principal))
    } else if !options.user_profile().is_ok_and(|profile| profile.can_sign()) {
        CheckResult::problem(format!("Your credential has nothing to sign with. {remedy}."))
    } else {
        CheckResult::ok(format!("You vote as {}.", me.principal))
    }
}

async fn connect(profile: Result<Profile>) -> Result<Connection, CheckResult> {
    let client = profile.and_then(|profile| profile.client());
    let client = client.map_err(|error| CheckResult::problem(format!("{error:#}")))?;
    let error = match client.whoami().await {
        Ok(me) if me.suspended && me.roles == [Role::Agent] => {
            let advice = "is suspended, so its calls are blocked. See why with `countersign suspensions`.";
            return Err(CheckResult::problem(format!("{} {advice}", me.principal)));
        }
        Ok(me) => return Ok(Connection { me: me.value, client }),
        Err(error) => error,
    };

    let url = client.url();
    Err(CheckResult::problem(if error.code() == Some(RefusalCode::Unauthenticated) {
        format!(
            "{url} does not accept the profile's API key, which was revoked or is another node's. Get another \
             with `countersign principals issue agent` for the hook, or from an invite for yourself."
        )
    } else if let Some(working_url) = url_with_other_scheme(url).await {
        format!("The node answers at {working_url}, not at {url}. Correct `url` in the profile.")
    } else if matches!(error, client::Error::Unavailable(_)) {
        format!("{error}. Start it with `countersign serve`, or correct `url` in the profile.")
    } else {
        error.to_string()
    }))
}

/// Returns `url` with `https` for `http` or the reverse, if a node answers there. No credential is sent.
async fn url_with_other_scheme(url: &str) -> Option<String> {
    let other = match url.split_once("://")? {
        ("http", rest) => format!("https://{rest}"),
        (_, rest) => format!("http://{rest}"),
    };
    // The certificate does not matter, because the answer is only a hint.
    let http = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build().ok()?;
    let response = http.get(format!("{other}/healthz")).timeout(PROBE_TIMEOUT).send().await.ok()?;
    response.status().is_success().then_some(other)
}

fn print_report(report: &Report, json: bool) -> Result<()> {
    if json {
        return print_json(&serde_json::to_string(&report.checks)?);
    }
    for Check { subject, result } in &report.checks {
        let level = match result.level {
            Level::Ok => "ok",
            Level::Note => "note",
            Level::Problem => "PROBLEM",
        };
        print_line(format_args!("{level:7}  {subject:8}  {}", result.text))?;
    }
    Ok(())
}
