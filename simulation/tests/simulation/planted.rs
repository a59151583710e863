//! Shows that the checks can fail: each test plants a bug, and runs the script that is built to expose it.

use crate::simulate;

/// A script must not depend on the seed, so each runs with several.
const SEEDS: [u64; 3] = [1, 2, 3];

/// Asserts that `script` is clean without `bug`, and violates every one of `checks` with it.
fn assert_caught(bug: &str, script: &str, checks: &[&str]) {
    for seed in SEEDS {
        let correct = simulate(&format!("seed {seed} --script={script}"));
        assert!(correct.success, "{}", correct.output);

        let planted = simulate(&format!("seed {seed} --script={script} --plant={bug}"));
        assert!(!planted.success, "{}", planted.output);
        for check in checks {
            let is_violated = planted.output.contains(&format!("\n  {check}: "));
            assert!(is_violated, "`{check}` passed:\n{}", planted.output);
        }
    }
}

#[test]
fn replying_before_the_sync_is_caught() {
    assert_caught("reply-before-sync", "outage-before-sync", &["nothing lost", "linearizable"]);
}

#[test]
fn not_storing_the_nonce_is_caught() {
    assert_caught("forget-nonce", "replay-after-restart", &["linearizable"]);
}

#[test]
fn reading_from_a_deposed_leader_is_caught() {
    assert_caught("read-from-deposed-leader", "read-from-old-leader", &["linearizable"]);
}

#[test]
fn counting_one_voter_twice_is_caught() {
    assert_caught("count-voter-twice", "vote-with-two-keys", &["linearizable", "authority"]);
}

#[test]
fn dropping_a_frame_without_lagged_is_caught() {
    assert_caught("drop-frame", "stalled-subscriber", &["stream"]);
}

#[test]
fn serving_a_moving_tenant_in_both_shards_is_caught() {
    assert_caught("serve-in-both-shards", "consume-during-move", &["at most once", "linearizable"]);
}

#[test]
fn releasing_a_call_after_its_agent_was_suspended_is_caught() {
    assert_caught("ignore-suspension", "consume-after-suspension", &["linearizable", "authority"]);
}

#[test]
fn a_failed_seed_prints_a_command_that_replays_it() {
    let failed = simulate("seed 1 --script=stalled-subscriber --plant=drop-frame");
    let command = failed.output.lines().find_map(|line| line.strip_prefix("replay: ")).unwrap();
    let (_cargo, arguments) = command.split_once(" -- ").unwrap();

    // The first line includes the hash of the whole transcript.
    let verdict = failed.output.lines().next().unwrap();
    let replayed = simulate(arguments);
    assert!(!replayed.success && replayed.output.contains(verdict), "{}", replayed.output);
}
