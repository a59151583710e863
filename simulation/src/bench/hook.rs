//! Measures what `countersign hook` adds to a tool call that the starter policy allows.

use std::fs;
use std::io::Write as _;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use countersign::hook::STARTER_POLICY;
use serde_json::{Value, json};

use super::node::Node;
use super::process::countersign_binary;
use super::report::{Report, percentile_ms};

const RUNS: u64 = 1000;

/// The project has this many folders of source files, each with this many files.
const FOLDERS: u64 = 20;
const FILES_PER_FOLDER: u64 = 25;

/// Each run is timed from the start of its process to its exit.
pub async fn measure(report: &mut Report) -> Result<()> {
    let node = Node::start().await?;
    let tenant = node.create_tenant("acme").await?;
    node.set_policy(&tenant, STARTER_POLICY).await?;
    let home = tempfile::tempdir()?;
    let project = home.path().join("project");
    create_project(&project)?;

    let mut hook = Command::new(countersign_binary()?);
    hook.arg("hook").env("HOME", home.path());
    hook.envs(node.client_environment(&tenant.agent));
    let mut baseline = Command::new("cat");

    let mut hook_times = Vec::new();
    let mut baseline_times = Vec::new();
    for run in 0..RUNS {
        let input = tool_call(&project, run).to_string();
        hook_times.push(time(&mut hook, &input).context("the hook blocked a call")?);
        baseline_times.push(time(&mut baseline, &input)?);
    }
    node.check_releases_stored(&tenant, RUNS).await?;

    report.row("`cat` as the hook, p99", &format!("{:.1} ms", percentile_ms(&mut baseline_times, 99)));
    report.row(
        "The hook, on a call that policy allows, median",
        &format!("{:.1} ms", percentile_ms(&mut hook_times, 50)),
    );
    report.at_most(
        "The hook, on a call that policy allows, p99",
        percentile_ms(&mut hook_times, 99),
        10.0,
        "ms",
    );
    Ok(())
}

/// Reads, edits, git commands and searches of the whole project take turns.
fn tool_call(project: &Path, run: u64) -> Value {
    let file = project.join(format!("src/{}/{}.py", run % FOLDERS, run % FILES_PER_FOLDER));
    let (tool, input) = match run % 5 {
        0 => ("Read", json!({"file_path": file})),
        1 => ("Edit", json!({"file_path": file, "old_string": "pass", "new_string": "return"})),
        2 => ("Bash", json!({"command": "git status --short && git diff | head -50"})),
        3 => ("Bash", json!({"command": "cd src && sed -n '1,40p' 1/2.py"})),
        _ => ("Bash", json!({"command": format!("rg -n 'word{run}' . | wc -l")})),
    };
    json!({"session_id": "s", "cwd": project, "tool_name": tool, "tool_input": input})
}

fn create_project(project: &Path) -> Result<()> {
    for folder in 0..FOLDERS {
        let folder = project.join(format!("src/{folder}"));
        fs::create_dir_all(&folder)?;
        for file in 0..FILES_PER_FOLDER {
            fs::write(folder.join(format!("{file}.py")), "pass\n")?;
        }
    }
    for arguments in [&["init", "--quiet"][..], &["add", "."]] {
        let status = Command::new("git").args(arguments).current_dir(project).status().context("git")?;
        ensure!(status.success(), "git failed");
    }
    Ok(())
}

fn time(command: &mut Command, input: &str) -> Result<Duration> {
    let started = Instant::now();
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
    child.stdin.take().context("no input")?.write_all(input.as_bytes())?;
    ensure!(child.wait()?.success(), "the process failed");
    Ok(started.elapsed())
}
