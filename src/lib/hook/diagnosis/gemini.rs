//! The settings under which Gemini CLI skips the hook.

use std::path::Path;

use anyhow::Result;

use super::{CheckResult, hooks_turned_off, read_settings_files};
use crate::hook::Host;
use crate::hook::host::path_from_env;
use crate::hook::settings::{self, InstalledHook};

pub(super) fn check(hook: &InstalledHook, dir: &Path) -> Result<Vec<CheckResult>> {
    let mut results = Vec::new();
    for (path, settings) in read_settings_files(Host::Gemini, hook, dir)? {
        let config = &settings["hooksConfig"];
        if config["enabled"] == false {
            results.push(hooks_turned_off("hooksConfig.enabled", &path));
        }
        let names_hook = |name| name == &hook.entry["command"] || name == &hook.entry["name"];
        if config["disabled"].as_array().is_some_and(|names| names.iter().any(names_hook)) {
            results.push(hooks_turned_off("hooksConfig.disabled", &path));
        }
    }

    let user_settings = settings::read_json(Host::Gemini, &Host::Gemini.user_settings_path()?)?;
    let trusts_every_folder = user_settings["security"]["folderTrust"]["enabled"] == false;
    let trusts_dir = match trust_from_environment() {
        Some(trusts_dir) => trusts_dir,
        None => trusts_every_folder || is_trusted(dir)?,
    };
    if !trusts_dir {
        results.push(CheckResult::problem(format!(
            "Gemini CLI skips the hook in a folder that it does not trust, such as {}. Trust it when Gemini CLI \
             asks, or with /permissions.",
            dir.display()
        )));
    } else if !trusts_every_folder {
        results.push(CheckResult::note(
            "Gemini CLI trusts this folder. In one that it does not, it skips the hook.",
        ));
    }
    Ok(results)
}

fn trust_from_environment() -> Option<bool> {
    let is_set = |name, value| std::env::var_os(name).is_some_and(|actual| actual == value);
    if is_set("GEMINI_RESTRICTED_MODE", "true") || is_set("GEMINI_CLI_TRUST_WORKSPACE", "false") {
        return Some(false);
    }
    is_set("GEMINI_CLI_TRUST_WORKSPACE", "true").then_some(true)
}

/// Of the entries that cover `dir`, the one with the longest path decides.
fn is_trusted(dir: &Path) -> Result<bool> {
    let default_path = Host::Gemini.user_dir()?.join("trustedFolders.json");
    let path = path_from_env("GEMINI_CLI_TRUSTED_FOLDERS_PATH").unwrap_or(default_path);
    let entries = settings::read_json(Host::Gemini, &path)?;

    let covering = entries.as_object().into_iter().flatten().filter(|(folder, trust)| {
        let folder = Path::new(folder);
        let covered = if *trust == "TRUST_PARENT" { folder.parent().unwrap_or(folder) } else { folder };
        covered.canonicalize().is_ok_and(|covered| dir.starts_with(covered))
    });
    Ok(covering.max_by_key(|(folder, _)| folder.len()).is_some_and(|(_, trust)| trust != "DO_NOT_TRUST"))
}
