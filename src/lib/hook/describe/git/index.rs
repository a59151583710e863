//! Lists the tracked paths in git's index file, which is much quicker than starting git.

use std::path::Path;

use crate::hook::describe::files::read_bytes;

const MAX_INDEX_BYTES: u64 = 32 << 20;
/// An entry starts with ten 32-bit fields of metadata and a SHA-1 hash.
const FLAGS_OFFSET: usize = 60;
const HAS_EXTENDED_FLAGS: u8 = 0x40;

/// Calls `visit` with each path. Returns `None` if the index is malformed, or does not list every path
/// because it is split or sparse.
pub fn for_each_path(index: &Path, visit: &mut dyn FnMut(&str)) -> Option<()> {
    let bytes = read_bytes(index, MAX_INDEX_BYTES)?;
    if bytes.is_empty() {
        return Some(());
    }
    let (version, rest) = bytes.strip_prefix(b"DIRC")?.split_first_chunk()?;
    let (count, mut rest) = rest.split_first_chunk()?;
    let version = u32::from_be_bytes(*version);
    if !(2..=4).contains(&version) {
        return None;
    }

    let mut path = Vec::new();
    for _ in 0..u32::from_be_bytes(*count) {
        let flags_length = if rest.get(FLAGS_OFFSET)? & HAS_EXTENDED_FLAGS == 0 { 2 } else { 4 };
        let mut length = FLAGS_OFFSET + flags_length;
        if version == 4 {
            // The entry replaces the end of the previous path.
            let (removed, number_length) = read_number(rest.get(length..)?)?;
            path.truncate(path.len().checked_sub(removed)?);
            length += number_length;
        } else {
            path.clear();
        }

        let name = rest.get(length..)?.split(|byte| *byte == 0).next()?;
        path.extend_from_slice(name);
        length += name.len() + 1;
        rest = rest.get(if version == 4 { length } else { length.next_multiple_of(8) }..)?;
        if path.ends_with(b"/") {
            return None;
        }
        visit(&String::from_utf8_lossy(&path));
    }

    // Each extension has a name and a length. The file ends with a hash.
    while rest.len() > 20 {
        let (name, after_name) = rest.split_first_chunk::<4>()?;
        let (length, contents) = after_name.split_first_chunk()?;
        if name == b"link" {
            return None;
        }
        rest = contents.get(u32::from_be_bytes(*length) as usize..)?;
    }
    Some(())
}

/// Reads git's variable-length integer, and returns it with its length in bytes.
fn read_number(bytes: &[u8]) -> Option<(usize, usize)> {
    match *bytes {
        [first, ..] if first < 0x80 => Some((first.into(), 1)),
        [first, second, ..] if second < 0x80 => {
            Some(((usize::from(first & 0x7f) + 1) << 7 | usize::from(second), 2))
        }
        _ => None,
    }
}
