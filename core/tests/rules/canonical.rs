//! Checks canonical JSON against the test vectors of RFC 8785.
//!
//! The vectors are not in the repository. The test reads them from `../shared/vectors/jcs`, relative to the
//! repository's root, and passes without checking anything if that folder is missing.

use std::fs;
use std::path::Path;

use countersign_core::Json;

#[test]
fn the_public_vectors_come_out_byte_for_byte() {
    let vectors = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/vectors/jcs");
    let Ok(inputs) = fs::read_dir(vectors.join("input")) else {
        return eprintln!("skipped: there is no {}", vectors.display());
    };
    let names: Vec<_> = inputs.map(|entry| entry.unwrap().file_name()).collect();
    assert!(!names.is_empty());
    for name in names {
        let read = |folder| fs::read_to_string(vectors.join(folder).join(&name)).unwrap();
        let form = Json::parse(read("input").as_bytes()).unwrap();
        assert_eq!(form.as_str(), read("output"), "{name:?}");
        assert_eq!(Json::parse(form.as_str().as_bytes()).unwrap(), form, "{name:?}");
    }
}
