//! `countersign cluster try`

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use tokio::process::{Child, Command};

use crate::harness::{Caller, Node, Port, eventually};

/// Ends the trial as a user would, even if the test fails, since `kill -9` would leave its nodes.
struct Running(Child);

impl Running {
    fn interrupt(&self) {
        self.0.id().and_then(|id| Pid::from_raw(id as i32)).map(|pid| kill_process(pid, Signal::INT));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.interrupt();
    }
}

#[tokio::test]
async fn one_command_runs_three_nodes_and_leaves_nothing_behind() {
    let (home, ports) = (Node::new(), [(); 3].map(|()| Port::reserve()));
    let list = ports.each_ref().map(|port| port.number.to_string()).join(",");
    fs::create_dir(home.path("tmp")).unwrap();
    let start = || {
        let mut command = Command::from(home.command());
        command.args(["cluster", "try", "--ports", &list]).env("TMPDIR", home.path("tmp"));
        let [output, log] =
            ["stdout", "stderr"].map(|name| Stdio::from(File::create(home.path(name)).unwrap()));
        Running(command.stdout(output).stderr(log).spawn().unwrap())
    };

    let taken = TcpListener::bind(ports[2].address()).unwrap();
    assert!(!start().0.wait().await.unwrap().success());
    assert!(home.log().contains("node 3 did not start") && home.log().contains("--ports"), "{}", home.log());
    drop(taken);

    let mut trial = start();
    eventually("it says what to do", async || home.output().contains("Ctrl-C").then_some(())).await;
    let after = |words: &str| -> Vec<String> {
        home.output().lines().filter_map(|line| Some(line.split_once(words)?.1.to_owned())).collect()
    };
    let pids =
        || after(" pid ").iter().map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap()).collect::<Vec<_>>();
    let [urls, key, secret] = ["URL=", "API_KEY=", "SECRET="].map(|name| after(name).remove(0));
    let first = Caller::new(urls.split(',').next().unwrap(), &key).with_secret(&secret);

    kill_process(pids()[0], Signal::KILL).unwrap();
    eventually("node 1 is started again", async || pids().get(3).copied()).await;
    let agent = serde_json::json!({"roles": ["agent"]});
    eventually("it takes a signed call", async || {
        matches!(first.put("/principals/bot", agent.clone()).await.status, 200 | 201).then_some(())
    })
    .await;

    trial.interrupt();
    assert!(trial.0.wait().await.unwrap().success());
    assert!(pids().into_iter().all(|pid| test_kill_process(pid).is_err()));
    assert_eq!(fs::read_dir(home.path("tmp")).unwrap().count(), 0);
}
