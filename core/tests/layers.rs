//! Checks the direction of the imports in `src`. The compiler cannot, because the layers share one crate.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// From the bottom up. Layers on the same level must not import each other.
const LEVELS: &[&[&str]] = &[
    &["base"],
    &["model"],
    &["policy"],
    &["state"],
    &["api"],
    &["commands", "queries", "verify"],
    &["machine"],
];

fn level_of(layer: &str) -> Option<usize> {
    LEVELS.iter().position(|layers| layers.contains(&layer))
}

/// The text of each source file, by its path below `src`.
type Sources = BTreeMap<String, String>;

fn read_sources() -> Sources {
    let mut sources = Sources::new();
    read_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "", &mut sources);
    sources
}

fn read_folder(folder: &Path, prefix: &str, sources: &mut Sources) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = format!("{prefix}{}", path.file_name().unwrap().display());
        if path.is_dir() {
            read_folder(&path, &format!("{name}/"), sources);
        } else if name.ends_with(".rs") {
            sources.insert(name, fs::read_to_string(path).unwrap());
        }
    }
}

/// The segments of a path from the root of the crate.
type ItemPath = Vec<String>;

fn module_of(file: &str) -> ItemPath {
    let segments = file.trim_end_matches(".rs").split('/');
    segments.filter(|segment| !["lib", "mod"].contains(segment)).map(String::from).collect()
}

/// Finds every path into this crate, whether it is in a `use` or is written out in the code.
struct PathFinder<'a> {
    /// The modules that have a file. A parent can name its child without `self::`.
    modules: &'a BTreeSet<ItemPath>,
    found: Vec<ItemPath>,
}

impl PathFinder<'_> {
    fn scan(&mut self, stream: TokenStream, module: &[String]) {
        let tokens = Vec::from_iter(stream);
        let mut rest = tokens.as_slice();
        while let [first, tail @ ..] = rest {
            rest = match (first, tail) {
                (TokenTree::Ident(keyword), [TokenTree::Ident(name), TokenTree::Group(body), tail @ ..])
                    if keyword == "mod" =>
                {
                    self.scan(body.stream(), &[module, &[name.to_string()]].concat());
                    tail
                }
                (TokenTree::Ident(name), _) if after_separator(tail).is_some() => {
                    let mut paths = Vec::new();
                    let tail = read_paths(rest, module.to_vec(), &mut paths);
                    if self.leads_into_crate(&name.to_string(), module) {
                        self.found.extend(paths);
                    }
                    tail
                }
                (TokenTree::Group(group), _) => {
                    self.scan(group.stream(), module);
                    tail
                }
                _ => tail,
            };
        }
    }

    fn leads_into_crate(&self, first_segment: &str, module: &[String]) -> bool {
        ["crate", "super", "self"].contains(&first_segment)
            || self.modules.contains(&[module, &[first_segment.to_owned()]].concat())
    }
}

/// Reads the path or `use` tree at the start of `tokens`, relative to `path`. Returns the tokens after it.
fn read_paths<'t>(tokens: &'t [TokenTree], mut path: ItemPath, paths: &mut Vec<ItemPath>) -> &'t [TokenTree] {
    match tokens {
        [TokenTree::Ident(segment), tail @ ..] => {
            match segment.to_string().as_str() {
                "crate" => path.clear(),
                "super" => {
                    path.pop();
                }
                "self" => {}
                name => path.push(name.to_owned()),
            }
            if let Some(tail) = after_separator(tail) {
                return read_paths(tail, path, paths);
            }
            paths.push(path);
            tail
        }
        [TokenTree::Group(list), tail @ ..] if list.delimiter() == Delimiter::Brace => {
            let items = Vec::from_iter(list.stream());
            for item in items.split(|token| is_punct(token, ',')).filter(|item| !item.is_empty()) {
                read_paths(item, path.clone(), paths);
            }
            tail
        }
        // The path ends with a `*` or with generic arguments.
        _ => {
            paths.push(path);
            tokens
        }
    }
}

fn is_punct(token: &TokenTree, expected: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == expected)
}

/// The tokens after a leading `::`.
fn after_separator(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    let (separator, rest) = tokens.split_at_checked(2)?;
    separator.iter().all(|token| is_punct(token, ':')).then_some(rest)
}

/// For each file or folder directly inside `commands`, the others that it imports.
#[derive(Default)]
struct ImportGraph(BTreeMap<String, BTreeSet<String>>);

impl ImportGraph {
    fn find_cycle(&self) -> Option<Vec<&str>> {
        self.0.keys().find_map(|start| self.extend_to_cycle(vec![start], &mut BTreeSet::new()))
    }

    /// Searches depth first for a way from the end of `route` back to its start.
    fn extend_to_cycle<'a>(
        &'a self,
        route: Vec<&'a str>,
        visited: &mut BTreeSet<&'a str>,
    ) -> Option<Vec<&'a str>> {
        for next in self.0.get(*route.last()?)? {
            let longer = [route.as_slice(), &[next]].concat();
            if next == route[0] {
                return Some(longer);
            }
            if visited.insert(next)
                && let Some(cycle) = self.extend_to_cycle(longer, visited)
            {
                return Some(cycle);
            }
        }
        None
    }
}

/// What is wrong with an import of `path` by a file of `layer`, if anything.
fn check_import(layer: &str, path: &[String]) -> Option<String> {
    match path {
        // These would hide which layer, or which part of `commands`, the file goes on to use.
        [] => Some("imports the whole crate".into()),
        [only] if only == "commands" && layer == "commands" => Some("imports all of commands".into()),
        // A name at the root that is not a layer is a re-export or a macro of `base`.
        [first, ..] if first == layer || level_of(first).is_none() => None,
        [other, ..] => (level_of(other) >= level_of(layer)).then(|| format!("imports {other}")),
    }
}

fn find_violations(sources: &Sources) -> Vec<String> {
    let modules: BTreeSet<ItemPath> = sources.keys().map(|file| module_of(file)).collect();
    let part_of_commands = |path: &[String]| match path.get(..2) {
        Some(part) if modules.contains(part) => part[1].clone(),
        _ => "mod.rs".to_owned(),
    };

    let mut violations = Vec::new();
    let mut commands = ImportGraph::default();
    for (file, text) in sources {
        let module = module_of(file);
        // Every layer imports from the root, so the root may re-export only the lowest layer.
        let layer = module.first().map_or("base", String::as_str);
        if level_of(layer).is_none() {
            violations.push(format!("{file} is in no layer"));
            continue;
        }

        let mut finder = PathFinder { modules: &modules, found: Vec::new() };
        finder.scan(text.parse().expect(file), &module);
        for path in finder.found {
            if let Some(problem) = check_import(layer, &path) {
                violations.push(format!("{file} {problem}"));
            } else if layer == "commands" && path[0] == "commands" {
                let importer = part_of_commands(&module);
                let imported = part_of_commands(&path);
                if importer != imported {
                    commands.0.entry(importer).or_default().insert(imported);
                }
            }
        }
    }

    if let Some(cycle) = commands.find_cycle() {
        violations.push(format!("commands has a cycle: {}", cycle.join(" -> ")));
    }
    violations
}

#[test]
fn imports_point_only_downwards() {
    let violations = find_violations(&read_sources());
    assert!(violations.is_empty(), "src/lib.rs describes the layers:\n{}", violations.join("\n"));
}

/// The violations in a crate that has only these files, each given as its path and its text.
fn violations_in(files: &[(&str, &str)]) -> Vec<String> {
    find_violations(&files.iter().map(|&(path, text)| (path.into(), text.into())).collect())
}

#[test]
fn an_import_from_a_higher_layer_is_found_however_it_is_written() {
    for text in [
        "use crate::state::View;",
        "use crate::{Id, state::{self as store}};",
        "use super::super::state::*;",
        "fn size() -> usize { size_of::<crate::state::Key>() }",
        "mod tests { use super::super::super::state; }",
        "macro_rules! view { () => { $crate::state::View } }",
    ] {
        assert_eq!(violations_in(&[("model/grant.rs", text)]), ["model/grant.rs imports state"], "{text}");
    }
}

#[test]
fn comments_strings_and_other_crates_are_not_imports() {
    let text = r#"
        /// See [`crate::state::View`].
        const NAME: &str = "crate::state";
        use other::state::View;
        use crate::{Id, base::time};
        mod tests { use super::*; }"#;
    assert!(violations_in(&[("model/grant.rs", text)]).is_empty());
}

#[test]
fn an_import_between_layers_of_the_same_level_is_found() {
    let layers = ["commands", "queries", "verify"];
    for from in layers {
        for to in layers.into_iter().filter(|&to| to != from) {
            let file = format!("{from}/mod.rs");
            let text = format!("use crate::{to}::Item;");
            assert_eq!(violations_in(&[(&file, &text)]), [format!("{file} imports {to}")]);
        }
    }
}

#[test]
fn a_cycle_inside_commands_is_found() {
    let files = [
        ("commands/admin/mod.rs", ""),
        ("commands/admin/execute.rs", "use crate::commands::{grant};"),
        ("commands/grant.rs", "use super::vote::CastVote;"),
        ("commands/vote.rs", "use super::admin;"),
    ];
    assert_eq!(violations_in(&files), ["commands has a cycle: admin -> grant -> vote -> admin"]);
}

#[test]
fn an_import_cannot_hide_behind_a_glob_or_a_re_export() {
    let glob = [("model/grant.rs", "use crate::*;")];
    assert_eq!(violations_in(&glob), ["model/grant.rs imports the whole crate"]);

    let glob_of_commands = [("commands/vote.rs", "use super::*;")];
    assert_eq!(violations_in(&glob_of_commands), ["commands/vote.rs imports all of commands"]);

    let re_export = [("lib.rs", "pub use state::View;"), ("state/mod.rs", "")];
    assert_eq!(violations_in(&re_export), ["lib.rs imports state"]);
}

#[test]
fn a_file_outside_the_layers_is_found() {
    assert_eq!(violations_in(&[("helpers.rs", "")]), ["helpers.rs is in no layer"]);
}
