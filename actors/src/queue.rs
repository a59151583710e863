//! Forms a shard's batches. Whatever arrives during one sync goes in the next; no timer adds latency.
//!
//! Tenants are taken in turn, each for the same number of bytes, so a backlog delays only its own.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use countersign_core::machine::{Answer, Command};
use countersign_core::{Code, Refusal, TenantId};
use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::supervisor::Reply;
use crate::{Journal, PATIENCE, Pass};

/// A batch ends once it has this many bytes, which bounds how long one holds up the next.
const BATCH_BYTES: usize = 128 << 10;
/// A tenant's turn ends once it has had this many.
const TURN_BYTES: usize = 4 << 10;
/// One batch can be synced while the one before it is applied.
const IN_FLIGHT: usize = 2;

struct Proposal {
    command: Arc<Command>,
    size: usize,
    deadline: Instant,
    reply: Reply<Answer>,
    _pass: Option<Arc<Pass>>,
}

#[derive(Default)]
struct Waiting {
    by_tenant: BTreeMap<TenantId, VecDeque<Proposal>>,
    turns: VecDeque<TenantId>,
    closed: Option<Refusal>,
}

#[derive(Default)]
pub(crate) struct Queue {
    waiting: Mutex<Waiting>,
    arrived: Notify,
}

impl Queue {
    pub fn push(&self, command: Arc<Command>, reply: Reply<Answer>, _pass: Option<Arc<Pass>>) {
        let size = postcard::serialize_with_flavor(&command, postcard::ser_flavors::Size::default())
            .unwrap_or(BATCH_BYTES);
        let Waiting { by_tenant, turns, closed } = &mut *self.waiting.lock();
        if let Some(cause) = closed {
            return drop(reply.send(Err(cause.clone())));
        }
        let queue = by_tenant.entry(command.tenant).or_default();
        if queue.is_empty() {
            turns.push_back(command.tenant);
        }
        queue.push_back(Proposal { command, size, deadline: Instant::now() + PATIENCE, reply, _pass });
        self.arrived.notify_one();
    }

    /// Refuses what waits, and whatever comes later.
    pub fn close(&self, cause: Refusal) {
        let before = std::mem::replace(
            &mut *self.waiting.lock(),
            Waiting { closed: Some(cause.clone()), ..Waiting::default() },
        );
        before
            .by_tenant
            .into_values()
            .flatten()
            .for_each(|proposal| drop(proposal.reply.send(Err(cause.clone()))));
    }

    fn next_batch(&self) -> Vec<Proposal> {
        let Waiting { by_tenant, turns, .. } = &mut *self.waiting.lock();
        let (mut batch, mut bytes, now) = (Vec::new(), 0, Instant::now());
        while bytes < BATCH_BYTES
            && let Some(tenant) = turns.pop_front()
        {
            let (queue, turn_ends) = (by_tenant.entry(tenant).or_default(), bytes + TURN_BYTES);
            while bytes < turn_ends
                && let Some(proposal) = queue.pop_front()
            {
                if proposal.deadline <= now {
                    proposal
                        .reply
                        .send(
                            Code::Unavailable.refuse("the shard cannot keep up, or has no leader: try again"),
                        )
                        .ok();
                } else {
                    bytes += proposal.size;
                    batch.push(proposal);
                }
            }
            if queue.is_empty() {
                by_tenant.remove(&tenant);
            } else {
                turns.push_back(tenant);
            }
        }
        batch
    }

    pub async fn feed(&self, journal: &dyn Journal) -> ! {
        let mut flying = FuturesUnordered::new();
        loop {
            while flying.len() < IN_FLIGHT
                && let batch = self.next_batch()
                && let Some(deadline) = batch.iter().map(|proposal| proposal.deadline).min()
            {
                flying.push(commit(journal, batch, deadline));
            }
            tokio::select! {
                biased;
                Some(()) = flying.next() => {}
                () = self.arrived.notified(), if flying.len() < IN_FLIGHT => {}
            }
        }
    }
}

async fn commit(journal: &dyn Journal, batch: Vec<Proposal>, deadline: Instant) {
    let commands = batch.iter().map(|proposal| proposal.command.clone()).collect();
    let answers =
        journal.commit(commands, deadline).await.unwrap_or_else(|fault| vec![Err(fault); batch.len()]);
    batch.into_iter().zip(answers).for_each(|(proposal, answer)| drop(proposal.reply.send(answer)));
}

#[cfg(test)]
mod tests {
    use countersign_core::Id;
    use countersign_core::machine::Op;
    use countersign_core::transfer::Transfer;

    use super::*;

    #[test]
    fn a_backlog_of_large_commands_does_not_hold_up_another_tenant() {
        let (queue, noisy, quiet) = (Queue::default(), TenantId([1; 8]), TenantId([2; 8]));
        for (tenant, size) in [(noisy, 1 << 20); 20].into_iter().chain([(quiet, 10)]) {
            let op = Op::Transfer(Transfer::Arrive(vec![(Default::default(), vec![0; size].into())]));
            queue.push(
                Arc::new(Command { id: Id::default(), tenant, epoch: 0, op }),
                tokio::sync::oneshot::channel().0,
                None,
            );
        }
        let next = || queue.next_batch().iter().map(|proposal| proposal.command.tenant).collect::<Vec<_>>();
        assert_eq!([next(), next()], [vec![noisy], vec![quiet, noisy]]);
    }
}
