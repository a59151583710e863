//! A `countersign serve` process, and the API calls that set up its tenants.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use countersign_core::api::{IssuedCredential, TenantIdentity, TenantInfo};
use countersign_core::base::PublicKey;
use countersign_core::base::signature::SigningSecret;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::connection::{Connection, Credential, HttpRequest};
use super::process::{Process, countersign_binary, free_address, temp_dir, wait_for_startup};
use super::tenant::{CallSize, Tenant};

const OPERATOR_API_KEY: &str = "the-bench-api-key";
const OPERATOR_HMAC_SECRET: &str = "the-bench-hmac-secret";

pub const ALLOW_ALL_POLICY: &str = "[[rule]]\nname = 'all'\neffect = 'allow'\n";

pub fn operator() -> Credential {
    Credential { api_key: OPERATOR_API_KEY.into(), secret: SigningSecret::Hmac(OPERATOR_HMAC_SECRET.into()) }
}

pub fn generous_quotas() -> Value {
    json!({"subscribers": 100_000, "pending": 1_000_000, "pending_per_agent": 1_000_000})
}

pub struct Node {
    /// Declared before `dir`, so that the process is killed before its files are removed.
    process: Option<Process>,
    /// The address for both HTTP and QUIC.
    pub address: SocketAddr,
    pub dir: TempDir,
}

impl Node {
    /// Starts a single node, and waits until it is ready.
    pub async fn start() -> Result<Self> {
        let node = Self::spawn(free_address()?, "")?;
        node.wait_until_ready().await?;
        Ok(node)
    }

    /// Starts a node with `extra_config` appended to its config file. It may not be ready yet.
    pub fn spawn(address: SocketAddr, extra_config: &str) -> Result<Self> {
        let config = format!(
            "listen = '{address}'\n\
             data_dir = 'data'\n\
             key_file = 'key'\n\
             api_key = '{OPERATOR_API_KEY}'\n\
             hooks.subscription.hmac_secret = '{OPERATOR_HMAC_SECRET}'\n\
             allow_networks = ['127.0.0.0/8']\n\
             {extra_config}"
        );
        let dir = temp_dir()?;
        fs::write(dir.path().join("key"), "0123456789abcdef".repeat(4))?;
        fs::write(dir.path().join("config.toml"), config)?;

        let mut node = Self { process: None, address, dir };
        node.spawn_process()?;
        Ok(node)
    }

    /// Sends SIGKILL, and waits for the process to end.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Starts a killed node again on its old data, and waits until it is ready.
    pub async fn restart(&mut self) -> Result<()> {
        self.spawn_process()?;
        self.wait_until_ready().await
    }

    fn spawn_process(&mut self) -> Result<()> {
        let mut command = Command::new(countersign_binary()?);
        command.args(["serve", "--config"]).arg(self.dir.path().join("config.toml"));
        command.env("COUNTERSIGN_LOG", "countersign=error");
        self.process = Some(Process::start(&mut command)?);
        Ok(())
    }

    pub async fn wait_until_ready(&self) -> Result<()> {
        wait_for_startup(async || {
            self.connect().await?.send(HttpRequest::get("/readyz", ""), 200).await?;
            Ok(())
        })
        .await
    }

    pub async fn connect(&self) -> Result<Connection> {
        Connection::open(self.address).await
    }

    pub fn process(&self) -> Result<&Process> {
        self.process.as_ref().context("it is not running")
    }

    /// The variables with which a client program reaches this node.
    pub fn client_environment(&self, credential: &Credential) -> [(&'static str, String); 2] {
        [
            ("COUNTERSIGN_URL", format!("http://{}", self.address)),
            ("COUNTERSIGN_API_KEY", credential.api_key.expose().into()),
        ]
    }

    pub fn resident_mb(&self) -> Result<f64> {
        self.memory_mb("VmRSS")
    }

    pub fn peak_resident_mb(&self) -> Result<f64> {
        self.memory_mb("VmHWM")
    }

    /// Reads a field of `/proc/PID/status`.
    fn memory_mb(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process()?.id()))?;

        let line = status.lines().find(|line| line.starts_with(field));
        let value = line.and_then(|line| line.split_whitespace().nth(1)).context("no such figure")?;
        let kibibytes: f64 = value.parse()?;
        Ok(kibibytes * 1024.0 / 1e6)
    }

    /// Reads `path`, which is relative to `/api/v1`, on a new connection.
    pub async fn get<T: DeserializeOwned>(&self, credential: &Credential, path: &str) -> Result<T> {
        let path = format!("/api/v1{path}");
        self.connect().await?.fetch_json(HttpRequest::get(&path, &credential.header()), 200).await
    }

    /// Makes a signed API call on a new connection. `path` is relative to `/api/v1`.
    pub async fn send_signed<T: DeserializeOwned>(
        &self,
        credential: &Credential,
        method: &str,
        path: &str,
        body: impl ToString,
        expected_status: u16,
    ) -> Result<T> {
        let path = format!("/api/v1{path}");
        let body = body.to_string();
        let headers = credential.signed_headers(method, &path, &body);
        let request = HttpRequest { method, path: &path, headers: &headers, body: &body };
        self.connect().await?.fetch_json(request, expected_status).await
    }

    pub async fn set_policy(&self, tenant: &Tenant, policy: &str) -> Result<()> {
        self.send_signed::<Value>(&tenant.approver, "PUT", "/policy", policy, 200).await?;
        Ok(())
    }

    /// Creates a tenant with one agent, and with quotas that the benchmark does not reach.
    pub async fn create_tenant(&self, name: &str) -> Result<Tenant> {
        self.create_tenant_with_quotas(name, generous_quotas()).await
    }

    pub async fn create_tenant_with_quotas(&self, name: &str, quotas: Value) -> Result<Tenant> {
        let spec = json!({"quotas": quotas});
        let created: TenantInfo =
            self.send_signed(&operator(), "PUT", &format!("/tenants/{name}"), spec, 201).await?;
        let owner = hmac_credential(created.owner.context("no owner")?)?;
        let agent = self.create_principal(&owner, "bot", "agent").await?;

        let TenantIdentity { public_key, .. } = self.get(&agent, "/identity").await?;
        Ok(Tenant { name: name.into(), agent, approver: owner, public_key, call_size: CallSize::Small })
    }

    pub async fn create_principal(&self, owner: &Credential, name: &str, role: &str) -> Result<Credential> {
        let path = format!("/principals/{name}");
        self.send_signed::<Value>(owner, "PUT", &path, json!({"roles": [role]}), 201).await?;
        let spec = json!({"signing": "hmac"});
        hmac_credential(self.send_signed(owner, "POST", &format!("{path}/credentials"), spec, 201).await?)
    }

    /// Creates a credential for the tenant's approver that signs with Ed25519.
    pub async fn create_ed25519_credential(&self, tenant: &Tenant) -> Result<Credential> {
        let key = ed25519_dalek::SigningKey::from_bytes(&rand::random());
        let spec = json!({"signing": "ed25519", "public_key": PublicKey::from(&key)});
        let issued: IssuedCredential =
            self.send_signed(&tenant.approver, "POST", "/principals/admin/credentials", spec, 201).await?;
        Ok(Credential { api_key: issued.api_key, secret: SigningSecret::Ed25519(key.into()) })
    }

    /// Fails unless the node has stored at least as many releases as it acknowledged.
    pub async fn check_releases_stored(&self, tenant: &Tenant, acknowledged: u64) -> Result<()> {
        let list: Value = self.get(&tenant.approver, "/approvals?status=consumed&limit=1").await?;
        let stored = list["counts"]["consumed"].as_u64();
        ensure!(
            stored >= Some(acknowledged),
            "{acknowledged} releases were acknowledged, and {stored:?} are there"
        );
        Ok(())
    }
}

fn hmac_credential(issued: IssuedCredential) -> Result<Credential> {
    let secret = issued.secret.context("no secret")?;
    Ok(Credential { api_key: issued.api_key, secret: SigningSecret::Hmac(secret) })
}
