use crate::simulate;

fn sweep(arguments: &str, expected: &[&str]) {
    let (clean, output) = simulate(&format!("sweep {arguments}"));
    assert!(clean, "{output}");
    for what in expected {
        assert!(output.lines().any(|line| line.ends_with(what)), "no {what} in:\n{output}");
    }
}

#[test]
fn the_first_seeds_are_clean() {
    sweep(
        "1 12",
        &["release", "frame", "answer in doubt", "refusal signature_replay", "refusal already_consumed"],
    );
}

#[test]
fn seeds_that_move_tenants_and_change_members_are_clean() {
    sweep("13 18 --faults=move-crash,add-node,remove-node,lost-disk", &["tenant moved", "node added"]);
}

#[test]
fn seeds_that_break_disks_and_actors_are_clean() {
    let expected = ["unsynced writes lost or torn", "replica reopened", "actor panicked"];
    sweep("19 24 --faults=torn-write,failed-sync,full-disk,panic", &expected);
}

#[test]
fn a_seed_gives_the_same_history_twice_and_another_seed_another() {
    let history =
        |seed| simulate(&format!("seed {seed} --verbose --faults=crash,loss,delay,partition,kill,move")).1;
    let (first, again) = (history(1), history(1));
    assert!(first.contains("the leader changed") && first.lines().count() > 500, "{first}");
    assert_eq!(first.lines().zip(again.lines()).find(|(first, again)| first != again), None);
    assert_ne!(first.lines().last(), history(3).lines().last());
}

#[test]
fn a_fault_that_is_asked_for_has_something_to_strike() {
    // Left to itself, this seed has one node and no peer.
    sweep("7 7 --faults=peer-partition,loss", &["peer partition", "packet lost"]);
}

#[test]
fn a_sweep_of_no_seeds_fails() {
    assert!(!simulate("sweep 5 1").0);
}
