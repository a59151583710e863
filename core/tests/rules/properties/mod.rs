//! Property tests that run random scripts. A failure prints the script, in the syntax of the golden scripts.

mod admin_quorum;
mod model;
mod release;
mod steps;

use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

/// A runner with a fixed seed, so that every run tries the same cases. `PROPTEST_CASES` overrides `cases`.
pub fn seeded_runner(cases: u32) -> TestRunner {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
}
