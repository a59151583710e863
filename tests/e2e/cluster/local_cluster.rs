//! `countersign cluster try`, which runs three nodes on this machine.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::{Child, ExitStatus};

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::json;

use crate::harness::*;

/// A running `cluster try`. Its output goes to the files of `home`, and its data to `tmp` in there.
struct LocalCluster {
    process: Child,
    home: Node,
}

impl LocalCluster {
    fn spawn(ports: &[Port; 3]) -> Self {
        let home = Node::new();
        fs::create_dir(home.path("tmp")).unwrap();

        let ports = ports.each_ref().map(|port| port.number.to_string()).join(",");
        let mut command = home.command(&format!("cluster try --ports {ports}"));
        command.env("TMPDIR", home.path("tmp"));
        command.stdout(File::create(home.path("stdout")).unwrap());
        command.stderr(File::create(home.path("stderr")).unwrap());
        Self { process: command.spawn().unwrap(), home }
    }

    /// What follows `prefix` on each line of the output that contains it.
    fn printed_after(&self, prefix: &str) -> Vec<String> {
        self.home.stdout().lines().filter_map(|line| Some(line.split_once(prefix)?.1.to_owned())).collect()
    }

    /// The process id of every node that has been started so far.
    fn node_pids(&self) -> Vec<Pid> {
        self.printed_after(" pid ").iter().map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap()).collect()
    }

    fn press_ctrl_c(&self) {
        kill_process(Pid::from_child(&self.process), Signal::INT).unwrap();
    }

    async fn wait(&mut self) -> ExitStatus {
        wait_for("the command has exited", async || self.process.try_wait().unwrap()).await
    }
}

impl Drop for LocalCluster {
    /// `SIGKILL` would leave the nodes running after a failed test.
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            self.press_ctrl_c();
        }
    }
}

fn reserve_ports() -> [Port; 3] {
    [Port::reserve(), Port::reserve(), Port::reserve()]
}

#[tokio::test]
async fn a_port_that_is_in_use_is_reported_with_the_flag_that_changes_it() {
    let ports = reserve_ports();
    let _listener = TcpListener::bind(ports[2].address()).unwrap();

    let mut cluster = LocalCluster::spawn(&ports);

    assert!(!cluster.wait().await.success());
    assert_contains(&cluster.home.log(), "node 3 did not start");
    assert_contains(&cluster.home.log(), "--ports");
    assert_eq!(fs::read_dir(cluster.home.path("tmp")).unwrap().count(), 0);
}

#[tokio::test]
async fn the_nodes_are_kept_running_until_ctrl_c_removes_them() {
    let ports = reserve_ports();
    let mut cluster = LocalCluster::spawn(&ports);
    wait_until("the instructions are printed", async || cluster.home.stdout().contains("Ctrl-C")).await;
    let [urls, api_key, secret] =
        ["URL=", "API_KEY=", "SECRET="].map(|name| cluster.printed_after(name).remove(0));
    let first_node = ApiClient::new(urls.split(',').next().unwrap(), &api_key).with_secret(&secret);

    kill_process(cluster.node_pids()[0], Signal::KILL).unwrap();
    wait_until("node 1 has been restarted", async || cluster.node_pids().len() > 3).await;
    wait_until("node 1 accepts a signed API call", async || {
        matches!(first_node.put("/principals/bot", json!({"roles": ["agent"]})).await.status, 200 | 201)
    })
    .await;

    cluster.press_ctrl_c();
    assert!(cluster.wait().await.success());
    for pid in cluster.node_pids() {
        assert!(test_kill_process(pid).is_err(), "{pid:?} is still running");
    }
    assert_eq!(fs::read_dir(cluster.home.path("tmp")).unwrap().count(), 0);
}
