//! One seeded run: a cluster of a random shape, the workload, some faults, and the checks.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum as _;
use countersign_core::Digest;

use crate::check::violations;
use crate::faults::{Fault, Storm};
use crate::history::{History, Outcome};
use crate::workload::{Client, Partner, Workload, pick};
use crate::world::{Layout, PARTNER, World, address_of};

/// For how many milliseconds requests and faults begin.
const SPAN: u64 = 5000;

/// In simulated time. The longest backoff of any part of a node is 10 seconds.
const PATIENCE: Duration = Duration::from_secs(45);

pub struct Verdict {
    pub layout: Layout,
    /// Of the whole history, logs and faults included.
    pub digest: Digest,
    /// How often each thing of note happened.
    pub counts: BTreeMap<String, u64>,
    pub violations: Vec<String>,
}

/// Makes every choice with `rand`, which the caller must have seeded. With no `kinds` of fault
/// given it takes a few, since a few that strike often find more than many that strike once.
pub fn run(kinds: &[Fault], verbose: bool) -> Verdict {
    let mut layout = Layout {
        nodes: pick(&[1, 3, 3, 3, 3, 3, 4, 5]),
        shards: pick(&[1, 2, 2, 2, 2, 3]),
        partner: rand::random_bool(0.3),
        stream_capacity: pick(&[1, 2, 4, 1024]),
        flush_bytes: pick(&[4 << 10, 16 << 10, 128 << 10]),
        tick: 4,
    };
    let asked: Vec<_> = Fault::value_variants().iter().copied().filter(|it| kinds.contains(it)).collect();
    asked.iter().for_each(|fault| fault.make_room(&mut layout));
    let drawn: Vec<_> = (0..rand::random_range(2..8)).map(|_| pick(Fault::value_variants())).collect();
    let kinds = if asked.is_empty() { &drawn } else { &asked };
    let faults: Vec<_> = (0..rand::random_range(5..12)).map(|_| pick(kinds)).collect();

    let world = World::new(layout.clone(), verbose);
    world.note(format_args!("{layout:?} {faults:?}"));
    let history = world.run(script(world.clone(), faults)).flatten();
    for id in world.machines() {
        let traffic = world.machine(id).traffic;
        world.note(format_args!("node{id}: {traffic:?}"));
    }
    let record = std::mem::take(&mut *world.record.lock());
    let (mut counts, mut found) = (record.counts, record.alarms);
    found.iter_mut().for_each(|alarm| alarm.insert_str(0, "no alarms: "));
    counts.insert("simulated seconds".into(), world.elapsed() / 1000);
    match history {
        Ok(history) => {
            counts.extend(tally(&history));
            found.extend(violations(&history));
        }
        Err(fault) => found.push(format!("{fault:#}")),
    }
    Verdict { layout, digest: record.digest, counts, violations: found }
}

async fn script(world: std::sync::Arc<World>, faults: Vec<Fault>) -> Result<History> {
    let (layout, client) = (&world.layout, &Client::new(world.clone(), world.layout.nodes));
    if rand::random_bool(0.15) {
        let early: Vec<_> = faults.iter().copied().filter(|fault| fault.needs_no_cluster()).take(3).collect();
        Storm { world: &world, client, tenants: &[], bereft: Cell::new(false) }
            .rage(&early, pick(&[30, 400]))
            .await?;
    }
    let partner = layout.partner.then(|| Partner {
        node: PARTNER,
        addresses: vec![address_of(PARTNER)],
        our_addresses: (1..=layout.nodes).map(address_of).collect(),
    });
    let workload = Workload { tenants: 2, stories: 10, span: SPAN, partner, patience: PATIENCE };
    let storm = async |tenants: &[_]| {
        Storm { world: &world, client, tenants, bereft: Cell::new(false) }.rage(&faults, SPAN).await
    };
    workload.run(client, storm).await
}

/// What the clients saw, to show that a clean run was not an idle one.
pub fn tally(history: &History) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::from([("call".to_owned(), history.calls)]);
    let mut count = |what: &str, times: usize| *counts.entry(what.into()).or_default() += times as u64;
    count("mirror at the peer", history.mirrored.len());
    for tenant in &history.tenants {
        count("frame", tenant.subscribers.iter().flatten().flatten().count());
        count("lagged", tenant.subscribers.iter().map(|runs| runs.len() - 1).sum());
        for story in &tenant.stories {
            count("release", story.receipts.len());
            for event in story.events.iter().filter(|event| event.called > 0) {
                match event.outcome {
                    Outcome::Unknown => count("answer in doubt", 1),
                    Outcome::Refused(code, _) => count(&format!("refusal {code}"), 1),
                    _ => {}
                }
            }
        }
    }
    counts
}
