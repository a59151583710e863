//! A node's configuration.
//!
//! Settings come from an optional TOML file, and `COUNTERSIGN_SERVE_*` variables override them. The `raw`
//! module reads both sources. This module validates the result and fills in the defaults.

mod raw;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs as _};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use countersign_actors::DEFAULT_STREAM_CAPACITY;
use countersign_cluster::Topology;
use countersign_core::base::network::check_address;
use countersign_core::base::text::quote;
use countersign_core::base::token::TokenKind;
use countersign_core::model::{MAX_CLUSTER_SIZE, NodeId};
use countersign_core::{Secret, TenantId, string_enum};
use ipnet::IpNet;
use url::Url;

pub use self::raw::ENV_PREFIX;
use self::raw::{ClusterSection, RawConfig, TlsSection};
use crate::urls;

const DEFAULT_LISTEN: &str = "127.0.0.1:9077";

/// The name of the master key's file in the data directory, which is used unless `key_file` is set.
const DEFAULT_KEY_FILE: &str = "master.key";

string_enum! {
    pub enum LogFormat {
        Text = "text",
        Json = "json",
    }
}

/// A validated configuration. `docs/configuration.md` describes each setting.
#[derive(Clone, Debug)]
pub struct Config {
    /// The address of the HTTP listener.
    pub listen: SocketAddr,
    /// The base URL for links to this node, without a trailing slash.
    pub public_url: Option<String>,
    pub data_dir: PathBuf,
    /// The master key's file, or `None` for the default file in `data_dir`.
    pub key_file: Option<PathBuf>,
    /// The files of earlier master keys, which open what has not been rewritten under the current one.
    pub old_key_files: Vec<PathBuf>,
    /// How many events may be queued for one subscriber.
    pub stream_capacity: usize,
    /// How many MiB of the disk to keep free, if not the default.
    pub disk_reserve_mib: Option<u64>,
    /// A fixed API key for the default tenant.
    pub api_key: Option<Secret>,
    /// The signing secret that goes with `api_key`.
    pub hmac_secret: Option<Secret>,
    pub tls: Option<TlsFiles>,
    /// The private networks that outbound connections may reach.
    pub allow_networks: Vec<IpNet>,
    /// The HTTP proxy through which webhooks, pushes and calls to identity providers are tunnelled.
    pub egress_proxy: Option<Url>,
    pub log_format: LogFormat,
    /// The address of the QUIC listener, for other nodes and for peers.
    pub quic_listen: Option<SocketAddr>,
    pub topology: Topology,
    /// The file that this configuration was read from.
    pub source_file: Option<PathBuf>,
}

/// The paths of the PEM files that hold the certificate chain and its private key.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Config {
    /// Reads the file at `path`, if one is given, and applies the overrides in `env_vars`.
    pub fn load(
        path: Option<&Path>,
        env_vars: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self> {
        let mut raw = match path {
            Some(path) => RawConfig::read(path).with_context(|| format!("the config {}", path.display()))?,
            None => RawConfig::default(),
        };
        raw.apply_env(env_vars)?;
        Self::validate(raw, path)
    }

    pub fn master_key_path(&self) -> PathBuf {
        self.key_file.clone().unwrap_or_else(|| self.data_dir.join(DEFAULT_KEY_FILE))
    }

    /// The URL at which this machine reaches a node that has this configuration and is bound to `address`.
    pub fn local_url(&self, mut address: SocketAddr) -> String {
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{address}")
    }

    fn validate(raw: RawConfig, source_file: Option<&Path>) -> Result<Self> {
        let listen = resolve_address("listen", raw.listen.as_deref().unwrap_or(DEFAULT_LISTEN))?;
        let tls = match raw.tls {
            None => None,
            Some(TlsSection { cert: Some(cert), key: Some(key) }) => Some(TlsFiles { cert, key }),
            Some(_) => bail!("[tls] takes both cert and key"),
        };
        let is_encrypted = tls.is_some() || raw.behind_proxy == Some(true);
        ensure!(
            is_encrypted || listen.ip().to_canonical().is_loopback(),
            "listen: {listen} is open to other machines, so set [tls] cert and key, or behind_proxy = true if a \
             proxy does TLS"
        );

        if let Some(api_key) = &raw.api_key {
            check_api_key(api_key)?;
        }
        let hmac_secret = raw.hooks.subscription.hmac_secret;
        ensure!(hmac_secret.as_deref() != Some(""), "hmac_secret: anyone could sign with an empty one");

        let topology = build_topology(raw.cluster, raw.quic.is_some()).context("[cluster]")?;
        let public_url = raw.public_url.as_deref().map(parse_public_url).transpose()?;
        let data_dir = match raw.data_dir {
            Some(dir) => dir,
            None => default_data_dir()?,
        };
        let quic_listen = raw.quic.map(|quic| resolve_address("[quic] listen", &quic.listen)).transpose()?;

        Ok(Self {
            listen,
            public_url,
            data_dir,
            key_file: raw.key_file,
            old_key_files: raw.old_key_files,
            stream_capacity: raw.stream_capacity.map_or(DEFAULT_STREAM_CAPACITY, NonZeroUsize::get),
            disk_reserve_mib: raw.disk_reserve_mib,
            api_key: raw.api_key.map(Secret::from),
            hmac_secret: hmac_secret.map(Secret::from),
            tls,
            allow_networks: raw.allow_networks.into_iter().map(|network| network.0).collect(),
            egress_proxy: raw.egress_proxy.as_deref().map(parse_egress_proxy).transpose()?,
            log_format: raw.log_format.unwrap_or(LogFormat::Text),
            quic_listen,
            topology,
            source_file: source_file.map(Path::to_owned),
        })
    }
}

fn default_data_dir() -> Result<PathBuf> {
    let user_data_dir = dirs::data_dir().context("this account has no data folder: set data_dir")?;
    Ok(user_data_dir.join("countersign"))
}

/// Resolves the `HOST:PORT` value of `setting`. An IPv4 address is preferred.
fn resolve_address(setting: &str, text: &str) -> Result<SocketAddr> {
    let address = text.to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    address.with_context(|| {
        format!("{setting}: {} is not an address; write it like {DEFAULT_LISTEN}", quote(text))
    })
}

fn parse_public_url(text: &str) -> Result<String> {
    let url =
        urls::parse_base_url(text).context("public_url: write it like https://approvals.example.com")?;
    Ok(urls::without_trailing_slash(&url))
}

fn parse_egress_proxy(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "http" && url.path() == "/");
    url.context(
        "egress_proxy: write it like http://proxy.example.com:3128, with user:password@ if it needs them",
    )
}

fn check_api_key(api_key: &str) -> Result<()> {
    ensure!(
        !api_key.is_empty() && api_key.bytes().all(|byte| byte.is_ascii_graphic()),
        "api_key: use plain ASCII without spaces"
    );
    // A key that a node issued embeds its tenant's id, and requests with it are routed to that tenant.
    ensure!(
        TokenKind::ApiKey.tenant_of(api_key) == TenantId::DEFAULT,
        "api_key: this is another tenant's key; make up a new one"
    );
    Ok(())
}

fn build_topology(cluster: ClusterSection, has_quic: bool) -> Result<Topology> {
    let mut nodes = BTreeMap::new();
    for (key, address) in cluster.nodes {
        let id: NodeId = key.parse().map_err(|_| anyhow!("nodes: {} is not a node's number", quote(&key)))?;
        check_address(&address).with_context(|| format!("nodes.{key}"))?;
        ensure!(!nodes.values().any(|other| *other == address), "nodes: two have the address {address}");
        ensure!(!nodes.contains_key(&id), "nodes: {id} is there twice");
        nodes.insert(id, address);
    }

    let defaults = Topology::default();
    let topology = Topology {
        node: cluster.node.unwrap_or(defaults.node),
        shards: cluster.shards.map_or(defaults.shards, NonZeroUsize::get),
        replicas: cluster.replicas.map_or(defaults.replicas, NonZeroUsize::get),
        nodes,
    };
    ensure!(
        topology.shards <= MAX_CLUSTER_SIZE && topology.nodes.len() <= MAX_CLUSTER_SIZE,
        "use at most {MAX_CLUSTER_SIZE} shards and as many nodes"
    );

    if !topology.nodes.is_empty() {
        ensure!(
            cluster.node.is_some() && topology.nodes.contains_key(&topology.node),
            "`node` must say which of `nodes` this one is"
        );
        ensure!(has_quic, "its nodes talk over QUIC: set [quic] listen");
    }
    Ok(topology)
}
