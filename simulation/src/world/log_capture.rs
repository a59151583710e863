//! Copies the nodes' log lines and panics to the transcript, and injects faults that wait for a log line.

use std::fmt::{Debug, Write as _};
use std::sync::Arc;

use countersign_core::model::NodeId;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::DefaultGuard;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt as _};

use super::{DiskSpeed, World, host_name};

/// The steps of a tenant move, as the node that coordinates the move logs them.
pub const MOVE_STEPS: [&str; 7] =
    ["listed", "copying", "frozen", "copied", "activated", "switched", "purged"];

/// Log lines that are counted: a part of the line's text, and the name of the event.
const COUNTED_LINES: [(&str, &str); 4] = [
    ("receiving a snapshot", "snapshot sent"),
    ("changing members", "change of a shard's members"),
    ("the replica is closed", "replica reopened"),
    ("step=\"purged\"", "tenant moved"),
];

/// Parts of log lines that report damaged files. No fault damages fsynced data, so these show a bug.
const ALARM_LINES: [&str; 3] = ["integrity failure", "behind the node's back", "steps out"];

/// A fault that is injected once, at the instant when a node logs a step of a tenant move.
pub struct MoveTrigger {
    /// One of [`MOVE_STEPS`].
    pub step: &'static str,
    pub fault: MoveFault,
}

pub enum MoveFault {
    /// Cuts the power of the node that logged the step, and of `others`.
    PowerCut { others: Vec<NodeId> },
    /// Stalls the disks of these machines.
    StallDisks(Vec<NodeId>),
}

/// Starts capturing panics, and captures this thread's log lines until the guard is dropped.
pub(super) fn start(world: &Arc<World>) -> DefaultGuard {
    let weak_world = Arc::downgrade(world);
    let previous_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        previous_hook(panic);
        if let Some(world) = weak_world.upgrade()
            && let Some(id) = current_machine(&world)
        {
            world.transcript.lock().alarms.push(format!("{} {panic}", host_name(id)));
        }
    }));

    let layer = CaptureLayer { world: world.clone() };
    tracing::subscriber::set_default(tracing_subscriber::registry().with(layer))
}

/// The machine that the calling task belongs to, unless its process has ended.
fn current_machine(world: &World) -> Option<NodeId> {
    let runtime = tokio::runtime::Handle::try_current().ok()?.id();
    for (&id, machine) in &world.machines {
        // The caller may be panicking while it holds a machine's lock, so this must not wait for one.
        if machine.try_lock().is_some_and(|machine| machine.runtime == Some(runtime)) {
            return Some(id);
        }
    }
    None
}

struct CaptureLayer {
    world: Arc<World>,
}

impl CaptureLayer {
    fn fire_move_trigger(&self, id: NodeId, line: &str) {
        let world = &self.world;
        let is_due = |trigger: &mut MoveTrigger| line.contains(&format!("step={:?}", trigger.step));
        let Some(trigger) = world.move_trigger.lock().take_if(is_due) else { return };

        match trigger.fault {
            MoveFault::PowerCut { others } => {
                world.cut_power(id, &format!("power cut with a move just {}", trigger.step));
                for other in others {
                    world.cut_power(other, "power cut");
                }
            }
            MoveFault::StallDisks(ids) => world.set_disk_speed(&ids, DiskSpeed::Stalled),
        }
    }
}

impl<S: Subscriber> Layer<S> for CaptureLayer {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        // The injection of panics uses ractor's span to recognise an actor.
        let is_actor_span = metadata.name() == "Actor";
        let is_node_log_line = metadata.is_event()
            && metadata.target().starts_with("countersign")
            && *metadata.level() <= Level::INFO;
        is_actor_span || is_node_log_line
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let world = &self.world;
        let Some(id) = current_machine(world) else { return };
        let line = format_fields(event);
        world.log(format_args!("{}: {}{line}", host_name(id), event.metadata().level()));

        for (text, name) in COUNTED_LINES {
            if line.contains(text) {
                world.record_event(id, name);
            }
        }
        if ALARM_LINES.iter().any(|text| line.contains(text)) {
            world.transcript.lock().alarms.push(format!("{} logged:{line}", host_name(id)));
        }
        self.fire_move_trigger(id, &line);
    }
}

/// Formats an event's message and fields, each with a space before it.
fn format_fields(event: &Event<'_>) -> String {
    let mut line = String::new();
    event.record(&mut |field: &Field, value: &dyn Debug| {
        let _ = match field.name() {
            "message" => write!(line, " {value:?}"),
            name => write!(line, " {name}={value:?}"),
        };
    });
    line
}
