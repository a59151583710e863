//! The processes that are measured, and setting up their tenants.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use countersign_core::identity::PublicKey;
use countersign_core::identity::signature::SigningSecret;
use countersign_core::identity::wire::{IssuedCredential, TenantIdentity, TenantInfo};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::connection::{Connection, Credential};
use super::load::Party;

pub fn allow_many_files() -> Result<()> {
    let most = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?)
}

/// A free port below the ephemeral range, where no connection of the load will take it.
pub fn free_address() -> Result<SocketAddr> {
    let ports = std::iter::repeat_with(|| rand::random_range(10_000..20_000)).take(100);
    Ok(ports
        .filter_map(|port| TcpListener::bind(("127.0.0.1", port)).ok())
        .next()
        .context("no port is free")?
        .local_addr()?)
}

/// A folder on the disk that the build is on, since the system's temporary one may be in memory.
pub fn scratch() -> Result<TempDir> {
    Ok(TempDir::with_prefix_in("bench-", binary()?.parent().context("no folder")?)?)
}

pub fn binary() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("countersign"))
}

/// A process that is killed when this is dropped.
pub struct Process(Child);

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let started = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn();
        started.map(Self).with_context(|| format!("cannot run {:?}", command.get_program()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

/// Tries until it works, for a minute.
pub async fn until<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(_) if began.elapsed() < Duration::from_secs(60) => {
                tokio::time::sleep(Duration::from_millis(5)).await
            }
            done => return done,
        }
    }
}

pub struct Node {
    process: Option<Process>,
    /// For HTTP and QUIC alike.
    pub address: SocketAddr,
    pub folder: TempDir,
}

fn hmac(issued: IssuedCredential) -> Result<Credential> {
    Ok(Credential {
        api_key: issued.api_key,
        secret: SigningSecret::Hmac(issued.secret.context("no secret")?),
    })
}

impl Node {
    pub fn operator() -> Credential {
        Credential {
            api_key: "the-bench-api-key".into(),
            secret: SigningSecret::Hmac("the-bench-hmac-secret".into()),
        }
    }

    /// Starts a node with `more` in its config, and does not wait for it.
    pub fn launch(address: SocketAddr, more: &str) -> Result<Self> {
        let mut node = Self { process: None, address, folder: scratch()? };
        std::fs::write(node.folder.path().join("key"), "0123456789abcdef".repeat(4))?;
        let config = format!(
            "listen = '{address}'\ndata_dir = 'data'\nkey_file = 'key'\napi_key = 'the-bench-api-key'\n\
             hooks.subscription.hmac_secret = 'the-bench-hmac-secret'\nallow_networks = ['127.0.0.0/8']\n{more}"
        );
        std::fs::write(node.folder.path().join("config.toml"), config)?;
        node.resume().map(|()| node)
    }

    pub async fn start() -> Result<Self> {
        let node = Self::launch(free_address()?, "")?;
        node.ready().await.map(|()| node)
    }

    pub fn resume(&mut self) -> Result<()> {
        let mut serve = Command::new(binary()?);
        serve
            .args(["serve", "--config"])
            .arg(self.folder.path().join("config.toml"))
            .env("COUNTERSIGN_LOG", "countersign=error");
        self.process = Some(Process::start(&mut serve)?);
        Ok(())
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub async fn ready(&self) -> Result<()> {
        until(async || {
            Connection::open(self.address).await?.send(("GET", "/readyz"), "", "", 200).await.map(drop)
        })
        .await
    }

    /// A figure of the kernel's in MB: `VmRSS` for what is resident now, and `VmHWM` for the most that was.
    pub fn memory(&self, figure: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!(
            "/proc/{}/status",
            self.process.as_ref().context("it is not running")?.0.id()
        ))?;
        let line = status
            .lines()
            .find(|line| line.starts_with(figure))
            .and_then(|line| line.split_whitespace().nth(1));
        Ok(line.context("no such figure")?.parse::<f64>()? * 1024.0 / 1e6)
    }

    pub async fn get<T: DeserializeOwned>(&self, who: &Credential, path: &str) -> Result<T> {
        Connection::open(self.address)
            .await?
            .json(("GET", &format!("/api/v1{path}")), &who.header(), "", 200)
            .await
    }

    pub async fn signed<T: DeserializeOwned>(
        &self,
        who: &Credential,
        (method, path): (&str, &str),
        body: &str,
        expected: u16,
    ) -> Result<T> {
        let path = format!("/api/v1{path}");
        Connection::open(self.address)
            .await?
            .json((method, &path), &who.sign(method, &path, body), body, expected)
            .await
    }

    pub async fn set_policy(&self, party: &Party, policy: &str) -> Result<()> {
        self.signed::<Value>(&party.approver, ("PUT", "/policy"), policy, 200).await.map(drop)
    }

    /// A new tenant, with an agent, and its owner as the approver.
    pub async fn party(&self, name: &str) -> Result<Party> {
        let spec =
            json!({"quotas": {"subscribers": 100_000, "pending": 1_000_000, "pending_per_agent": 1_000_000}})
                .to_string();
        let tenant: TenantInfo =
            self.signed(&Self::operator(), ("PUT", &format!("/tenants/{name}")), &spec, 201).await?;
        let approver = hmac(tenant.owner.context("no owner")?)?;
        self.signed::<Value>(&approver, ("PUT", "/principals/bot"), r#"{"roles":["agent"]}"#, 201).await?;
        let agent = hmac(
            self.signed(&approver, ("POST", "/principals/bot/credentials"), r#"{"signing":"hmac"}"#, 201)
                .await?,
        )?;
        let TenantIdentity { public_key, .. } = self.get(&agent, "/identity").await?;
        Ok(Party { name: name.into(), agent, approver, public_key })
    }

    /// The same party, with an approver who signs with Ed25519.
    pub async fn with_ed25519(&self, party: Party) -> Result<Party> {
        let key = ed25519_dalek::SigningKey::from_bytes(&rand::random());
        let spec = json!({"signing": "ed25519", "public_key": PublicKey::from(&key)}).to_string();
        let issued: IssuedCredential =
            self.signed(&party.approver, ("POST", "/principals/admin/credentials"), &spec, 201).await?;
        Ok(Party {
            approver: Credential { api_key: issued.api_key, secret: SigningSecret::Ed25519(key.into()) },
            ..party
        })
    }

    /// Fails unless the node has at least the releases that were acknowledged.
    pub async fn check_kept(&self, party: &Party, acknowledged: u64) -> Result<()> {
        let list: Value = self.get(&party.approver, "/approvals?status=consumed&limit=1").await?;
        let kept = list["counts"]["consumed"].as_u64();
        ensure!(
            kept >= Some(acknowledged),
            "{acknowledged} releases were acknowledged, and {kept:?} are there"
        );
        Ok(())
    }
}
