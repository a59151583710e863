//! Recognises secrets, and files that run code by themselves, from the lists in `data/files.txt`.
//!
//! Names are compared without regard to case, because many file systems ignore it.

use std::borrow::Cow;
use std::path::Path;
use std::sync::LazyLock;

use super::read_text;
use super::resolve::Resolver;
use crate::hook::describe::environment::Environment;
use crate::hook::describe::lists;

static SECRET_FOLDERS: LazyLock<PathSuffixes> = LazyLock::new(|| PathSuffixes::load("secret folders"));
static SECRET_FILES: LazyLock<PathSuffixes> = LazyLock::new(|| PathSuffixes::load("secret files"));
static EXAMPLES: LazyLock<PathSuffixes> = LazyLock::new(|| PathSuffixes::load("examples"));
static KEY_FILES: LazyLock<PathSuffixes> = LazyLock::new(|| PathSuffixes::load("keys or certificates"));
static SETTINGS_FILES: LazyLock<PathSuffixes> = LazyLock::new(|| PathSuffixes::load("settings with tokens"));
static GIT_CONFIG_FILES: LazyLock<PathSuffixes> = LazyLock::new(|| PathSuffixes::load("git config"));
static PROTECTED_FOLDERS: LazyLock<PathSuffixes> = LazyLock::new(|| PathSuffixes::load("protected folders"));
static PROTECTED_FILES: LazyLock<PathSuffixes> = LazyLock::new(|| PathSuffixes::load("protected files"));

/// A name with at most one `*`.
struct NamePattern {
    prefix: &'static str,
    /// What follows the `*`, if there is one.
    suffix: Option<&'static str>,
}

impl NamePattern {
    fn new(pattern: &'static str) -> Self {
        match pattern.split_once('*') {
            Some((prefix, suffix)) => Self { prefix, suffix: Some(suffix) },
            None => Self { prefix: pattern, suffix: None },
        }
    }

    fn matches(&self, name: &str) -> bool {
        match self.suffix {
            Some(suffix) => name.strip_prefix(self.prefix).is_some_and(|rest| rest.ends_with(suffix)),
            None => name == self.prefix,
        }
    }
}

/// A pattern for the end of a path.
struct PathSuffix {
    /// The bytes with which the name must start and end, if any. They rule out most names cheaply, which
    /// matters when every file of a project is checked.
    first_byte: Option<u8>,
    last_byte: Option<u8>,
    name: NamePattern,
    /// The nearest folder comes first.
    parents: Vec<NamePattern>,
}

struct PathSuffixes(Vec<PathSuffix>);

impl PathSuffixes {
    fn load(list: &str) -> Self {
        let patterns = lists::entries(lists::FILES, list).map(|pattern| {
            let (_, name) = split_name(pattern);
            PathSuffix {
                first_byte: name.bytes().next().filter(|byte| *byte != b'*'),
                last_byte: name.bytes().last().filter(|byte| *byte != b'*'),
                name: NamePattern::new(name),
                parents: pattern.rsplit('/').skip(1).map(NamePattern::new).collect(),
            }
        });
        Self(patterns.collect())
    }

    fn match_file(&self, folder: &str, name: &str) -> bool {
        let (Some(&first), Some(&last)) = (name.as_bytes().first(), name.as_bytes().last()) else {
            return false;
        };
        self.0.iter().any(|pattern| {
            if pattern.first_byte.unwrap_or(first) != first || pattern.last_byte.unwrap_or(last) != last {
                return false;
            }
            let mut parents = folder.rsplit('/');
            pattern.name.matches(name)
                && pattern
                    .parents
                    .iter()
                    .all(|part| parents.next().is_some_and(|parent| part.matches(parent)))
        })
    }

    /// Whether a pattern matches `path` or any folder above it.
    fn match_within(&self, mut path: &str) -> bool {
        while !path.is_empty() {
            let (folder, name) = split_name(path);
            if self.match_file(folder, name) {
                return true;
            }
            path = folder;
        }
        false
    }
}

pub fn split_name(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// Going through upper case also folds letters such as the long s, as file systems do.
fn fold_case(text: &str) -> Cow<'_, str> {
    if !text.is_ascii() {
        text.to_uppercase().to_lowercase().into()
    } else if text.bytes().any(|byte| byte.is_ascii_uppercase()) {
        text.to_ascii_lowercase().into()
    } else {
        text.into()
    }
}

#[derive(Clone)]
pub struct Secrets {
    /// The secret files and folders whose place depends on the environment, in folded case.
    places: Vec<String>,
}

impl Secrets {
    pub fn new(environment: &Environment) -> Self {
        let named_by_variables = lists::entries(lists::FILES, "secret places").filter_map(|entry| {
            let (variable, file) = entry.split_once('/').unwrap_or((entry, ""));
            environment.path_in(variable).map(|place| place.join(file))
        });
        let mut resolver = Resolver::default();
        let places = environment.own_paths.iter().cloned().chain(named_by_variables).map(|place| {
            fold_case(&resolver.resolve(&place, true, &mut |_| {}).real.to_string_lossy()).into_owned()
        });
        Self { places: places.collect() }
    }

    pub fn is_secret(&self, path: &Path) -> bool {
        let text = path.to_string_lossy();
        let (folder, name) = split_name(&text);
        // A folder called `.env` is a Python environment.
        self.is_in_secret_place(&fold_case(&text))
            || (SecretScan::new(self).is_secret(folder, name) && !path.is_dir())
    }

    fn is_in_secret_place(&self, folded_path: &str) -> bool {
        SECRET_FOLDERS.match_within(folded_path)
            || self.places.iter().any(|place| Path::new(folded_path).starts_with(place))
    }
}

/// Checks many files quickly, provided that those of one folder come together.
pub struct SecretScan<'a> {
    secrets: &'a Secrets,
    folder: Option<String>,
    folded_folder: String,
    is_secret_folder: bool,
}

impl<'a> SecretScan<'a> {
    pub fn new(secrets: &'a Secrets) -> Self {
        Self { secrets, folder: None, folded_folder: String::new(), is_secret_folder: false }
    }

    /// Whether the file is a secret as it is now. Some kinds of file are cleared by what they contain.
    pub fn is_secret(&mut self, folder: &str, name: &str) -> bool {
        let folded_name = fold_case(name);
        if self.is_always_secret(folder, &folded_name) {
            return true;
        }
        let contents = || read_text(&Path::new(folder).join(name));
        if KEY_FILES.match_file(&self.folded_folder, &folded_name) {
            !contents().is_some_and(|text| has_only_public_keys(&text))
        } else if SETTINGS_FILES.match_file(&self.folded_folder, &folded_name) {
            !contents().is_some_and(|text| has_only_plain_settings(&text))
        } else if GIT_CONFIG_FILES.match_file(&self.folded_folder, &folded_name) {
            contents().is_none_or(|text| text.lines().any(is_credential_line))
        } else {
            false
        }
    }

    /// Whether any version of the file could be a secret, such as one in a repository's history.
    pub fn may_have_been_secret(&mut self, folder: &str, name: &str) -> bool {
        let name = fold_case(name);
        self.is_always_secret(folder, &name)
            || KEY_FILES.match_file(&self.folded_folder, &name)
            || SETTINGS_FILES.match_file(&self.folded_folder, &name)
    }

    fn is_always_secret(&mut self, folder: &str, folded_name: &str) -> bool {
        if self.folder.as_deref() != Some(folder) {
            self.folder = Some(folder.to_owned());
            self.folded_folder = fold_case(folder).into_owned();
            self.is_secret_folder = self.secrets.is_in_secret_place(&self.folded_folder);
        }
        let folder = self.folded_folder.as_str();
        let is_this_file =
            |place: &String| place.ends_with(folded_name) && split_name(place) == (folder, folded_name);
        self.is_secret_folder
            || (SECRET_FILES.match_file(folder, folded_name) && !EXAMPLES.match_file(folder, folded_name))
            || self.secrets.places.iter().any(is_this_file)
    }
}

fn has_only_public_keys(text: &str) -> bool {
    let mut labels = text.split("-----BEGIN ").skip(1).peekable();
    labels.peek().is_some()
        && labels.all(|label| label.starts_with("CERTIFICATE") || label.starts_with("PUBLIC KEY"))
}

fn has_only_plain_settings(text: &str) -> bool {
    let is_plain = |line: &str| {
        let key = line.split_once('=').map_or(line, |(key, _)| key).trim();
        let is_comment = line.starts_with(['#', ';']) && !line.contains('=');
        !has_password_in_url(line)
            && (key.is_empty() || is_comment || lists::is_listed("plain settings", key))
    };
    !text.is_empty() && text.lines().all(is_plain)
}

fn is_credential_line(line: &str) -> bool {
    let (key, value) = line.split_once('=').unwrap_or(("", line));
    is_credential(key, value)
}

/// Whether a git setting holds a password or a token.
pub fn is_credential(key: &str, value: &str) -> bool {
    let name = key.rsplit('.').next().unwrap_or(key).trim().to_ascii_lowercase();
    lists::is_listed("credential settings", &name)
        || has_password_in_url(key)
        || has_password_in_url(value)
        || value.contains("password=")
}

/// Over HTTP, a token is often given as the user name alone.
fn has_password_in_url(text: &str) -> bool {
    text.match_indices("://").any(|(offset, _)| {
        let authority = text[offset + 3..].split('/').next().unwrap_or_default();
        authority
            .split_once('@')
            .is_some_and(|(user, _)| user.contains(':') || !text[..offset].ends_with("ssh"))
    })
}

/// Whether a change to `path` could make some program run code without being asked to.
pub fn runs_code(path: &Path) -> bool {
    let text = path.to_string_lossy();
    let folded = fold_case(&text);
    // Claude Code keeps ordinary work trees among its settings.
    let in_work_tree = folded.strip_prefix(".claude/worktrees/").and_then(|rest| rest.split_once('/'));
    let path = in_work_tree.map_or(&*folded, |(_, path)| path);
    let (folder, name) = split_name(path);
    PROTECTED_FOLDERS.match_within(path) || PROTECTED_FILES.match_file(folder, name)
}
