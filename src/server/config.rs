//! A node's configuration: a TOML file, and the environment over it. Every key is optional.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs as _};
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use countersign_cluster::Topology;
use countersign_core::cluster::{SIZE_LIMIT, check_address};
use countersign_core::identity::token::Token;
use countersign_core::name::quote;
use countersign_core::{Secret, TenantId, words};
use ipnet::IpNet;
use serde::Deserialize;

const DEFAULT_LISTEN: &str = "127.0.0.1:9077";
const VARIABLE_PREFIX: &str = "COUNTERSIGN_SERVE_";

/// The largest config file, in bytes.
const FILE_LIMIT: u64 = 1 << 20;

words! {
    pub enum LogFormat {
        Text = "text",
        Json = "json",
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    pub listen: SocketAddr,
    /// Without a final slash.
    pub public_url: Option<String>,
    pub data_dir: PathBuf,
    /// `None` for the one inside `data_dir`.
    pub key_file: Option<PathBuf>,
    pub stream_capacity: usize,
    pub api_key: Option<Secret>,
    pub hmac_secret: Option<Secret>,
    pub tls: Option<Tls>,
    pub allow_networks: Vec<IpNet>,
    pub log_format: LogFormat,
    pub quic: Option<SocketAddr>,
    pub topology: Topology,
    /// The file that it was read from.
    pub path: Option<PathBuf>,
}

/// Paths of PEM files.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    listen: Option<String>,
    public_url: Option<String>,
    data_dir: Option<PathBuf>,
    key_file: Option<PathBuf>,
    stream_capacity: Option<NonZeroUsize>,
    api_key: Option<String>,
    behind_proxy: Option<bool>,
    allow_networks: Vec<Network>,
    log_format: Option<LogFormat>,
    hooks: Hooks,
    tls: Option<Tls>,
    quic: Option<Quic>,
    cluster: Cluster,
}

/// A network, or one address.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Network(IpNet);

impl FromStr for Network {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map(Self).map_err(|_| "write a network like 10.0.0.0/8, or one address")
    }
}

impl TryFrom<String> for Network {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Hooks {
    subscription: Subscription,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Subscription {
    hmac_secret: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Quic {
    listen: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Cluster {
    node: Option<NonZeroU64>,
    shards: Option<NonZeroUsize>,
    replicas: Option<NonZeroUsize>,
    nodes: BTreeMap<String, String>,
}

impl Written {
    fn read(path: &Path) -> Result<Self> {
        ensure!(std::fs::metadata(path)?.len() <= FILE_LIMIT, "it is larger than {FILE_LIMIT} bytes");
        let text = String::from_utf8(std::fs::read(path)?)
            .map_err(|_| anyhow!("it is not UTF-8: save it as that"))?;
        let mut written: Self = crate::settings_file::read(&text)?;
        let tls = written.tls.iter_mut().flat_map(|tls| [&mut tls.cert, &mut tls.key]);
        for relative in tls.chain(&mut written.data_dir).chain(&mut written.key_file) {
            ensure!(
                !relative.starts_with("~"),
                "{} starts with ~, which only a shell expands: write the whole path",
                relative.display()
            );
            *relative = path.parent().unwrap_or(path).join(&relative);
        }
        Ok(written)
    }

    fn override_by(&mut self, variables: impl IntoIterator<Item = (OsString, OsString)>) -> Result<()> {
        fn parse<T: FromStr<Err: Display>>(name: &str, text: &str) -> Result<T> {
            text.parse().map_err(|error| anyhow!("{VARIABLE_PREFIX}{name}: {error}"))
        }
        let ours = |(name, value): (OsString, _)| {
            Some((name.to_str()?.strip_prefix(VARIABLE_PREFIX)?.into(), value))
        };
        let mut unread: BTreeMap<String, OsString> = variables.into_iter().filter_map(ours).collect();
        // An empty variable counts as unset, and the line end that a secrets file leaves is dropped.
        let mut text = |name: &str| -> Result<Option<String>> {
            let value = unread.remove(name).unwrap_or_default();
            let value =
                value.to_str().with_context(|| format!("{VARIABLE_PREFIX}{name} is not UTF-8"))?.trim();
            Ok((!value.is_empty()).then(|| value.to_owned()))
        };
        macro_rules! take {
            ($($name:literal => $field:expr,)+) => {$(
                if let Some(text) = text($name)? {
                    $field = Some(parse($name, &text)?);
                }
            )+};
        }
        take! {
            "LISTEN" => self.listen,
            "PUBLIC_URL" => self.public_url,
            "DATA_DIR" => self.data_dir,
            "KEY_FILE" => self.key_file,
            "DEFAULT_STREAM_CAPACITY" => self.stream_capacity,
            "API_KEY" => self.api_key,
            "HMAC_SECRET" => self.hooks.subscription.hmac_secret,
            "LOG_FORMAT" => self.log_format,
        }
        if let Some(flag) = text("BEHIND_PROXY")? {
            self.behind_proxy = Some(parse("BEHIND_PROXY", &flag.to_ascii_lowercase())?);
        }
        if let Some(list) = text("ALLOW_NETWORKS")? {
            self.allow_networks = list
                .split(',')
                .map(|network| parse("ALLOW_NETWORKS", network.trim()))
                .collect::<Result<_>>()?;
        }
        match unread.keys().next() {
            Some(name) => bail!("{VARIABLE_PREFIX}{} is no setting: check its spelling", name.escape_debug()),
            None => Ok(()),
        }
    }
}

impl Cluster {
    fn topology(self, has_quic: bool) -> Result<Topology> {
        let mut nodes = BTreeMap::new();
        for (id, address) in self.nodes {
            let number: NonZeroU64 =
                id.parse().map_err(|_| anyhow!("nodes: {} is not a node's number", quote(&id)))?;
            check_address(&address).with_context(|| format!("nodes.{id}"))?;
            ensure!(!nodes.values().any(|taken| *taken == address), "nodes: two have the address {address}");
            ensure!(nodes.insert(number.get(), address).is_none(), "nodes: {number} is there twice");
        }
        let lone = Topology::default();
        let topology = Topology {
            node: self.node.map_or(lone.node, NonZeroU64::get),
            shards: self.shards.map_or(lone.shards, NonZeroUsize::get),
            replicas: self.replicas.map_or(lone.replicas, NonZeroUsize::get),
            nodes,
        };
        ensure!(
            topology.shards.max(topology.nodes.len()) <= SIZE_LIMIT,
            "use at most {SIZE_LIMIT} shards and as many nodes"
        );
        if !topology.nodes.is_empty() {
            ensure!(
                self.node.is_some() && topology.nodes.contains_key(&topology.node),
                "`node` must say which of `nodes` this one is"
            );
            ensure!(has_quic, "its nodes talk over QUIC: set [quic] listen");
        }
        Ok(topology)
    }
}

fn socket(key: &str, text: &str) -> Result<SocketAddr> {
    let first = text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    first.with_context(|| format!("{key}: {} is not an address; write it like {DEFAULT_LISTEN}", quote(text)))
}

fn public_url(text: &str) -> Result<String> {
    let plain = |url: &url::Url| {
        url.username().is_empty() && url.password().or(url.query()).or(url.fragment()).is_none()
    };
    let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && plain(url));
    Ok(url
        .context("public_url: write it like https://approvals.example.com")?
        .as_str()
        .trim_end_matches('/')
        .into())
}

impl Config {
    /// Where this machine reaches a node with this config that listens on `address`.
    pub fn local_url(&self, mut address: SocketAddr) -> String {
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        format!("{}://{address}", if self.tls.is_some() { "https" } else { "http" })
    }

    /// Reads the file at `path`, if one is given, and then the environment's `variables`.
    pub fn load(
        path: Option<&Path>,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self> {
        let read =
            |path: &Path| Written::read(path).with_context(|| format!("the config {}", path.display()));
        let mut written = path.map(read).transpose()?.unwrap_or_default();
        written.override_by(variables)?;

        let listen = socket("listen", written.listen.as_deref().unwrap_or(DEFAULT_LISTEN))?;
        if !listen.ip().to_canonical().is_loopback()
            && written.tls.is_none()
            && written.behind_proxy != Some(true)
        {
            bail!(
                "listen: {listen} is open to other machines, so set [tls] cert and key, or behind_proxy = true if a proxy does TLS"
            );
        }
        if let Some(key) = &written.api_key {
            ensure!(
                !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic()),
                "api_key: use plain ASCII without spaces"
            );
            ensure!(
                Token::ApiKey.tenant(key) == TenantId::DEFAULT,
                "api_key: this is another tenant's key; make up a new one"
            );
        }
        let hmac_secret = written.hooks.subscription.hmac_secret;
        ensure!(
            hmac_secret.as_ref().is_none_or(|secret| !secret.is_empty()),
            "hmac_secret: anyone could sign with an empty one"
        );
        let topology = written.cluster.topology(written.quic.is_some()).context("[cluster]")?;
        let data_dir = written.data_dir.or_else(|| Some(dirs::data_dir()?.join("countersign")));
        Ok(Self {
            listen,
            public_url: written.public_url.as_deref().map(public_url).transpose()?,
            data_dir: data_dir.context("this account has no data folder: set data_dir")?,
            key_file: written.key_file,
            stream_capacity: written
                .stream_capacity
                .map_or(countersign_actors::DEFAULT_STREAM_CAPACITY, NonZeroUsize::get),
            api_key: written.api_key.map(Secret::from),
            hmac_secret: hmac_secret.map(Secret::from),
            tls: written.tls,
            allow_networks: written.allow_networks.into_iter().map(|network| network.0).collect(),
            log_format: written.log_format.unwrap_or(LogFormat::Text),
            quic: written.quic.map(|quic| socket("[quic] listen", &quic.listen)).transpose()?,
            topology,
            path: path.map(Path::to_owned),
        })
    }
}
