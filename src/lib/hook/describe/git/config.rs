//! Reads git's configuration files.
//!
//! Every `include` is followed, whatever its condition, so a setting that might apply is never missed.

use std::path::{Path, PathBuf};

use crate::hook::describe::environment::Environment;
use crate::hook::describe::files::read_text;

const MAX_FILES: usize = 32;

pub struct Setting {
    /// Such as `filter.Name.clean`. Only the middle part keeps its case.
    pub key: String,
    pub value: String,
    /// Whether the repository, and not the user, configured this.
    pub is_local: bool,
}

pub struct Config<'a> {
    environment: &'a Environment,
    /// Later settings take precedence.
    pub settings: Vec<Setting>,
    /// The files that were read, or would have been if they existed.
    pub files: Vec<PathBuf>,
}

impl<'a> Config<'a> {
    /// Reads the settings that apply to all repositories. Returns `None` if a file cannot be read.
    pub fn of_user(environment: &'a Environment) -> Option<Self> {
        let mut config = Self { environment, settings: Vec::new(), files: Vec::new() };
        if environment.variable("GIT_CONFIG_NOSYSTEM").is_none() {
            config
                .read(&environment.path_in("GIT_CONFIG_SYSTEM").unwrap_or("/etc/gitconfig".into()), false)?;
        }
        let global_files = match environment.path_in("GIT_CONFIG_GLOBAL") {
            Some(path) => [Some(path), None],
            None => [config.in_user_folder("config"), environment.expand_home("~/.gitconfig")],
        };
        for path in global_files.iter().flatten() {
            config.read(path, false)?;
        }

        for number in 0.. {
            let Some(key) = environment.variable(&format!("GIT_CONFIG_KEY_{number}")) else { break };
            let value = environment.variable(&format!("GIT_CONFIG_VALUE_{number}")).unwrap_or_default();
            config.settings.push(Setting {
                key: normalize_key(key),
                value: value.to_owned(),
                is_local: false,
            });
        }
        Some(config)
    }

    pub fn read(&mut self, path: &Path, is_local: bool) -> Option<()> {
        if self.files.len() == MAX_FILES {
            return None;
        }
        self.files.push(path.to_owned());
        for (key, value) in parse(&read_text(path)?)? {
            if key == "include.path" || (key.starts_with("includeif.") && key.ends_with(".path")) {
                self.read(&self.to_path(&value, path.parent()?), is_local)?;
            }
            self.settings.push(Setting { key, value, is_local });
        }
        Some(())
    }

    pub fn values(&self, key: &str) -> impl Iterator<Item = &str> {
        self.settings.iter().filter(move |setting| setting.key == key).map(|setting| setting.value.as_str())
    }

    pub fn to_path(&self, value: &str, base: &Path) -> PathBuf {
        self.environment.expand_home(value).unwrap_or_else(|| base.join(value))
    }

    /// The file that `key` names, or else the file `default_name` in the user's git folder.
    pub fn user_file(&self, key: &str, default_name: &str) -> Option<PathBuf> {
        let configured = self.values(key).last().map(|value| self.to_path(value, Path::new("/")));
        configured.or_else(|| self.in_user_folder(default_name))
    }

    fn in_user_folder(&self, name: &str) -> Option<PathBuf> {
        let folder =
            self.environment.path_in("XDG_CONFIG_HOME").or_else(|| self.environment.expand_home("~/.config"));
        Some(folder?.join("git").join(name))
    }
}

pub fn normalize_key(key: &str) -> String {
    let (section, rest) = key.split_once('.').unwrap_or((key, ""));
    let (subsection, name) = rest.split_at(rest.rfind('.').map_or(0, |dot| dot + 1));
    format!("{}.{subsection}{}", section.to_ascii_lowercase(), name.to_ascii_lowercase())
}

/// Returns the keys and values, or `None` if the text is malformed.
fn parse(text: &str) -> Option<Vec<(String, String)>> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut rest = text.as_str();
    let mut section = String::new();
    let mut settings = Vec::new();
    loop {
        rest = rest.trim_start();
        if rest.is_empty() {
            return Some(settings);
        }
        if rest.starts_with(['#', ';']) {
            rest = rest.split_once('\n').map_or("", |(_, next_line)| next_line);
        } else if let Some(header) = rest.strip_prefix('[') {
            let (title, after) = read_until(header, &[']'])?;
            section = match title.split_once([' ', '\t']) {
                Some((name, subsection)) => format!("{name}.{}", subsection.trim_start()),
                None => title.to_ascii_lowercase(),
            };
            rest = after.strip_prefix(']')?;
        } else {
            let (line, after) = read_until(rest, &['\n', '#', ';'])?;
            let (name, value) = line.split_once('=').unwrap_or((&line, "true"));
            settings.push((normalize_key(&format!("{section}.{}", name.trim())), value.trim().to_owned()));
            rest = after;
        }
    }
}

/// Splits `text` at the first unquoted terminator, and removes the quotes and escapes before it.
fn read_until<'t>(text: &'t str, terminators: &[char]) -> Option<(String, &'t str)> {
    let mut read = String::new();
    let mut is_quoted = false;
    let mut letters = text.char_indices();
    while let Some((offset, letter)) = letters.next() {
        match letter {
            '"' => is_quoted = !is_quoted,
            '\\' => {
                read.extend(letters.next().map(|(_, escaped)| escaped).filter(|escaped| *escaped != '\n'))
            }
            '\n' if is_quoted => return None,
            _ if !is_quoted && terminators.contains(&letter) => return Some((read, &text[offset..])),
            _ => read.push(letter),
        }
    }
    Some((read, ""))
}
