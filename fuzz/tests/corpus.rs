use std::fs;

#[test]
fn each_input_of_the_corpus_is_taken_or_refused_as_its_name_says() {
    for (name, target) in countersign_fuzz::TARGETS {
        for file in fs::read_dir(format!("{}/corpus/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap() {
            let file = file.unwrap();
            let refused = file.file_name().to_str().unwrap().starts_with("refused-");
            assert_eq!(target(&fs::read(file.path()).unwrap()), !refused, "{file:?}");
        }
    }
}
