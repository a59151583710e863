//! One `countersign serve` process, with a folder and ports of its own.

use std::fs::{self, File};
use std::net::{TcpListener, UdpSocket};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Caller, eventually};

pub const API_KEY: &str = "the-admin-api-key";
pub const SECRET: &str = "the-admin-hmac-secret";

/// The lines of a config that give `admin` its credential.
pub fn credential_config() -> String {
    format!("api_key = \"{API_KEY}\"\nhooks.subscription.hmac_secret = \"{SECRET}\"\n")
}

/// A port that is free for TCP and UDP, and stays this test's while its node is down: it is below
/// the ephemeral range, and other tests pass it over while its neighbour is held.
pub struct Port {
    pub number: u16,
    _claim: TcpListener,
}

impl Port {
    pub fn reserve() -> Self {
        let claim = |number: u16| {
            let claim = TcpListener::bind(("127.0.0.1", number + 1)).ok()?;
            TcpListener::bind(("127.0.0.1", number)).and(UdpSocket::bind(("127.0.0.1", number))).ok()?;
            Some(Self { number, _claim: claim })
        };
        std::iter::repeat_with(|| 2 * rand::random_range(10_000..16_000)).find_map(claim).unwrap()
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }
}

pub struct Node {
    /// Its home. The config is `config.toml` in here, and the data is in `data`.
    pub home: TempDir,
    /// For HTTP, and for QUIC if its config asks for that.
    pub port: Port,
    pub url: String,
    /// Variables that its next process starts with.
    pub env: Vec<(&'static str, String)>,
    process: Option<Child>,
}

impl Node {
    /// A node that is not running, whose config says only where to listen and where its data is.
    pub fn new() -> Self {
        let port = Port::reserve();
        let node = Self {
            home: TempDir::new().unwrap(),
            url: format!("http://{}", port.address()),
            port,
            env: Vec::new(),
            process: None,
        };
        node.configure("");
        node
    }

    /// A running node whose `admin` has [`API_KEY`] and [`SECRET`].
    pub async fn start() -> Self {
        Self::start_with("").await
    }

    /// The same, with more in its config.
    pub async fn start_with(config: &str) -> Self {
        let mut node = Self::new();
        node.configure(&(credential_config() + config));
        node.resume().await;
        node
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// Replaces its config, apart from `listen` and `data_dir`.
    pub fn configure(&self, config: &str) {
        fs::write(
            self.path("config.toml"),
            format!("listen = \"{}\"\ndata_dir = \"data\"\n{config}", self.port.address()),
        )
        .unwrap();
    }

    /// The binary, with this node's home and none of the environment's settings.
    pub fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_countersign"));
        for (name, _) in std::env::vars().filter(|(name, _)| {
            name.starts_with("XDG_") || (name.starts_with("COUNTERSIGN_") && name != "COUNTERSIGN_LOG")
        }) {
            command.env_remove(name);
        }
        command.env("HOME", self.home.path()).current_dir(self.home.path()).stdin(Stdio::null());
        command
    }

    /// Starts the process, and does not wait for it.
    pub fn launch(&mut self) {
        assert!(self.process.is_none(), "it is running");
        let (output, log) = (
            File::create(self.path("stdout")),
            File::options().create(true).append(true).open(self.path("stderr")),
        );
        let mut serve = self.command();
        self.process = Some(
            serve
                .args(["serve", "--config", "config.toml"])
                .envs(self.env.clone())
                .stdout(output.unwrap())
                .stderr(log.unwrap())
                .spawn()
                .unwrap(),
        );
    }

    /// Waits until the process says that it serves.
    pub async fn ready(&mut self) {
        eventually("the node is ready", async || {
            assert_eq!(self.process.as_mut().unwrap().try_wait().unwrap(), None, "the node ended");
            self.output().contains("is ready").then_some(())
        })
        .await;
    }

    pub async fn resume(&mut self) {
        self.launch();
        self.ready().await;
    }

    /// Waits until the process ends.
    pub async fn ended(&mut self) -> ExitStatus {
        let status =
            eventually("the node has ended", async || self.process.as_mut().unwrap().try_wait().unwrap())
                .await;
        self.process = None;
        status
    }

    /// Starts a process that must refuse to run, and gives its last line.
    pub async fn refusal(&mut self) -> String {
        self.launch();
        assert!(!self.ended().await.success());
        self.log().lines().last().unwrap().into()
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.process.as_ref().unwrap()), signal).unwrap();
    }

    /// `kill -9`
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
    }

    /// Stops it cleanly.
    pub async fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.ended().await.success());
    }

    /// The standard output of its latest start.
    pub fn output(&self) -> String {
        fs::read_to_string(self.path("stdout")).unwrap_or_default()
    }

    /// The standard error of all its starts.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path("stderr")).unwrap_or_default()
    }

    pub fn admin(&self) -> Caller {
        Caller::new(&self.url, API_KEY).with_secret(SECRET)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- the log of {} ---\n{}",
                self.url,
                lines[lines.len().saturating_sub(60)..].join("\n")
            );
        }
    }
}
