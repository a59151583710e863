//! Any change to the product changes what a seed does, so each test takes seeds in turn until one
//! catches its bug, under the faults that bring the bug out.

use crate::simulate;

/// `by` are the checks that are meant to catch it. Others may object in earlier seeds.
fn caught(bug: &str, faults: &str, by: &[&str]) {
    let mut runs = (1..=60).map(|seed| simulate(&format!("seed {seed} --plant={bug} --faults={faults}")));
    let objects = |output: &str| by.iter().any(|check| output.contains(&format!("\n  {check}: ")));
    let (_, output) = runs.find(|(clean, output)| !clean && objects(output)).expect("no seed catches it");

    let replay = output.lines().find_map(|line| line.strip_prefix("replay: ")?.split_once(" -- ")).unwrap().1;
    let (clean, replayed) = simulate(replay);
    assert!(!clean && replayed.contains(output.lines().next().unwrap()), "{replayed}");
    let (clean, unplanted) =
        simulate(&replay.replace(&format!(" --plant={bug}"), "").replace(" --verbose", ""));
    assert!(clean, "{unplanted}");
}

#[test]
fn replying_before_the_sync_is_caught() {
    caught(
        "reply-before-sync",
        "slow-disk,outage",
        &["nothing lost", "replicas agree", "linearizable", "answers"],
    );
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
