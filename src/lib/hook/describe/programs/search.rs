//! `grep` and `rg`, which read whole folders.

use std::path::Path;

use super::arguments::Arguments;
use super::listing::{Listing, Source, Tree};
use super::table::Entry;
use super::{Invocation, Stream};
use crate::hook::describe::files::ignore::{RIPGREP_IGNORE_FILES, Rule};
use crate::hook::describe::files::read_text;
use crate::hook::describe::files::walk::Filter;
use crate::hook::describe::lists;

/// What ripgrep reads when it is given no flags.
pub const RIPGREP_FILTER: Filter = Filter {
    skips_hidden: true,
    follows_links: false,
    ignore_files: RIPGREP_IGNORE_FILES,
    globs: Vec::new(),
    file_rules: Vec::new(),
    skipped_folders: Vec::new(),
    required_names: Vec::new(),
};

/// The flags of both grep and ripgrep that affect only which lines match.
const MATCH_FLAGS: &str = "-[eFiPvwx],--regexp,--fixed-strings,--ignore-case,--invert-match,--word-regexp";
/// The other flags with which each of them can print nothing but the names of files.
const GREP_LIST_FLAGS: &str = "-[EIlLnrRsZ],--files-with*,--recursive,--include,--exclude*,--extended-regexp";
const RIPGREP_LIST_FLAGS: &str =
    "-[0glnsStTuU],--files*,--glob,--type,--type-not,--hidden,--no-ignore*,--null,--smart-case,--sort";

/// The rules that select ripgrep's file `types`. If a type is not known, they select every file.
pub fn type_rules(types: &[&str]) -> Vec<Rule> {
    let mut rules = Vec::new();
    for name in types {
        let patterns =
            lists::words("file types").filter_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
        let count_before = rules.len();
        rules.extend(patterns.map(|pattern| Rule::new(pattern, true)));
        if rules.len() == count_before {
            return Vec::new();
        }
    }
    if !rules.is_empty() {
        rules.insert(0, Rule::new("*", false));
    }
    rules
}

/// The operands without the first, unless a flag gives the pattern.
fn searched_paths(arguments: &Arguments) -> &[String] {
    let has_pattern_flag = arguments.has("-e,--regexp,-f,--file,--files");
    arguments.operands.get(usize::from(!has_pattern_flag)..).unwrap_or_default()
}

impl Invocation<'_, '_> {
    pub(super) fn grep(&mut self, arguments: &Arguments) {
        let paths = searched_paths(arguments);
        let lists_files = arguments.has("-l,-L,--files-with*")
            && arguments.has_only(&format!("{MATCH_FLAGS},{GREP_LIST_FLAGS}"));
        if !arguments.has("-r,-R,--recursive,--dereference-recursive") {
            if paths.is_empty() {
                self.select_lines(arguments, &format!("{MATCH_FLAGS},-E,--extended-regexp"));
            } else if lists_files {
                self.print_names(paths, Filter::default(), arguments.has("-Z"));
            }
            return self.read_files(paths);
        }

        let mut filter =
            Filter { follows_links: arguments.has("-R,--dereference-recursive"), ..Filter::default() };
        for flag in arguments.named("--include,--exclude,--exclude-dir") {
            let pattern = flag.value.as_deref().unwrap_or_default();
            let includes = flag.name == "--include";
            if flag.name == "--exclude-dir" {
                if !pattern.trim_end_matches('/').contains('/') {
                    filter.skipped_folders.push(Rule::new(pattern, false));
                }
            } else if !pattern.contains('/') {
                // If the first of these flags includes, a file that matches none of them is skipped.
                if includes && filter.file_rules.is_empty() {
                    filter.file_rules.push(Rule::new("*", false));
                }
                filter.file_rules.push(Rule::new(pattern, includes));
            } else {
                // GNU and BSD disagree on patterns with a slash, so assume that any file may be read.
                filter.file_rules.push(Rule::new("*", true));
            }
        }
        self.search(paths, &filter);
        if lists_files {
            self.print_names(paths, filter, arguments.has("-Z"));
        }
    }

    pub(super) fn ripgrep(&mut self, entry: &Entry, words: &[String]) {
        let Some(arguments) = self.with_ripgrep_config(entry, words) else { return self.give_up(words) };
        let paths = searched_paths(&arguments);
        let only_lists = arguments.has("--files");
        let reads_input = !matches!(self.input, Stream::Inherited) && !arguments.has("-f,--file");
        if paths.is_empty() && reads_input && !only_lists {
            return self.select_lines(&arguments, &format!("{MATCH_FLAGS},-S,--smart-case"));
        }

        let unrestricted = arguments.named("-u,--unrestricted").count();
        let types = Vec::from_iter(arguments.values("-t,--type"));
        let filter = Filter {
            // A file of a selected type is read even if it is hidden.
            skips_hidden: unrestricted < 2 && !arguments.has("--hidden,-.") && types.is_empty(),
            follows_links: arguments.has("-L,--follow"),
            ignore_files: if unrestricted > 0 || arguments.has("--no-ignore*") {
                &[]
            } else {
                RIPGREP_IGNORE_FILES
            },
            globs: arguments.values("-g,--glob").flat_map(Rule::from_glob).collect(),
            file_rules: if arguments.has("--type-add") { Vec::new() } else { type_rules(&types) },
            ..RIPGREP_FILTER
        };
        if only_lists {
            self.list(paths);
        } else {
            self.search(paths, &filter);
        }
        if arguments.has("-l,--files*") && arguments.has_only(&format!("{MATCH_FLAGS},{RIPGREP_LIST_FLAGS}"))
        {
            self.print_names(paths, filter, arguments.has("-0,--null"));
        }
    }

    fn print_names(&mut self, paths: &[String], filter: Filter, is_null_separated: bool) {
        let roots = if paths.is_empty() { vec![".".to_owned()] } else { paths.to_vec() };
        let source = Source::Search(Tree { roots, filter });
        self.effects.output =
            Stream::Files(Box::new(Listing { cwd: self.cwd.clone(), source, is_null_separated }));
    }

    /// Parses `words` after the flags in the user's config file, which has one on each line.
    fn with_ripgrep_config(&self, entry: &Entry, words: &[String]) -> Option<Arguments> {
        let path = self.inspector.environment.variable("RIPGREP_CONFIG_PATH");
        let config = path.map_or(Some(String::new()), |path| read_text(&self.cwd.join(path)))?;
        let flags = config.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        Arguments::parse(entry, &Vec::from_iter(flags.map(str::to_owned).chain(words.iter().cloned())))
    }

    fn search(&mut self, paths: &[String], filter: &Filter) {
        if paths.is_empty() {
            self.inspector.search(&self.cwd, Path::new("."), filter);
        }
        for path in paths.iter().filter(|path| *path != "-") {
            self.inspector.search(&self.cwd, Path::new(path), filter);
        }
    }
}
