//! The settings under which Codex skips the hook, or runs what the hook has not seen.

use std::path::Path;

use anyhow::Result;
use countersign_core::{Digest, Json};
use serde_json::{Value, json};

use super::{CheckResult, hooks_turned_off};
use crate::hook::Host;
use crate::hook::settings::{self, InstalledHook};

pub(super) fn check(hook: &InstalledHook, dir: &Path) -> Result<Vec<CheckResult>> {
    let user_path = Host::Codex.user_dir()?.join("config.toml");
    let user_config = settings::read_toml(&user_path)?;
    let mut results = Vec::new();

    let state = &user_config["hooks"]["state"][state_key(hook)];
    if state["enabled"] == false {
        results
            .push(CheckResult::problem("No call is gated until you enable the hook: run /hooks in Codex."));
    } else if state["trusted_hash"] != trust_hash(hook)? {
        results.push(CheckResult::problem("Codex skips the hook until you trust it: run /hooks in Codex."));
    }

    let mut paths = vec![user_path.clone(), dir.join(".codex/config.toml")];
    paths.dedup();
    for path in paths {
        let features = &settings::read_toml(&path)?["features"];
        for name in ["hooks", "codex_hooks"] {
            if features[name] == false {
                results.push(hooks_turned_off(&format!("features.{name}"), &path));
            }
        }
    }

    if user_config["features"]["unified_exec_tty"] != false {
        results.push(CheckResult::note(format!(
            "Codex does not show the hook what it types into a running command, so approving a shell or a REPL \
             approves all that is typed into it. To prevent that, set `unified_exec_tty = false` under \
             `[features]` in {}.",
            user_path.display()
        )));
    }
    results.push(CheckResult::note(
        "Codex does not tell the hook when a command asks to leave its sandbox, so leave Codex's own prompt on.",
    ));
    Ok(results)
}

/// The key under which Codex records what its user has decided about a hook.
fn state_key(hook: &InstalledHook) -> String {
    format!("{}:pre_tool_use:{}:{}", hook.path.display(), hook.group_index, hook.index_in_group)
}

/// The hash that Codex records for a hook that its user trusts. Any change to the hook changes it.
fn trust_hash(hook: &InstalledHook) -> Result<String> {
    let mut entry = json!({"async": false});
    for name in ["async", "command", "onFailure", "timeout", "type"] {
        if let Some(value) = hook.entry.get(name) {
            entry[name] = value.clone();
        }
    }

    let mut identity = json!({"event_name": "pre_tool_use", "hooks": [entry]});
    if let Some(matcher) = &hook.matcher {
        identity["matcher"] = Value::from(matcher.as_str());
    }
    Ok(format!("sha256:{}", Digest::of(Json::of(&identity)?.as_str().as_bytes())))
}
