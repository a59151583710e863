//! `countersign mcp-proxy`. Standard output carries only the protocol.

use std::ffi::OsString;
use std::net::{SocketAddr, ToSocketAddrs as _};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use countersign::environment;
use countersign::mcp_proxy::{
    Gateway, GatewayConfig, HttpServer, ProcessServer, ProxyConfig, Server, serve_stdio,
};
use countersign::server::config::TlsFiles;
use countersign_core::base::network::is_secure_url;
use countersign_core::{Label, Name};
use regex::Regex;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use tokio::sync::mpsc;
use url::Url;

use crate::cli::GlobalOptions;
use crate::cli::child::{command_without_credentials, shell_status};
use crate::cli::duration::parse_wait;
use crate::cli::exit::SilentExit;
use crate::cli::output::eprint_line;
use crate::cli::signals::TerminationSignals;

#[derive(clap::Args)]
pub struct ProxyArgs {
    /// What actions start with, as in NAME.TOOL [default: the server's program, or the host in --url]
    #[arg(long)]
    name: Option<Label>,
    /// How long a call waits for approval. Keep it below the host's timeout
    #[arg(long, value_name = "DURATION", default_value = "50s", value_parser = parse_wait)]
    wait: Duration,
    /// The namespace to ask in
    #[arg(long)]
    namespace: Option<Label>,
    /// The session that a remembered decision lasts for [default: one that ends with the proxy]
    #[arg(long, conflicts_with = "listen")]
    session: Option<Label>,
    /// A server that speaks Streamable HTTP, in place of a command
    #[arg(long, conflicts_with = "argv")]
    url: Option<String>,
    /// A header for that server, such as 'Authorization: Bearer ${TOKEN}'. The proxy fills in the variables
    #[arg(long, value_name = "NAME: VALUE", requires = "url", conflicts_with = "argv")]
    header: Vec<String>,
    #[command(flatten)]
    gateway: GatewayArgs,
    /// The server's command and its arguments
    #[arg(required_unless_present = "url", trailing_var_arg = true, value_name = "SERVER")]
    argv: Vec<OsString>,
}

#[derive(clap::Args)]
struct GatewayArgs {
    /// Serve hosts over HTTP at /mcp, each with its own API key
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// The tenant whose agents may use the gateway [default: default]
    #[arg(long, requires = "listen")]
    tenant: Option<Name>,
    /// The gateway's certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["listen", "tls_key"])]
    tls_cert: Option<PathBuf>,
    /// The private key of that certificate, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Listen beyond loopback without TLS, because a proxy in front does TLS
    #[arg(long, requires = "listen")]
    behind_proxy: bool,
    /// Accept requests that have this Origin header
    #[arg(long, value_name = "ORIGIN", requires = "listen")]
    allow_origin: Vec<String>,
}

impl ProxyArgs {
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        let config = self.proxy_config()?;
        match self.gateway.listen {
            Some(address) => self.gateway.serve(address, config, options).await,
            None => serve_one_host(config, options).await,
        }
    }

    fn proxy_config(&self) -> Result<ProxyConfig> {
        let (default_name, server) = match &self.url {
            Some(template) => {
                let expanded = expand_variables(template).context("--url")?;
                let url = Url::parse(&expanded).context("--url")?;
                ensure!(
                    is_secure_url(&url) || (self.header.is_empty() && expanded == *template),
                    "--url: use https, or the headers and variables would cross the network unencrypted"
                );
                let host = url.host_str().map(str::to_owned);
                (host, Server::Http(HttpServer::new(url, parse_headers(&self.header)?)?))
            }
            None => {
                let program = Path::new(&self.argv[0]).file_name().and_then(|name| name.to_str());
                let server = ProcessServer::new(self.argv.clone(), command_without_credentials)?;
                (program.map(str::to_owned), Server::Process(server))
            }
        };
        Ok(ProxyConfig {
            server,
            action_prefix: self.name.clone().or_else(|| default_name?.parse().ok()).context("pass --name")?,
            approval_timeout: self.wait,
            namespace: self.namespace.clone(),
            session: self.session.clone(),
            warn: |text| eprint_line(text),
        })
    }
}

/// Exits with the server's exit status.
async fn serve_one_host(config: ProxyConfig, options: &GlobalOptions) -> Result<()> {
    let client = options.agent_client()?;
    let mut signals = TerminationSignals::catch()?;
    let (signal_sender, signal_receiver) = mpsc::unbounded_channel();
    tokio::spawn(async move { while signal_sender.send(signals.recv().await).is_ok() {} });

    let status = serve_stdio(config, client, signal_receiver).await?;
    Err(SilentExit(shell_status(status)).into())
}

impl GatewayArgs {
    async fn serve(self, listen: SocketAddr, proxy: ProxyConfig, options: &GlobalOptions) -> Result<()> {
        let tenant = self.tenant.unwrap_or(Name::from_static("default"));
        let node = options.anonymous_agent_client()?;
        let judge = format!("the tenant {tenant} at {}", node.url());
        let config = GatewayConfig {
            listen,
            tls: self.tls_cert.zip(self.tls_key).map(|(cert, key)| TlsFiles { cert, key }),
            behind_proxy: self.behind_proxy,
            allowed_origins: self
                .allow_origin
                .iter()
                .map(|origin| origin.trim_end_matches('/').into())
                .collect(),
            tenant,
            node,
        };

        let mut signals = TerminationSignals::catch()?;
        let gateway = Gateway::bind(proxy, config)?;
        eprint_line(format_args!("Listening at {} for the agents of {judge}", gateway.url));
        gateway.serve(Box::pin(async move { _ = signals.recv().await })).await;
        Ok(())
    }
}

fn parse_address(text: &str) -> Result<SocketAddr> {
    text.to_socket_addrs()
        .ok()
        .and_then(|mut found| found.next())
        .context("use HOST:PORT, such as 127.0.0.1:9078")
}

/// An error never quotes a header's value, which may be a secret.
fn parse_headers(headers: &[String]) -> Result<HeaderMap> {
    let mut parsed = HeaderMap::new();
    for header in headers {
        let split = header.split_once(':').and_then(|(name, value)| Some((name.trim().parse().ok()?, value)));
        let (name, value): (HeaderName, _) =
            split.context("--header: use NAME: VALUE, such as 'Authorization: Bearer ${TOKEN}'")?;
        let value = expand_variables(value).with_context(|| format!("--header {name}"))?;
        let mut value = HeaderValue::from_str(value.trim())
            .with_context(|| format!("--header {name}: the value has a line break or a control character"))?;
        ensure!(!value.is_empty(), "--header {name}: the value is empty");
        value.set_sensitive(true);
        parsed.append(name, value);
    }
    Ok(parsed)
}

/// Replaces each `${NAME}`, and each `$NAME` in capitals, with that environment variable.
fn expand_variables(template: &str) -> Result<String> {
    let variable = Regex::new(r"\$\{([A-Za-z0-9_]+)\}|\$([A-Z_][A-Z0-9_]*)(?-u:\b)")?;
    let mut expanded = String::new();
    let mut end = 0;
    for found in variable.captures_iter(template) {
        let (_, [name]) = found.extract();
        let range = found.get_match().range();
        expanded.push_str(&template[end..range.start]);
        expanded
            .push_str(&environment::read(name)?.with_context(|| format!("the variable {name} is not set"))?);
        end = range.end;
    }
    Ok(expanded + &template[end..])
}
