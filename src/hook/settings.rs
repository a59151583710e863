//! Adds the hook to a host's JSON settings file, or updates it there.
//!
//! The edit is made on a concrete syntax tree, so the rest of the file keeps its order and formatting.
//! If the host might parse the file differently from this module, the file is left unchanged.

use std::collections::BTreeSet;
use std::fs;
use std::io::{ErrorKind, Write as _};
use std::os::unix::fs::{MetadataExt as _, fchown};
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use countersign_core::base::text::quote;
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstObject, CstRootNode};

use super::Host;
use crate::atomic_file;

/// This limit is far above the size of any real settings file.
const MAX_FILE_BYTES: u64 = 4 << 20;

pub struct InstallReport {
    /// Whether the file was changed. It is not if it already held the same hook.
    pub changed: bool,
    /// The name of a setting in the file that disables all hooks.
    pub disabled_by: Option<&'static str>,
}

/// Makes `host` run `command` before each tool call, and wait up to `timeout_seconds` for it.
pub fn install(host: Host, path: &Path, command: &str, timeout_seconds: u64) -> Result<InstallReport> {
    let update_file = || -> Result<InstallReport> {
        let old_text = read_settings(path)?;
        let root = CstRootNode::parse(old_text.as_deref().unwrap_or_default(), &parse_options(host))
            .context("correct its JSON")?;
        let settings = root.object_value_or_create().context("it must hold a JSON object")?;
        set_hook(host, &settings, command, timeout_seconds)?;

        let new_text = root.to_string();
        let changed = old_text.as_ref() != Some(&new_text);
        if changed {
            match old_text {
                Some(_) => replace_file(path, &new_text)?,
                None => create_file(path, &new_text)?,
            }
        }
        Ok(InstallReport { changed, disabled_by: find_disabling_setting(&settings) })
    };
    update_file().with_context(|| format!("{} is unchanged", path.display()))
}

/// Returns `None` if the file does not exist.
fn read_settings(path: &Path) -> Result<Option<String>> {
    let metadata = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            ensure!(!path.is_symlink(), "it is a link to nothing: mend or remove the link");
            return Ok(None);
        }
        result => result?,
    };
    ensure!(
        metadata.is_file() && metadata.len() <= MAX_FILE_BYTES,
        "it is not a file of at most 4 MiB: check the path"
    );

    match String::from_utf8(fs::read(path)?) {
        // ASCII text that was saved as UTF-16 can be valid UTF-8, with a NUL beside each character.
        Ok(text) if !text.contains('\0') => Ok(Some(text)),
        _ => bail!("it is not UTF-8: save it as UTF-8"),
    }
}

fn create_file(path: &Path, text: &str) -> Result<()> {
    let path = std::path::absolute(path)?;
    fs::create_dir_all(path.parent().context("it is in no folder")?)?;
    atomic_file::write(&path, text.as_bytes())
}

/// Replaces a file atomically, keeping its owner and permissions.
fn replace_file(path: &Path, text: &str) -> Result<()> {
    // The target of a symbolic link is replaced, so that the link remains a link.
    let path = fs::canonicalize(path)?;
    let mut temp_file = atomic_file::create_temp(&path)?;

    let old = fs::metadata(&path)?;
    ensure!(!old.permissions().readonly(), "it is read-only: make it writable");
    ensure!(old.nlink() == 1, "it has hard links, which would keep the old text: use symbolic links");
    fchown(&temp_file, Some(old.uid()), Some(old.gid())).context("cannot keep its owner")?;
    temp_file.as_file().set_permissions(old.permissions())?;

    temp_file.write_all(text.as_bytes())?;
    atomic_file::commit(temp_file, &path)
}

/// Accepts only the syntax that the host accepts. A host ignores a settings file that it cannot parse,
/// and so would never run the hook.
fn parse_options(host: Host) -> ParseOptions {
    ParseOptions {
        allow_comments: host == Host::Gemini,
        allow_loose_object_property_names: false,
        allow_trailing_commas: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    }
}

/// Updates every countersign hook in `settings`, or adds one if there is none.
fn set_hook(host: Host, settings: &CstObject, command: &str, timeout_seconds: u64) -> Result<()> {
    check_unique_keys(settings)?;
    if host == Host::Cursor && settings.get("version").is_none() {
        settings.insert(0, "version", CstInputValue::Number("1".into()));
    }

    let hooks = settings.object_value_or_create("hooks").context("its `hooks` must be an object")?;
    check_unique_keys(&hooks)?;
    let event = host.event_name();
    let event_hooks =
        hooks.array_value_or_create(event).with_context(|| format!("its `hooks.{event}` must be a list"))?;

    let mut own_entries = hook_entries(host, &event_hooks)?;
    own_entries.retain(|entry| is_countersign_hook(entry, command));

    let fields = host.hook_entry_fields(command, timeout_seconds);
    if own_entries.is_empty() {
        append_entry(host, &event_hooks, fields);
        return Ok(());
    }
    for entry in own_entries {
        for (name, value) in fields.clone() {
            if let Some(property) = entry.get(name) {
                property.set_value(value);
            } else {
                entry.append(name, value);
            }
        }
    }
    Ok(())
}

/// Lists the hooks of one event. Cursor lists them directly, and the other hosts nest them in groups.
fn hook_entries(host: Host, event_hooks: &CstArray) -> Result<Vec<CstObject>> {
    if host == Host::Cursor {
        return objects_in(event_hooks);
    }
    let mut entries = Vec::new();
    for group in objects_in(event_hooks)? {
        if let Some(group_hooks) = group.array_value("hooks") {
            entries.extend(objects_in(&group_hooks)?);
        }
    }
    Ok(entries)
}

/// Adds an entry that has no matcher, so that the host runs it for every tool.
fn append_entry(host: Host, event_hooks: &CstArray, fields: Vec<(&str, CstInputValue)>) {
    let fields = fields.into_iter().map(|(name, value)| (name.to_owned(), value));
    let entry = CstInputValue::Object(fields.collect());
    if host == Host::Cursor {
        event_hooks.append(entry);
    } else {
        let group = CstInputValue::Object(vec![("hooks".into(), CstInputValue::Array(vec![entry]))]);
        event_hooks.append(group);
    }
}

/// Whether `entry` runs `command`, or `countersign hook` from any path.
fn is_countersign_hook(entry: &CstObject, command: &str) -> bool {
    let Some(entry_command) = string_property(entry, "command") else { return false };
    if entry_command == command {
        return true;
    }
    match shlex::split(&entry_command).as_deref() {
        Some([program, subcommand, ..]) => {
            Path::new(program).ends_with("countersign") && subcommand == "hook"
        }
        _ => false,
    }
}

fn find_disabling_setting(settings: &CstObject) -> Option<&'static str> {
    if bool_property(settings, "disableAllHooks") == Some(true) {
        return Some("disableAllHooks");
    }
    let hooks_config = settings.object_value("hooksConfig")?;
    (bool_property(&hooks_config, "enabled") == Some(false)).then_some("hooksConfig.enabled")
}

/// Rejects an object with a duplicate key, because JSON parsers disagree on which value counts.
fn check_unique_keys(object: &CstObject) -> Result<()> {
    let mut seen = BTreeSet::new();
    for name in object.properties().iter().filter_map(|property| property.decoded_name()) {
        ensure!(!seen.contains(&name), "the key {} is repeated: keep one", quote(&name));
        seen.insert(name);
    }
    Ok(())
}

/// Returns the elements of `array` that are objects, after checking each for duplicate keys.
fn objects_in(array: &CstArray) -> Result<Vec<CstObject>> {
    let objects: Vec<_> = array.elements().iter().filter_map(|element| element.as_object()).collect();
    for object in &objects {
        check_unique_keys(object)?;
    }
    Ok(objects)
}

fn string_property(object: &CstObject, name: &str) -> Option<String> {
    object.get(name)?.value()?.as_string_lit()?.decoded_value().ok()
}

fn bool_property(object: &CstObject, name: &str) -> Option<bool> {
    Some(object.get(name)?.value()?.as_boolean_lit()?.value())
}
