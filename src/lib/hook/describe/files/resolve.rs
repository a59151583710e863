//! Resolves a path as the kernel would. Unlike `canonicalize`, this also works for a file that does not
//! exist yet and for a dangling link, which a write would create.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

const MAX_LINKS: usize = 40;
const MAX_STEPS: usize = 1024;

pub struct Resolved {
    pub real: PathBuf,
    /// How the path was spelled at each link on the way.
    pub aliases: Vec<PathBuf>,
    /// False if the path has a loop of links, or is too long.
    pub is_complete: bool,
}

#[derive(Default)]
pub struct Resolver {
    /// The paths that are known not to be links.
    plain: HashSet<OsString>,
}

impl Resolver {
    /// Resolves the absolute `path`, and calls `visit` with each path that it passes through.
    pub fn resolve(&mut self, path: &Path, follows_last: bool, visit: &mut dyn FnMut(&Path)) -> Resolved {
        let mut real = PathBuf::from("/");
        let mut aliases = Vec::new();
        let mut pending = reversed_names(path);

        for _ in 0..MAX_STEPS {
            let Some(name) = pending.pop() else { return Resolved { real, aliases, is_complete: true } };
            if name == ".." {
                real.pop();
                continue;
            }
            real.push(name);
            visit(&real);

            let target = if follows_last || !pending.is_empty() { self.link_target(&real) } else { None };
            let Some(target) = target else { continue };
            if aliases.len() == MAX_LINKS {
                break;
            }
            aliases.push(normalize(&real.join(PathBuf::from_iter(pending.iter().rev()))));
            real.pop();
            if target.is_absolute() {
                real = PathBuf::from("/");
            }
            pending.extend(reversed_names(&target));
        }
        Resolved { real, aliases, is_complete: false }
    }

    fn link_target(&mut self, path: &Path) -> Option<PathBuf> {
        // The links in /proc lead elsewhere for each process, so the hook's view of them means nothing.
        if self.plain.contains(path.as_os_str()) || path.starts_with("/proc") {
            return None;
        }
        let target = fs::read_link(path).ok();
        if target.is_none() {
            self.plain.insert(path.into());
        }
        target
    }
}

fn reversed_names(path: &Path) -> Vec<OsString> {
    let names =
        path.components().rev().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
    names.map(|part| part.as_os_str().to_owned()).collect()
}

/// Removes `.` and `..` from an absolute path without regard to links, as `cd` and Node.js do.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            normal.pop();
        } else {
            normal.push(part);
        }
    }
    normal
}
