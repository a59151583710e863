//! Shows that the checks which no planted bug reaches can fail too, by altering a clean history.

use countersign_simulation::check::violations;
use countersign_simulation::history::History;
use countersign_simulation::seed::SETTLE_TIMEOUT;
use countersign_simulation::workload::{Client, Workload};
use countersign_simulation::world::{Layout, World};

/// Records a short run without faults.
fn clean_history() -> History {
    let layout = Layout {
        nodes: 1,
        shards: 1,
        has_peer: false,
        stream_capacity: 16,
        flush_bytes: 1 << 20,
        tick_ms: 4,
    };
    let workload = Workload {
        has_groups: false,
        tenants: 2,
        requests_per_tenant: 3,
        window_ms: 300,
        peer: None,
        settle_timeout: SETTLE_TIMEOUT,
    };

    let world = World::new(layout, false);
    let client = Client::new(world.clone(), 1);
    world.run(async move { workload.run(&client, async |_| Ok(())).await }).flatten().unwrap()
}

fn assert_violates(check: &str, alter: impl FnOnce(&mut History)) {
    let mut history = clean_history();
    assert_eq!(violations(&history), Vec::<String>::new());

    alter(&mut history);
    let violations = violations(&history);
    assert!(violations.iter().any(|violation| violation.starts_with(check)), "{violations:?}");
}

#[test]
fn a_grant_counter_that_differs_from_the_log_is_a_violation() {
    assert_violates("caps: tenant t0", |history| history.tenants[0].grants[0].used_calls += 1);
}

#[test]
fn a_missing_grant_is_a_violation() {
    assert_violates("caps: tenant t1", |history| history.tenants[1].grants.clear());
}

#[test]
fn a_mirror_of_another_tenants_request_is_a_violation() {
    assert_violates("mirrors", |history| history.mirrored.push(history.tenants[1].requests[0].id));
}

#[test]
fn two_receipts_for_one_request_are_a_violation() {
    assert_violates("at most once", |history| {
        history.tenants[0].requests[0].receipts.extend(["one".into(), "two".into()]);
    });
}

#[test]
fn a_logged_request_that_no_agent_submitted_is_a_violation() {
    assert_violates("sealed off", |history| {
        history.tenants[1].requests.pop();
    });
}

#[test]
fn a_log_that_differs_from_a_checkpoint_is_a_violation() {
    assert_violates("replicas agree", |history| history.tenants[0].audit_log.swap(1, 2));
}

#[test]
fn a_subscriber_that_stops_before_an_end_marker_is_a_violation() {
    assert_violates("stream", |history| {
        history.tenants[0].subscribers[0].runs.last_mut().unwrap().pop();
    });
}
