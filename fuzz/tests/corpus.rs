//! Runs every fuzz target on its corpus, without libFuzzer.

use std::fs;
use std::path::Path;

use countersign_fuzz::TARGETS;

#[test]
fn a_corpus_input_is_rejected_exactly_if_its_name_starts_with_refused() {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus");
    for target in TARGETS {
        for file in fs::read_dir(corpus.join(target.name)).unwrap() {
            let file = file.unwrap();
            let should_accept = !file.file_name().to_str().unwrap().starts_with("refused-");

            let accepted = (target.run)(&fs::read(file.path()).unwrap());
            assert_eq!(accepted, should_accept, "{file:?}");
        }
    }
}
