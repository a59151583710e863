//! Puts the hook in a host's settings. All else in the file keeps its order and spelling, and a file
//! that the host might read differently is left untouched.

use std::collections::BTreeSet;
use std::fs;
use std::io::{ErrorKind, Write as _};
use std::os::unix::fs::{MetadataExt as _, fchown};
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use countersign_core::name::quote;
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstObject, CstRootNode};

use super::Host;
use crate::files;

/// Far above any settings that a person keeps.
const SIZE_LIMIT: u64 = 4 << 20;

pub struct Installed {
    pub changed: bool,
    /// A setting in the file that keeps every hook from running.
    pub disabled_by: Option<&'static str>,
}

/// Has `host` run `command` before each tool, and wait `seconds` for it.
pub fn install(host: Host, path: &Path, command: &str, seconds: u64) -> Result<Installed> {
    let install = || -> Result<_> {
        let before = read(path)?;
        let (after, disabled_by) = edit(host, before.as_deref().unwrap_or_default(), command, seconds)?;
        let changed = before.as_ref() != Some(&after);
        if changed {
            write(path, &after, before.is_some())?;
        }
        Ok(Installed { changed, disabled_by })
    };
    install().with_context(|| format!("{} is unchanged", path.display()))
}

fn read(path: &Path) -> Result<Option<String>> {
    let file = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            ensure!(!path.is_symlink(), "it is a link to nothing: mend or remove the link");
            return Ok(None);
        }
        file => file?,
    };
    ensure!(file.is_file() && file.len() <= SIZE_LIMIT, "it is not a file of at most 4 MiB: check the path");
    let text = String::from_utf8(fs::read(path)?).ok().filter(|text| !text.contains('\0'));
    text.map(Some).context("it is not UTF-8: save it as UTF-8")
}

fn write(path: &Path, text: &str, exists: bool) -> Result<()> {
    // Through any links, so that they stay links.
    let path = if exists { fs::canonicalize(path)? } else { std::path::absolute(path)? };
    fs::create_dir_all(path.parent().context("it is in no folder")?)?;
    let mut draft = files::draft_of(&path)?;
    if exists {
        let old = fs::metadata(&path)?;
        ensure!(!old.permissions().readonly(), "it is read-only: make it writable");
        ensure!(old.nlink() == 1, "it has hard links, which would keep the old text: use symbolic links");
        fchown(&draft, Some(old.uid()), Some(old.gid())).context("cannot keep its owner")?;
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.write_all(text.as_bytes())?;
    files::publish(draft, &path)
}

fn edit(host: Host, text: &str, command: &str, seconds: u64) -> Result<(String, Option<&'static str>)> {
    // A host ignores settings that it cannot parse, and the hook with them.
    let as_the_host_reads = ParseOptions {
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
    };
    let root = CstRootNode::parse(text, &as_the_host_reads).context("correct its JSON")?;
    let top = unambiguous(root.object_value_or_create().context("it must hold a JSON object")?)?;
    if host == Host::Cursor && top.get("version").is_none() {
        top.insert(0, "version", CstInputValue::Number("1".into()));
    }
    let hooks = unambiguous(top.object_value_or_create("hooks").context("its `hooks` must be an object")?)?;
    let event = host.event();
    let list =
        hooks.array_value_or_create(event).with_context(|| format!("its `hooks.{event}` must be a list"))?;

    // Cursor lists entries, and the others groups of them.
    let mut entries = objects(&list)?;
    if host != Host::Cursor {
        let groups = entries.iter().filter_map(|group| group.array_value("hooks"));
        entries = groups.map(|group| objects(&group)).collect::<Result<Vec<_>>>()?.concat();
    }
    entries.retain(|entry| runs_the_hook(entry, command));
    let fields = host.entry(command, seconds);
    if entries.is_empty() {
        let entry = fields.iter().map(|(name, value)| ((*name).to_owned(), value.clone()));
        let entry = CstInputValue::Object(entry.collect());
        // With no matcher, it is run for every tool.
        list.append(match host {
            Host::Cursor => entry,
            _ => CstInputValue::Object(vec![("hooks".into(), CstInputValue::Array(vec![entry]))]),
        });
    }
    for entry in entries {
        for (name, value) in fields.clone() {
            match entry.get(name) {
                Some(field) => field.set_value(value),
                None => drop(entry.append(name, value)),
            }
        }
    }

    let flag = |object: &CstObject, name| Some(object.get(name)?.value()?.as_boolean_lit()?.value());
    let enabled = top.object_value("hooksConfig").and_then(|config| flag(&config, "enabled"));
    let disabled_by = match (flag(&top, "disableAllHooks"), enabled) {
        (Some(true), _) => Some("disableAllHooks"),
        (_, Some(false)) => Some("hooksConfig.enabled"),
        _ => None,
    };
    Ok((root.to_string(), disabled_by))
}

/// Readers differ on which of two equal keys counts.
fn unambiguous(object: CstObject) -> Result<CstObject> {
    let mut seen = BTreeSet::new();
    for name in object.properties().iter().filter_map(|field| field.decoded_name()) {
        if let Some(name) = seen.replace(name) {
            bail!("the key {} is repeated: keep one", quote(&name));
        }
    }
    Ok(object)
}

fn objects(list: &CstArray) -> Result<Vec<CstObject>> {
    list.elements().iter().filter_map(|element| element.as_object()).map(unambiguous).collect()
}

/// Whether `entry` is ours: it runs `command`, or the hook of a countersign at any path.
fn runs_the_hook(entry: &CstObject, command: &str) -> bool {
    let line = entry.get("command").and_then(|field| field.value()?.as_string_lit()?.decoded_value().ok());
    let words = line.as_deref().and_then(shlex::split).unwrap_or_default();
    line.as_deref() == Some(command)
        || matches!(&words[..], [program, verb, ..] if Path::new(program).ends_with("countersign") && verb == "hook")
}
