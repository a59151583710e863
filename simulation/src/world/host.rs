//! A machine's clock, randomness and threads. Blocking work takes simulated time.

use std::time::Duration;

use countersign_actors::{Executor, Host, WebhookSender};
use countersign_core::notify::Message;
use countersign_core::{Label, Timestamp};
use futures_util::future::BoxFuture;
use rand::Rng as _;

use super::Life;

impl Host for Life {
    /// This is also where an actor is made to panic, since most look at the clock in mid-task.
    fn now(&self) -> Timestamp {
        let (skew, panics) = self.machine().map_or((0, 0), |machine| (machine.skew, machine.panics));
        if panics > 0 && tracing::Span::current().metadata().is_some_and(|span| span.name() == "Actor") {
            self.world.machine(self.id).panics -= 1;
            self.world.count(self.id, "actor panicked");
            // This skips the panic hook, which takes any panic for a failure.
            std::panic::resume_unwind(Box::new("a simulated panic"));
        }
        Timestamp::from_millis(self.world.now().millis().saturating_add_signed(skew))
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        rand::rng().fill_bytes(bytes);
    }

    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        let slow = self.machine().is_some_and(|machine| machine.slow_disk);
        if slow {
            self.world.tally("slow job of a disk");
        }
        let takes = Duration::from_millis(rand::random_range(if slow { 20..300 } else { 1..2 }));
        tokio::spawn(async move {
            tokio::time::sleep(takes).await;
            job();
        });
    }

    fn new_executor(&self, _: &str) -> std::io::Result<Executor> {
        Ok(Executor::current())
    }

    fn abort(&self, cause: &str) {
        self.exit(cause);
    }
}

/// No workload sets a webhook.
impl WebhookSender for Life {
    fn post(&self, _: Message) -> BoxFuture<'_, Result<(), Label>> {
        Box::pin(std::future::ready(Err(Label::fixed("unreachable"))))
    }
}
