//! One `countersign serve` process, with its own directory and port.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{ApiClient, Finished, Port, Process, contains_bytes, invite_link, wait_for, wait_until};

pub const API_KEY: &str = "the-admin-api-key";
pub const SECRET: &str = "the-admin-hmac-secret";

/// The config line that lets a node connect to the webhook receivers and peers that tests run.
pub const ALLOW_LOOPBACK: &str = "allow_networks = ['127.0.0.1/32']\n";

/// How much of a node's log is printed when a test fails.
const LOG_LINES_ON_FAILURE: usize = 60;

/// The config lines that give `admin` the credential [`API_KEY`] and [`SECRET`].
pub fn admin_config() -> String {
    format!("api_key = \"{API_KEY}\"\nhooks.subscription.hmac_secret = \"{SECRET}\"\n")
}

/// Dropping a node kills its process and deletes its directory.
pub struct Node {
    /// The `HOME` and working directory of the node and of its commands. It holds `config.toml` and `data`.
    pub home: TempDir,
    /// The port for HTTP, and for QUIC if the config enables it.
    pub port: Port,
    pub url: String,
    /// Extra environment variables for the next start.
    pub env: Vec<(&'static str, String)>,
    process: Option<Child>,
}

/// Set-up.
impl Node {
    /// Creates a node without starting it. Its config sets only `listen` and `data_dir`.
    pub fn new() -> Self {
        Self::on(Port::reserve())
    }

    pub fn on(port: Port) -> Self {
        let node =
            Self { home: TempDir::new().unwrap(), url: port.url(), port, env: Vec::new(), process: None };
        node.configure("");
        node
    }

    /// Starts a node on which [`Node::admin`] works.
    pub async fn start() -> Self {
        Self::start_with("").await
    }

    pub async fn start_with(extra_config: &str) -> Self {
        let mut node = Self::new();
        node.configure(&(admin_config() + extra_config));
        node.spawn_and_wait().await;
        node
    }

    /// Starts a node with no credential in its config. Such a node prints an invite for `admin`.
    pub async fn start_without_credential() -> Self {
        let mut node = Self::new();
        node.spawn_and_wait().await;
        node
    }

    /// Replaces the config. `listen` and `data_dir` are added as its first two lines.
    pub fn configure(&self, config: &str) {
        self.write(
            "config.toml",
            format!("listen = \"{}\"\ndata_dir = \"data\"\n{config}", self.port.address()),
        );
    }

    pub fn admin(&self) -> ApiClient {
        ApiClient::new(&self.url, API_KEY).with_secret(SECRET)
    }
}

/// The server process.
impl Node {
    /// Starts the process without waiting for it.
    pub fn spawn(&mut self) {
        assert!(self.process.is_none(), "the node is already running");
        let stdout = File::create(self.path("stdout")).unwrap();
        let stderr = File::options().create(true).append(true).open(self.path("stderr")).unwrap();

        let mut serve = self.command("serve --config config.toml");
        serve.envs(self.env.clone()).stdout(stdout).stderr(stderr);
        self.process = Some(serve.spawn().unwrap());
    }

    /// Waits until the process prints that it is serving.
    pub async fn wait_until_serving(&mut self) {
        wait_until("the node is serving", async || {
            assert_eq!(self.exit_status(), None, "the node exited");
            self.stdout().contains("is ready")
        })
        .await;
    }

    /// Waits until `/readyz` succeeds, which in a cluster means that the node is a voter in its shards.
    pub async fn wait_until_ready(&mut self) {
        self.wait_until_serving().await;
        let client = self.admin();
        wait_until("/readyz succeeds", async || client.get_public("/readyz").await.status == 200).await;
    }

    pub async fn spawn_and_wait(&mut self) {
        self.spawn();
        self.wait_until_serving().await;
    }

    /// Starts the process, which must exit with an error. Returns the last line of its log.
    pub async fn expect_start_failure(&mut self) -> String {
        self.spawn();
        assert!(!self.wait_for_exit().await.success());
        self.log().lines().last().unwrap().into()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(self.process.as_ref().expect("the node is not running"))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Ends the process with `SIGKILL`, if it is running.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// Ends the process with `SIGTERM`, and asserts that it exits cleanly.
    pub async fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.wait_for_exit().await.success());
    }

    pub async fn restart(&mut self) {
        self.stop().await;
        self.spawn_and_wait().await;
    }

    pub async fn crash_and_restart(&mut self) {
        self.kill();
        self.spawn_and_wait().await;
    }

    fn exit_status(&mut self) -> Option<ExitStatus> {
        self.process.as_mut().expect("the node is not running").try_wait().unwrap()
    }

    async fn wait_for_exit(&mut self) -> ExitStatus {
        let status = wait_for("the node has exited", async || self.exit_status()).await;
        self.process = None;
        status
    }
}

/// Files.
impl Node {
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// The standard output of the latest start.
    pub fn stdout(&self) -> String {
        fs::read_to_string(self.path("stdout")).unwrap_or_default()
    }

    /// The standard error of every start so far.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path("stderr")).unwrap_or_default()
    }

    pub async fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{} logs {text:?}", self.url), async || self.log().contains(text)).await;
    }

    /// Whether any file in the data directory contains `text`.
    pub fn data_contains(&self, text: &str) -> bool {
        let mut entries = fs::read_dir(self.path("data")).unwrap();
        entries.any(|entry| contains_bytes(&fs::read(entry.unwrap().path()).unwrap(), text.as_bytes()))
    }
}

/// Other commands of the binary. `arguments` is split into words as a shell would split it.
impl Node {
    /// Builds a command that runs in this node's home, and ignores the settings of the user running the tests.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_countersign"));
        for (name, _) in std::env::vars() {
            let prefixes = ["XDG_", "COUNTERSIGN_", "CLAUDE_", "CODEX_", "GEMINI_"];
            let is_setting = prefixes.iter().any(|prefix| name.starts_with(prefix));
            if is_setting && name != "COUNTERSIGN_LOG" {
                command.env_remove(name);
            }
        }
        command.args(shlex::split(arguments).unwrap());
        command.env("HOME", self.home.path()).current_dir(self.home.path()).stdin(Stdio::null());
        command
    }

    /// Builds a command that has the URL and API key of `client` in its environment.
    pub fn command_as(&self, client: &ApiClient, arguments: &str) -> Command {
        let mut command = self.command(arguments);
        command.env("COUNTERSIGN_URL", &client.url).env("COUNTERSIGN_API_KEY", &client.api_key);
        command
    }

    pub async fn run(&self, arguments: &str) -> Finished {
        Process::run(self.command(arguments)).await
    }

    pub async fn run_as(&self, client: &ApiClient, arguments: &str) -> Finished {
        Process::run(self.command_as(client, arguments)).await
    }

    /// Runs an operator's command, such as `backup`, which authenticates with the master key in the config.
    pub async fn run_with_config(&self, arguments: &str) -> Finished {
        self.run(&format!("{arguments} --config config.toml")).await
    }

    /// Exports the audit log of `owner`'s tenant, asserts that it verifies offline, and returns it.
    pub async fn verified_audit_log(&self, owner: &ApiClient) -> String {
        let export = self.run_as(owner, "audit export").await.expect_success();
        self.write("export.jsonl", &export);

        let key = owner.tenant_public_key().await;
        self.run(&format!("audit verify export.jsonl --public-key={key}")).await.expect_success();
        export
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES_ON_FAILURE)..];
            eprintln!("--- the log of {} ---\n{}", self.url, tail.join("\n"));
        }
    }
}

/// Starts a node as a new user would. Its home then has the profile `agent`, which the first start saves,
/// and the default profile, which is logged in as `admin`.
pub async fn start_and_log_in() -> Node {
    let node = Node::start_without_credential().await;
    node.run(&format!("login --no-passphrase {}", invite_link(&node.stdout()))).await.expect_success();
    node
}
