//! Runs a fixed set of seeds through the `simulate` program.

use crate::simulate;

/// Asserts that a sweep is clean, and that each of `expected_events` happened in it.
fn assert_clean_sweep(arguments: &str, expected_events: &[&str]) {
    let sweep = simulate(&format!("sweep {arguments}"));
    assert!(sweep.success, "{}", sweep.output);
    for event in expected_events {
        assert!(sweep.output.lines().any(|line| line.ends_with(event)), "no {event} in:\n{}", sweep.output);
    }
}

#[test]
fn the_first_seeds_are_clean() {
    let events =
        ["release", "frame", "answer in doubt", "refusal signature_replay", "refusal already_consumed"];
    assert_clean_sweep("1 12", &events);
}

#[test]
fn seeds_that_move_tenants_and_change_members_are_clean() {
    let events = ["tenant moved", "node added"];
    assert_clean_sweep("13 18 --faults=move-crash,add-node,remove-node,lost-disk", &events);
}

#[test]
fn seeds_that_break_disks_and_actors_are_clean() {
    let events = ["unsynced writes lost or torn", "replica reopened", "actor panicked"];
    assert_clean_sweep("19 24 --faults=torn-write,failed-sync,full-disk,panic", &events);
}

#[test]
fn seeds_that_compact_replace_the_master_key_and_upgrade_are_clean() {
    let events = ["cluster compacted", "master key replaced", "node upgraded", "new command held back"];
    assert_clean_sweep("25 28 --faults=compact,rotate,upgrade,torn-write", &events);
}

#[test]
fn a_run_settles_when_a_lagging_subscriber_misses_the_end_marker() {
    assert_clean_sweep("1 3 --script=end-marker-dropped", &["lagged"]);
}

#[test]
fn the_transcript_depends_on_the_seed_and_on_nothing_else() {
    let transcript = |seed| {
        simulate(&format!("seed {seed} --verbose --faults=crash,loss,delay,partition,kill,move")).output
    };

    let first = transcript(1);
    assert!(first.contains("the leader changed") && first.lines().count() > 500, "{first}");

    let repeated = transcript(1);
    let first_difference = first.lines().zip(repeated.lines()).find(|(first, repeated)| first != repeated);
    assert_eq!(first_difference, None);

    assert!(first != transcript(3), "two seeds gave the same transcript");
}

#[test]
fn the_layout_is_extended_for_the_faults_that_are_requested() {
    // Without `--faults`, this seed has one node and no peer.
    assert_clean_sweep("7 7 --faults=peer-partition,loss", &["peer partition", "packet lost"]);
}

#[test]
fn a_sweep_of_no_seeds_fails() {
    assert!(!simulate("sweep 5 1").success);
}
