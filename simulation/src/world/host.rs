//! A simulated process's clock, randomness and blocking threads.

use std::time::Duration;

use countersign_actors::{Executor, Host, HttpClient};
use countersign_actors::{OutboundRequest, OutboundResponse};
use countersign_core::{Label, Timestamp};
use futures_util::future::BoxFuture;
use rand::Rng as _;
use tokio::time::sleep;

use super::{DiskSpeed, Process};

impl Process {
    /// Panics if the machine has a panic pending and the caller is an actor.
    fn inject_pending_panic(&self) {
        let is_pending = self.machine().is_some_and(|machine| machine.pending_panics > 0);
        if is_pending && tracing::Span::current().metadata().is_some_and(|span| span.name() == "Actor") {
            self.world.machine(self.node_id).pending_panics -= 1;
            self.world.record_event(self.node_id, "actor panicked");
            // Unlike `panic!`, this skips the panic hook, which reports every panic as a violation.
            std::panic::resume_unwind(Box::new("a simulated panic"));
        }
    }

    fn disk_speed(&self) -> DiskSpeed {
        self.machine().map(|machine| machine.disk_speed).unwrap_or_default()
    }
}

impl Host for Process {
    fn now(&self) -> Timestamp {
        // Most actors read the clock in the middle of handling a message, which is the worst time to panic.
        self.inject_pending_panic();

        let offset_ms = self.machine().map_or(0, |machine| machine.clock_offset_ms);
        Timestamp::from_millis(self.world.now().millis().saturating_add_signed(offset_ms))
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        rand::rng().fill_bytes(bytes);
    }

    /// Blocking jobs are disk I/O, so each runs after a delay that depends on the disk's speed.
    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        let mut delay_ms = 1..2;
        if self.disk_speed() == DiskSpeed::Slow {
            self.world.count("slow job of a disk");
            delay_ms = 20..300;
        }
        let delay = Duration::from_millis(rand::random_range(delay_ms));

        let process = self.clone();
        tokio::spawn(async move {
            sleep(delay).await;
            while process.disk_speed() == DiskSpeed::Stalled {
                sleep(delay).await;
            }
            job();
        });
    }

    fn run_in_place(&self, job: Box<dyn FnOnce() + Send>) {
        self.spawn_blocking(job);
    }

    fn new_executor(&self, _: &str) -> std::io::Result<Executor> {
        Ok(Executor::current())
    }

    fn abort(&self, cause: &str) {
        self.exit(cause);
    }
}

/// No workload configures a webhook, so every delivery fails.
impl HttpClient for Process {
    fn send(&self, _: OutboundRequest) -> BoxFuture<'_, Result<OutboundResponse, Label>> {
        Box::pin(std::future::ready(Err(Label::from_static("unreachable"))))
    }
}
