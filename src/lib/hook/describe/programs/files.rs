//! Commands whose operands are files.

use std::path::Path;

use super::arguments::Arguments;
use super::{Invocation, Stream};
use crate::hook::describe::changes::Change;
use crate::hook::describe::context::{Access, Kind};
use crate::hook::describe::files::sensitive;
use crate::hook::describe::files::walk::Filter;
use crate::hook::describe::inspector::CHANGED_REASON;
use crate::hook::describe::lists;
use crate::hook::describe::tools::patch;
use crate::hook::describe::value::is_number;

impl Invocation<'_, '_> {
    pub(super) fn list(&mut self, paths: &[String]) {
        for path in paths {
            self.access(path, Access::List);
        }
    }

    pub(super) fn read(&mut self, arguments: &Arguments) {
        self.read_files(&arguments.operands);
        // On BSD, what looks like a flag's value is a file if it comes after the first file.
        for value in arguments.flags.iter().filter_map(|flag| flag.value.as_deref()) {
            self.inspector.mention_secret(&self.cwd, value);
        }
        if arguments.operands.is_empty() {
            match self.effects.programs.last().map(String::as_str) {
                Some("head" | "tail") => self.select_lines(arguments, "-n,--lines,-[0-9]*"),
                Some("sort" | "uniq") => self.select_lines(arguments, "-f,-n,-r,-u,-V"),
                _ => {}
            }
        }
        let is_bare = arguments.flags.is_empty() && arguments.operands.is_empty();
        if is_bare && self.effects.programs == ["cat"] && matches!(self.input, Stream::Text(_)) {
            self.effects.output = self.input.clone();
        }
    }

    pub(super) fn write(&mut self, paths: &[String]) {
        for path in paths {
            self.access(path, Access::Write);
        }
    }

    pub(super) fn delete(&mut self, arguments: &Arguments) {
        for path in &arguments.operands {
            if arguments.has("-r,-R,--r*") {
                self.inspector.access_tree(&self.cwd.join(path), Access::Delete);
            } else {
                self.access(path, Access::Delete);
            }
        }
    }

    /// `diff` reads the files in a folder even without `-r`, and follows links.
    pub(super) fn compare(&mut self, paths: &[String]) {
        for path in paths.iter().filter(|path| *path != "-") {
            self.inspector.search(&self.cwd, Path::new(path), &Filter::following_links());
        }
    }

    /// Packs or sends all that is below the folders among `sources`. Flags that change the folder or leave
    /// files out are not followed, so that a command which may well avoid the secrets is not denied.
    pub(super) fn archive(&mut self, sources: &[String], words: &[String]) {
        self.mention(words);
        if words.iter().any(|word| lists::is_listed("archive selectors", word)) {
            return;
        }
        for source in sources {
            if !source.is_empty() && self.cwd.join(source).is_dir() {
                self.inspector.search(&self.cwd, Path::new(source), &Filter::default());
            }
        }
    }

    pub(super) fn chmod(&mut self, words: &[String]) {
        let is_plain_mode = |mode: &str| {
            let is_symbolic =
                !mode.starts_with('-') && mode.chars().all(|letter| "ugoa+-=rwx,".contains(letter));
            is_symbolic || (is_number(mode) && mode.trim_start_matches('0').len() <= 3)
        };
        match words {
            [mode, paths @ ..] if is_plain_mode(mode) && !paths.iter().any(|path| path.starts_with('-')) => {
                self.write(paths);
            }
            _ => self.give_up(words),
        }
    }

    pub(super) fn patch(&mut self, operands: &[String]) {
        match (operands, &self.input) {
            ([text], _) | ([], Stream::Text(text)) => patch::describe(self.inspector, &self.cwd, text),
            _ => self.inspector.unknown("The patch is known only when the line runs"),
        }
    }

    /// Copies or moves. `source_access` says which: a move also writes its sources.
    pub(super) fn copy(&mut self, operands: &[String], source_access: Access) {
        let [sources @ .., destination] = operands else { return };
        let folder = self.cwd.join(destination);
        let real_folder = self.inspector.real_path(&folder);
        let is_folder = folder.is_dir() || sources.len() > 1 || destination.ends_with('/');
        let may_change =
            self.inspector.changes.affects(&real_folder) || self.inspector.changes.writes_below(&real_folder);

        for source in sources {
            // The target is in the destination if that is a folder. `cp -r a/. b` copies a's contents.
            let name = Path::new(source).file_name().filter(|_| !source.ends_with("/."));
            let is_folder_source = self.cwd.join(source).is_dir();
            let may_copy_contents =
                name.is_none() || (source.ends_with('/') && source_access == Access::Read);
            let may_be_renamed = !is_folder
                || (may_change && !destination.ends_with('/'))
                || (is_folder_source && !folder.is_dir());

            self.inspector.search(&self.cwd, Path::new(source), &Filter::following_links());
            if may_copy_contents || may_be_renamed {
                self.place(source, &folder);
            }
            if let Some(name) = name.filter(|_| is_folder || may_change) {
                self.place(source, &folder.join(name));
            }
            if source_access == Access::Write {
                self.place(source, &self.cwd.join(source));
            }
        }
    }

    /// Records that `target` comes to hold what `source` holds, or stops holding it.
    pub(super) fn place(&mut self, source: &str, target: &Path) {
        let source = self.cwd.join(source);
        let real_source = self.inspector.real_path(&source);
        if self.inspector.changes.writes_below(&real_source) && !source.is_dir() {
            self.inspector.unknown(CHANGED_REASON);
        }
        if !source.is_dir() {
            let real_target = self.inspector.access(target, Access::Write);
            if source.is_symlink() {
                self.inspector.record_change(Change::Replaced, &real_target);
            }
            return;
        }

        // Merging two folders would write through the links in the target.
        if (target.exists() && target != source) || self.inspector.changes.writes_below(&real_source) {
            self.raise(Kind::Unknown);
        }
        let real_target = self.inspector.access_tree(target, Access::Write);
        let project = self.inspector.project.clone().unwrap_or_default();
        let secrets = self.inspector.secrets.clone();
        let moved = |file: &Path| real_target.join(file.strip_prefix(&real_source).unwrap_or(file));
        let found =
            self.inspector.walk(&real_source, Path::new(""), &Filter::default(), &mut |folder, name| {
                let file = moved(&Path::new(folder).join(name));
                sensitive::runs_code(file.strip_prefix(&project).unwrap_or(&file)) || secrets.is_secret(&file)
            });
        for file in &found.files {
            self.inspector.access(&moved(file), Access::Write);
        }
        self.inspector.record_change(Change::Replaced, &real_target);
    }
}
