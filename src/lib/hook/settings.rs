//! Reads a host's settings files, and adds the hook to one or updates it there.
//!
//! The edit is made on a concrete syntax tree, so the rest of the file keeps its order and formatting.
//! If the host might parse the file differently from this module, the file is left unchanged.

use std::collections::BTreeSet;
use std::fs;
use std::io::{ErrorKind, Write as _};
use std::os::unix::fs::{MetadataExt as _, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use countersign_core::base::text::quote;
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstObject, CstRootNode};
use serde_json::Value;

use super::Host;
use super::command_line::CommandLine;
use crate::{atomic_file, toml_file};

/// This limit is far above the size of any real settings file.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// The fields of an entry that make a host run the hook in the background, where it cannot block a call.
pub(super) const BACKGROUND_FIELDS: [&str; 2] = ["async", "asyncRewake"];

/// An entry in a host's settings that runs `countersign hook`.
pub struct InstalledHook {
    pub path: PathBuf,
    pub command: CommandLine,
    pub entry: Value,
    /// The pattern of the tools that the hook is limited to.
    pub matcher: Option<String>,
    pub group_index: usize,
    pub index_in_group: usize,
}

impl InstalledHook {
    pub fn applies_to_every_tool(&self) -> bool {
        matches!(self.matcher.as_deref(), None | Some("" | "*" | ".*"))
    }
}

/// Makes `host` run `command` before each tool call. Returns false if the file already held the same hook.
pub fn install(host: Host, path: &Path, command: &CommandLine) -> Result<bool> {
    let update_file = || -> Result<bool> {
        let old_text = read_settings(path)?;
        let root = parse(host, old_text.as_deref())?;
        let settings = root.object_value_or_create().context("it must hold a JSON object")?;
        set_hook(host, &settings, command)?;

        let new_text = root.to_string();
        let changed = old_text.as_ref() != Some(&new_text);
        if changed {
            match old_text {
                Some(_) => replace_file(path, &new_text)?,
                None => create_file(path, &new_text)?,
            }
        }
        Ok(changed)
    };
    update_file().with_context(|| format!("{} is unchanged", path.display()))
}

/// Lists the countersign hooks in a settings file. A file that does not exist has none.
pub fn find_hooks(host: Host, path: &Path) -> Result<Vec<InstalledHook>> {
    let settings = read_json(host, path)?;
    let own_program = std::env::current_exe().unwrap_or_default();

    let mut hooks = Vec::new();
    for (group_index, group) in elements(&settings["hooks"][host.event_name()]).iter().enumerate() {
        let entries =
            if host == Host::Cursor { std::slice::from_ref(group) } else { elements(&group["hooks"]) };
        for (index_in_group, entry) in entries.iter().enumerate() {
            let line = entry["command"].as_str().unwrap_or_default();
            hooks.extend(CommandLine::parse_hook(line, own_program.to_str()).map(|command| InstalledHook {
                path: path.to_owned(),
                command,
                entry: entry.clone(),
                matcher: group["matcher"].as_str().map(str::to_owned),
                group_index,
                index_in_group,
            }));
        }
    }
    Ok(hooks)
}

fn elements(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// Reads one of a host's JSON files. A file that does not exist reads as null.
pub(super) fn read_json(host: Host, path: &Path) -> Result<Value> {
    let root = read_settings(path).and_then(|text| parse(host, text.as_deref()));
    let root = root.with_context(|| format!("{} cannot be read", path.display()))?;
    Ok(root.to_serde_value().unwrap_or_default())
}

/// Reads one of a host's TOML files. A file that does not exist reads as an empty table.
pub(super) fn read_toml(path: &Path) -> Result<Value> {
    let table = read_settings(path).and_then(|text| toml_file::parse(&text.unwrap_or_default()));
    table.with_context(|| format!("{} cannot be read", path.display()))
}

fn parse(host: Host, text: Option<&str>) -> Result<CstRootNode> {
    CstRootNode::parse(text.unwrap_or_default(), &parse_options(host)).context("correct its JSON")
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
fn set_hook(host: Host, settings: &CstObject, command: &CommandLine) -> Result<()> {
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
    own_entries.retain(|entry| {
        let line = string_property(entry, "command").unwrap_or_default();
        CommandLine::parse_hook(&line, Some(&command.program)).is_some()
    });

    let fields = entry_fields(host, command)?;
    if own_entries.is_empty() {
        append_entry(host, &event_hooks, fields);
        return Ok(());
    }
    for entry in own_entries {
        for property in BACKGROUND_FIELDS.iter().filter_map(|name| entry.get(name)) {
            property.remove();
        }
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

/// The fields of an entry that runs `command`, and blocks the call if that fails.
fn entry_fields(host: Host, command: &CommandLine) -> Result<Vec<(&'static str, CstInputValue)>> {
    let timeout = command.host_timeout()?.as_millis() / host.timeout_unit().as_millis();
    let mut fields = vec![
        ("type", "command".into()),
        ("command", command.to_line(host)?.into()),
        ("timeout", CstInputValue::Number(timeout.to_string())),
    ];
    match host.fail_closed_setting() {
        Some((name, Value::String(text))) => fields.push((name, text.into())),
        Some((name, flag)) => fields.push((name, (flag == true).into())),
        None => {}
    }
    Ok(fields)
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
