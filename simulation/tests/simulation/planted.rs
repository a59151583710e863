//! Any change to the product changes what a seed does, so each test takes seeds in turn until one
//! catches its bug, under the faults that bring the bug out.

use crate::simulate;

/// `by` are the checks that could rightly object.
fn caught(bug: &str, faults: &str, by: &[&str]) {
    let (clean, output) = simulate(&format!("sweep 1 60 --fail-fast --plant={bug} --faults={faults}"));
    assert!(!clean && by.iter().any(|check| output.contains(&format!("\n  {check}: "))), "{output}");

    let replay = output.lines().find_map(|line| line.strip_prefix("replay: ")?.split_once(" -- ")).unwrap().1;
    let (clean, replayed) = simulate(replay);
    assert!(!clean && replayed.contains(output.lines().next().unwrap()), "{replayed}");
    let (clean, unplanted) =
        simulate(&replay.replace(&format!(" --plant={bug}"), "").replace(" --verbose", ""));
    assert!(clean, "{unplanted}");
}

#[test]
fn replying_before_the_sync_is_caught() {
    caught("reply-before-sync", "slow-disk,outage", &["nothing lost", "linearizable", "answers"]);
}

#[test]
fn not_storing_the_nonce_is_caught() {
    caught("forget-nonce", "kill", &["linearizable"]);
}

#[test]
fn reading_from_a_deposed_leader_is_caught() {
    caught("read-from-deposed-leader", "partition", &["linearizable", "answers"]);
}

#[test]
fn counting_one_voter_twice_is_caught() {
    caught("count-voter-twice", "skew", &["linearizable", "authority"]);
}

#[test]
fn dropping_a_frame_without_lagged_is_caught() {
    caught("drop-frame", "skew", &["stream"]);
}

#[test]
fn serving_a_moving_tenant_in_both_shards_is_caught() {
    caught(
        "serve-in-both-shards",
        "move,slow-disk",
        &["at most once", "nothing lost", "linearizable", "answers"],
    );
}
