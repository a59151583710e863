//! What happened in a run, in order: calls, faults, and the nodes' own logs and panics.

use std::collections::BTreeMap;
use std::fmt::{Debug, Display, Write as _};
use std::io::Write as _;
use std::sync::Arc;

use countersign_core::Digest;
use countersign_core::cluster::NodeId;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::DefaultGuard;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt as _};

use super::{World, name_of};

/// The steps of a tenant's move, as the node that leads it logs them.
pub const MOVE_STEPS: [&str; 6] = ["listed", "frozen", "copied", "activated", "switched", "purged"];

/// Lines of a node's log that are counted, by some of their words.
const COUNTED: [(&str, &str); 4] = [
    ("receiving a snapshot", "snapshot sent"),
    ("changing members", "change of a shard's members"),
    ("the replica is closed", "replica reopened"),
    ("step=\"purged\"", "tenant moved"),
];

/// No fault damages what was synced, so a node that logs these words has lost track of its own files.
const ALARMS: [&str; 3] = ["integrity failure", "behind the node's back", "steps out"];

/// A power cut that waits for a step of a move.
pub struct Ambush {
    pub step: &'static str,
    /// Beside the machine that takes the step.
    pub also: Vec<NodeId>,
}

#[derive(Default)]
pub struct Record {
    /// Of every line so far.
    pub digest: Digest,
    pub counts: BTreeMap<String, u64>,
    /// Panics and log lines that are failures in themselves.
    pub alarms: Vec<String>,
    pub ambush: Option<Ambush>,
    verbose: bool,
}

impl Record {
    pub(super) fn new(verbose: bool) -> Self {
        Self { verbose, ..Self::default() }
    }

    pub(super) fn note(&mut self, elapsed: u64, line: impl Display) {
        let line = format!("{:3}.{:03} {line}", elapsed / 1000, elapsed % 1000);
        self.digest = Digest::of(&[&self.digest.0, line.as_bytes()].concat());
        // Its reader has gone. A panic would be taken for a node's.
        if self.verbose && writeln!(std::io::stdout(), "{line}").is_err() {
            std::process::exit(1);
        }
    }
}

struct Listener(Arc<World>);

impl World {
    /// The machine whose task is running, if it has power.
    fn running(&self) -> Option<NodeId> {
        let runtime = Some(tokio::runtime::Handle::try_current().ok()?.id());
        self.machines
            .iter()
            .find(|(_, it)| it.try_lock().is_some_and(|it| it.runtime == runtime))
            .map(|(id, _)| *id)
    }
}

impl<S: Subscriber> Layer<S> for Listener {
    fn enabled(&self, site: &Metadata<'_>, _: Context<'_, S>) -> bool {
        site.name() == "Actor"
            || (site.is_event() && site.target().starts_with("countersign") && *site.level() <= Level::INFO)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (world, mut text) = (&self.0, String::new());
        let Some(id) = world.running() else { return };
        event.record(&mut |field: &Field, value: &dyn Debug| {
            match field.name() {
                "message" => write!(text, " {value:?}"),
                name => write!(text, " {name}={value:?}"),
            }
            .unwrap_or_default();
        });
        world.note(format_args!("{}: {}{text}", name_of(id), event.metadata().level()));
        COUNTED.iter().filter(|(words, _)| text.contains(words)).for_each(|(_, what)| world.count(id, what));
        if ALARMS.iter().any(|words| text.contains(words)) {
            world.record.lock().alarms.push(format!("{} logged:{text}", name_of(id)));
        }
        let sprung = world.record.lock().ambush.take_if(|it| text.contains(&format!("step={:?}", it.step)));
        if let Some(Ambush { step, also }) = sprung {
            world.cut_power(id, &format!("power cut with a move just {step}"));
            also.into_iter().for_each(|other| world.cut_power(other, "power cut"));
        }
    }
}

/// Hears the nodes' logs for as long as the guard is kept, and their panics.
pub(super) fn listen(world: &Arc<World>) -> DefaultGuard {
    let (heard, usual) = (Arc::downgrade(world), std::panic::take_hook());
    std::panic::set_hook(Box::new(move |panic| {
        usual(panic);
        if let Some(world) = heard.upgrade()
            && let Some(id) = world.running()
        {
            world.record.lock().alarms.push(format!("{} {panic}", name_of(id)));
        }
    }));
    tracing::subscriber::set_default(tracing_subscriber::registry().with(Listener(world.clone())))
}
