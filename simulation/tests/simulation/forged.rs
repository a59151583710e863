//! The checks that no planted bug reaches can fail too: each refuses a history that was altered.

use std::time::Duration;

use countersign_simulation::check::violations;
use countersign_simulation::history::History;
use countersign_simulation::workload::{Client, Workload};
use countersign_simulation::world::{Layout, World};

type Forgery = fn(&mut History);

#[test]
fn each_alteration_of_a_clean_history_breaks_its_check() {
    let layout =
        Layout { nodes: 1, shards: 1, partner: false, stream_capacity: 16, flush_bytes: 1 << 20, tick: 4 };
    let world = World::new(layout, false);
    let client = Client::new(world.clone(), 1);
    let workload =
        Workload { tenants: 2, stories: 3, span: 300, partner: None, patience: Duration::from_secs(45) };
    let mut history =
        world.run(async move { workload.run(&client, async |_| Ok(())).await }).flatten().unwrap();
    assert_eq!(violations(&history), [""; 0]);

    let forgeries: [(&str, Forgery); 6] = [
        ("caps: tenant t0", |it| it.tenants[0].grants.iter_mut().for_each(|grant| grant.used_calls += 1)),
        ("caps: tenant t1", |it| it.tenants[1].grants.clear()),
        ("mirrors", |it| it.mirrored.push(it.tenants[1].stories[0].id)),
        ("at most once", |it| it.tenants[0].stories[0].receipts.extend(["one".into(), "two".into()])),
        ("sealed off", |it| drop(it.tenants[1].stories.pop())),
        ("replicas agree", |it| it.tenants[0].log.swap(1, 2)),
    ];
    for (check, forge) in forgeries {
        let broken = |history: &History| violations(history).iter().any(|found| found.starts_with(check));
        assert!(!broken(&history), "{check}");
        forge(&mut history);
        assert!(broken(&history), "{check}");
    }
}
