//! Finds the repository that git would use, and the hooks and other programs that it has configured.

use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};

use super::config::{Config, Setting};
use super::index;
use crate::hook::describe::changes::Changes;
use crate::hook::describe::environment::Environment;
use crate::hook::describe::files::{glob, read_text};
use crate::hook::describe::lists;

/// With any of these set, git does not find its files in the usual way.
const RELOCATING_VARIABLES: [&str; 4] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"];

pub struct Repository<'a> {
    pub environment: &'a Environment,
    /// The top of the work tree.
    pub root: PathBuf,
    pub config: Config<'a>,
    git_folder: PathBuf,
    /// The part of the git folder that all work trees share.
    common_folder: PathBuf,
}

pub enum Discovery<'a> {
    Found(Repository<'a>),
    NoRepository,
    /// Git might use a repository whose configuration was not checked.
    Unknown,
}

/// What a git command does, as far as that decides which configured programs it runs.
pub struct Activity {
    pub hooks: Vec<&'static str>,
    pub uses_work_tree: bool,
    pub compares_contents: bool,
}

/// Looks for the repository of `cwd`, whose links are resolved.
pub fn discover<'a>(cwd: &Path, environment: &'a Environment) -> Discovery<'a> {
    if RELOCATING_VARIABLES.iter().any(|name| environment.variable(name).is_some()) {
        return Discovery::Unknown;
    }
    for folder in cwd.ancestors() {
        if folder.join(".git").exists() {
            return Repository::open(folder, environment).map_or(Discovery::Unknown, Discovery::Found);
        }
        // Git takes any folder with the right files for a bare repository, and obeys its `config`.
        if folder.join("HEAD").symlink_metadata().is_ok_and(|head| !head.is_dir()) {
            return Discovery::Unknown;
        }
    }
    Discovery::NoRepository
}

impl<'a> Repository<'a> {
    fn open(root: &Path, environment: &'a Environment) -> Option<Self> {
        let mut git_folder = root.join(".git");
        if git_folder.is_file() {
            git_folder = root.join(read_text(&git_folder)?.strip_prefix("gitdir: ")?.trim_end());
        }
        let common_folder = git_folder.join(read_text(&git_folder.join("commondir"))?.trim_end());
        if !git_folder.join("HEAD").exists() || !common_folder.join("objects").is_dir() {
            return None;
        }

        let mut config = Config::of_user(environment)?;
        config.read(&common_folder.join("config"), true)?;
        config.read(&git_folder.join("config.worktree"), true)?;
        let is_root = |value| git_folder.join(value).canonicalize().is_ok_and(|folder| folder == root);
        if !config.values("core.worktree").all(is_root) {
            return None;
        }
        Some(Self { environment, root: root.to_owned(), config, git_folder, common_folder })
    }

    /// Calls `visit` with each tracked path. Returns `None` if they cannot all be listed.
    pub fn for_each_tracked(&self, visit: &mut dyn FnMut(&str)) -> Option<()> {
        if self.config.values("extensions.objectformat").any(|format| format != "sha1") {
            return None;
        }
        index::for_each_path(&self.git_folder.join("index"), visit)
    }

    /// Whether the activity could run a hook, a filter, or another configured program.
    pub fn runs_program(&self, activity: &Activity, changes: &Changes) -> bool {
        let has_external_diff = self.environment.variable("GIT_EXTERNAL_DIFF").is_some();
        (activity.compares_contents && has_external_diff)
            || self.has_hook(&activity.hooks, changes)
            || self.config.settings.iter().any(|setting| self.setting_runs_program(setting, activity))
    }

    fn has_hook(&self, hooks: &[&str], changes: &Changes) -> bool {
        let configured =
            self.config.values("core.hookspath").map(|value| self.config.to_path(value, &self.root));
        configured.chain([self.common_folder.join("hooks")]).any(|folder| {
            // A checkout cannot bring hooks into the git folder.
            let may_change = !folder.starts_with(&self.common_folder);
            hooks.iter().map(|hook| folder.join(hook)).any(|path| {
                let is_executable = path.metadata().is_ok_and(|file| file.permissions().mode() & 0o111 != 0);
                is_executable || (may_change && changes.affects(&path))
            })
        })
    }

    fn setting_runs_program(&self, setting: &Setting, activity: &Activity) -> bool {
        let Setting { key, value, is_local } = setting;
        let is_any = |patterns: &[&str]| patterns.iter().any(|pattern| glob::matches(pattern, key));
        if ["", "true", "false", "cat"].contains(&value.as_str()) {
            false
        } else if key == "core.fsmonitor" {
            activity.uses_work_tree
        } else if key == "diff.external" {
            activity.compares_contents
        } else if is_any(&["hook.*.event"]) {
            activity.hooks.contains(&value.as_str())
        } else if is_any(&["filter.*.clean", "filter.*.smudge", "filter.*.process", "merge.*.driver"]) {
            activity.uses_work_tree && (*is_local || self.may_use_driver(key))
        } else if is_any(&["diff.*.textconv", "diff.*.command"]) {
            activity.compares_contents && (*is_local || self.may_use_driver(key))
        } else {
            *is_local && lists::is_listed("git programs", key)
        }
    }

    /// Many users configure a driver such as Git LFS for all repositories, but few repositories select it.
    fn may_use_driver(&self, key: &str) -> bool {
        let driver = key.rsplit_once('.').map_or(key, |(driver, _)| driver);
        let attribute = driver.replacen('.', "=", 1);

        let mut files = vec![self.root.join(".gitattributes"), self.common_folder.join("info/attributes")];
        files.extend(self.config.user_file("core.attributesfile", "attributes"));
        let listed = self.for_each_tracked(&mut |path| {
            if path.ends_with("/.gitattributes") {
                files.push(self.root.join(path));
            }
        });
        listed.is_none()
            || files.iter().any(|file| read_text(file).is_none_or(|text| text.contains(&attribute)))
    }
}
