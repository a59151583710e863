//! The settings as they are written in the config file and the environment, before validation.
//!
//! The structs mirror the TOML file's tables. Unknown keys and unknown variables are errors, so that a
//! misspelled setting is not silently ignored.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::fs;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Result, anyhow, bail, ensure};
use countersign_core::model::NodeId;
use ipnet::IpNet;
use serde::Deserialize;

use super::LogFormat;
use crate::{environment, toml_file};

/// The prefix of the environment variables that override the config file.
pub const ENV_PREFIX: &str = "COUNTERSIGN_SERVE_";

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RawConfig {
    pub listen: Option<String>,
    pub public_url: Option<String>,
    pub data_dir: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub old_key_files: Vec<PathBuf>,
    pub stream_capacity: Option<NonZeroUsize>,
    pub disk_reserve_mib: Option<u64>,
    pub api_key: Option<String>,
    pub behind_proxy: Option<bool>,
    pub allow_networks: Vec<Network>,
    pub egress_proxy: Option<String>,
    pub log_format: Option<LogFormat>,
    pub hooks: HooksSection,
    pub tls: Option<TlsSection>,
    pub quic: Option<QuicSection>,
    pub cluster: ClusterSection,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HooksSection {
    pub subscription: SubscriptionSection,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SubscriptionSection {
    pub hmac_secret: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsSection {
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QuicSection {
    pub listen: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterSection {
    pub node: Option<NodeId>,
    pub shards: Option<NonZeroUsize>,
    pub replicas: Option<NonZeroUsize>,
    /// Each node's QUIC address, by node id. The ids are strings because TOML keys are.
    pub nodes: BTreeMap<String, String>,
}

/// An IP network, which is written in CIDR notation or as a single address.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Network(pub IpNet);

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

impl RawConfig {
    /// Reads a config file. Relative paths in it are resolved against the file's directory.
    pub fn read(path: &Path) -> Result<Self> {
        ensure!(fs::metadata(path)?.len() <= MAX_FILE_BYTES, "it is larger than {MAX_FILE_BYTES} bytes");
        let text =
            String::from_utf8(fs::read(path)?).map_err(|_| anyhow!("it is not UTF-8: save it as that"))?;
        let mut config: Self = toml_file::parse(&text)?;

        let base_dir = path.parent().unwrap_or(path);
        for setting in config.path_settings() {
            ensure!(
                !setting.starts_with("~"),
                "{} starts with ~, which only a shell expands: write the whole path",
                setting.display()
            );
            *setting = base_dir.join(&setting);
        }
        Ok(config)
    }

    /// Overrides settings with the variables in `env_vars` whose names start with [`ENV_PREFIX`].
    pub fn apply_env(&mut self, env_vars: impl IntoIterator<Item = (OsString, OsString)>) -> Result<()> {
        let mut env = EnvOverrides::new(env_vars);
        env.apply("LISTEN", &mut self.listen)?;
        env.apply("PUBLIC_URL", &mut self.public_url)?;
        env.apply("DATA_DIR", &mut self.data_dir)?;
        env.apply("KEY_FILE", &mut self.key_file)?;
        env.apply("STREAM_CAPACITY", &mut self.stream_capacity)?;
        env.apply("DISK_RESERVE_MIB", &mut self.disk_reserve_mib)?;
        env.apply("API_KEY", &mut self.api_key)?;
        env.apply("HMAC_SECRET", &mut self.hooks.subscription.hmac_secret)?;
        env.apply("EGRESS_PROXY", &mut self.egress_proxy)?;
        env.apply("LOG_FORMAT", &mut self.log_format)?;
        env.apply("CLUSTER_NODE", &mut self.cluster.node)?;
        env.apply("CLUSTER_SHARDS", &mut self.cluster.shards)?;
        env.apply("CLUSTER_REPLICAS", &mut self.cluster.replicas)?;

        if let Some(path) = env.take("TLS_CERT")? {
            self.tls.get_or_insert_default().cert = Some(path.into());
        }
        if let Some(path) = env.take("TLS_KEY")? {
            self.tls.get_or_insert_default().key = Some(path.into());
        }
        if let Some(listen) = env.take("QUIC_LISTEN")? {
            self.quic = Some(QuicSection { listen });
        }
        if let Some(list) = env.take("CLUSTER_NODES")? {
            self.cluster.nodes = parse_nodes(&list)?;
        }
        if let Some(flag) = env.take("BEHIND_PROXY")? {
            self.behind_proxy = Some(parse_env_value("BEHIND_PROXY", &flag.to_ascii_lowercase())?);
        }
        if let Some(list) = env.take("ALLOW_NETWORKS")? {
            let networks = list.split(',').map(|network| parse_env_value("ALLOW_NETWORKS", network.trim()));
            self.allow_networks = networks.collect::<Result<_>>()?;
        }
        if let Some(list) = env.take("OLD_KEY_FILES")? {
            self.old_key_files = list.split(',').map(|path| path.trim().into()).collect();
        }
        env.reject_unknown()
    }

    fn path_settings(&mut self) -> Vec<&mut PathBuf> {
        let mut paths = Vec::new();
        if let Some(tls) = &mut self.tls {
            paths.extend(tls.cert.iter_mut().chain(&mut tls.key));
        }
        paths.extend(&mut self.data_dir);
        paths.extend(&mut self.key_file);
        paths.extend(&mut self.old_key_files);
        paths
    }
}

/// The variables with [`ENV_PREFIX`] that have not been applied yet, by their names without the prefix.
struct EnvOverrides {
    remaining: BTreeMap<String, OsString>,
}

impl EnvOverrides {
    fn new(env_vars: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let mut remaining = BTreeMap::new();
        for (full_name, value) in env_vars {
            if let Some(name) = full_name.to_str().and_then(|name| name.strip_prefix(ENV_PREFIX)) {
                remaining.insert(name.to_owned(), value);
            }
        }
        Self { remaining }
    }

    /// Removes the variable `name` and returns its value, or `None` if it is unset or empty.
    fn take(&mut self, name: &str) -> Result<Option<String>> {
        let value = self.remaining.remove(name).unwrap_or_default();
        environment::decode(&format!("{ENV_PREFIX}{name}"), &value)
    }

    /// Replaces `setting` with the value of the variable `name`, if that is set.
    fn apply<T: FromStr<Err: Display>>(&mut self, name: &str, setting: &mut Option<T>) -> Result<()> {
        if let Some(text) = self.take(name)? {
            *setting = Some(parse_env_value(name, &text)?);
        }
        Ok(())
    }

    fn reject_unknown(self) -> Result<()> {
        if let Some(name) = self.remaining.keys().next() {
            bail!("{ENV_PREFIX}{} is no setting: check its spelling", name.escape_debug());
        }
        Ok(())
    }
}

fn parse_env_value<T: FromStr<Err: Display>>(name: &str, text: &str) -> Result<T> {
    text.parse().map_err(|error| anyhow!("{ENV_PREFIX}{name}: {error}"))
}

fn parse_nodes(list: &str) -> Result<BTreeMap<String, String>> {
    let mut nodes = BTreeMap::new();
    for item in list.split(',') {
        let Some((id, address)) = item.split_once('=') else {
            bail!("{ENV_PREFIX}CLUSTER_NODES: write it like 0=a.example.com:9078,1=b.example.com:9078");
        };
        let earlier = nodes.insert(id.trim().to_owned(), address.trim().to_owned());
        ensure!(earlier.is_none(), "{ENV_PREFIX}CLUSTER_NODES: {} is there twice", id.escape_debug());
    }
    Ok(nodes)
}
