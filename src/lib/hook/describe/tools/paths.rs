//! How the hosts turn the text of a path into a file.
//!
//! Each host rewrites paths in its own way, which may change between versions and tools. So a path counts as
//! every file that it could mean. For an ordinary path, that is just one.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use super::Call;
use crate::hook::Host;
use crate::hook::describe::environment::Environment;
use crate::hook::describe::files::resolve::normalize;

/// Gemini decodes a path each time that it resolves it.
const MAX_DECODINGS: usize = 3;

impl Call<'_, '_> {
    /// The files that those of `fields` which are present could mean.
    pub(super) fn paths_in(&mut self, fields: &[&str]) -> Vec<PathBuf> {
        let texts = Vec::from_iter(fields.iter().filter_map(|field| self.text(field)));
        texts
            .into_iter()
            .flat_map(|text| meanings(self.host, self.inspector.environment, &self.cwd, text))
            .collect()
    }
}

pub fn meanings(host: Host, environment: &Environment, cwd: &Path, text: &str) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    if host == Host::Gemini {
        let text = text.replace('\0', "");
        paths.push(cwd.join(&text));
        // Gemini takes `@file` for `file`, unless a file has the name with the sign.
        if let Some(rest) = text.strip_prefix('@').filter(|_| !paths[0].exists()) {
            paths.push(cwd.join(rest.trim_start_matches(['/', '\\'])));
        }
        for path in paths.clone() {
            let decode = |path: &PathBuf| {
                let decoded = percent_decode_str(normalize(path).to_str()?).decode_utf8().ok()?.into_owned();
                Some(PathBuf::from(decoded))
            };
            paths.extend(std::iter::successors(decode(&path), decode).take(MAX_DECODINGS));
        }
    } else {
        // JavaScript also trims a byte order mark.
        let trimmed = text.trim_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
        paths.extend(
            [trimmed, text].map(|text| environment.expand_home(text).unwrap_or_else(|| cwd.join(text))),
        );
    }

    // A host may remove `..` itself, before the kernel follows any link.
    let mut meanings = Vec::new();
    for path in paths.into_iter().flat_map(|path| [normalize(&path), path]) {
        if !meanings.contains(&path) {
            meanings.push(path);
        }
    }
    meanings
}
