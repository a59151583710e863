//! The account in which the hook runs, and the choice of a session's project.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::findings::MAX_PATH_CHARS;

#[derive(Clone, Debug, Default)]
pub struct Environment {
    pub home: Option<PathBuf>,
    /// The folders and files in which countersign keeps its profiles, data, cache and keys.
    pub own_paths: Vec<PathBuf>,
    /// countersign's executable, which an agent may run but not replace.
    pub own_program: Option<PathBuf>,
    /// The variables that the hook inherited from the host. The agent's shell inherits them too.
    pub variables: BTreeMap<String, String>,
}

impl Environment {
    pub fn current() -> Self {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        let mut environment = Self {
            home: dirs::home_dir(),
            own_paths: Vec::new(),
            own_program: std::env::current_exe().ok(),
            variables,
        };

        let user_folders = [dirs::config_dir(), dirs::data_dir(), dirs::cache_dir()];
        let configured = ["COUNTERSIGN_SERVE_DATA_DIR", "COUNTERSIGN_SERVE_KEY_FILE"];
        let configured = configured.map(|name| environment.path_in(name));
        let own_folders = user_folders.into_iter().flatten().map(|folder| folder.join("countersign"));
        environment.own_paths = own_folders.chain(configured.into_iter().flatten()).collect();
        environment
    }

    /// An empty value counts as unset.
    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The value of the variable `name`, if it is an absolute path.
    pub(super) fn path_in(&self, name: &str) -> Option<PathBuf> {
        self.variable(name).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    /// Expands `path` if it is `~` or starts with `~/`.
    pub(super) fn expand_home(&self, path: &str) -> Option<PathBuf> {
        let rest = path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
        Some(self.home.as_ref()?.join(rest.trim_start_matches('/')))
    }

    /// Whether `folder`, whose links are resolved, is narrow enough to be a project. Its path must also be
    /// reported in full, because approvals are remembered by that path.
    pub(super) fn may_be_project(&self, folder: &Path) -> bool {
        let holds_home = self.home.as_ref().is_some_and(|home| {
            home.starts_with(folder) || home.canonicalize().is_ok_and(|home| home.starts_with(folder))
        });
        let is_reportable = folder.to_str().is_some_and(|text| text.len() <= MAX_PATH_CHARS);
        folder.parent().is_some() && !holds_home && is_reportable
    }
}

/// The project of a session that starts in `cwd`: the nearest git work tree, or else `cwd` itself.
/// A project is never the home folder, a parent of the home folder, or `/`.
pub fn find_project(cwd: &Path, environment: &Environment) -> Option<PathBuf> {
    let cwd = cwd.canonicalize().ok()?;
    let work_tree = cwd.ancestors().find(|folder| folder.join(".git").exists());
    let mut candidates = work_tree.into_iter().chain([cwd.as_path()]);
    candidates.find(|folder| environment.may_be_project(folder)).map(Path::to_owned)
}
