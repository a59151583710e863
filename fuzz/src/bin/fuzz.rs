//! Runs libFuzzer on the target that `FUZZ_TARGET` names. `fuzz/run` builds and starts this program.

#![no_main]

use std::sync::LazyLock;

use countersign_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a folder of fuzz/corpus")
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    (TARGET.run)(input);
});
