//! Forms a shard's batches. Whatever arrives during one sync goes in the next; no timer adds latency.
//!
//! Tenants are taken in turn, each for the same number of bytes, so a backlog delays only its own.
//! Commands of each [`Size`] wait in a line of their own, so one that is held back holds up no other.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use countersign_core::machine::{Answer, Command};
use countersign_core::state::encoded_size;
use countersign_core::{Code, Refusal, TenantId};
use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use crate::supervisor::Reply;
use crate::{COMMIT_TIMEOUT, Journal, Permit};

/// A batch ends once it has this many bytes, which bounds how long one holds up the next.
const BATCH_BYTES: usize = 128 << 10;
/// A tenant's turn ends once it has had this many.
const TURN_BYTES: usize = 4 << 10;
/// How many bytes of bulky commands a tenant may still write while the store is behind with a flush.
const SPARE_BYTES: usize = 256 << 10;
/// One batch can be synced while the one before it is applied.
const IN_FLIGHT: usize = 2;
/// A batch has only as long as its oldest command, so one with less time left than this is refused
/// rather than fail other tenants' with it.
const TIME_TO_COMMIT: Duration = Duration::from_secs(1);
/// How often commands that wait for a flush are looked at, to refuse those that have waited too long.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Size {
    /// It fits in a turn.
    Small,
    /// Many of these wait while the store is behind, or they would soon stop the writer for all.
    Bulky,
    /// It fills a batch. So it also goes alone, and only once the last of its kind is done.
    Large,
}

impl Size {
    fn of(bytes: usize) -> Self {
        match bytes {
            ..=TURN_BYTES => Self::Small,
            _ if bytes <= BATCH_BYTES => Self::Bulky,
            _ => Self::Large,
        }
    }
}

struct Proposal {
    command: Arc<Command>,
    size: usize,
    deadline: Instant,
    reply: Reply<Answer>,
    _pass: Option<Arc<Permit>>,
}

#[derive(Default)]
struct Waiting {
    lines: BTreeMap<(TenantId, Size), VecDeque<Proposal>>,
    turns: VecDeque<(TenantId, Size)>,
    /// While the store is behind, the bytes of bulky commands that each tenant has written since.
    spent: Option<BTreeMap<TenantId, usize>>,
    closed: Option<Refusal>,
}

#[derive(Default)]
pub(crate) struct Queue {
    waiting: Mutex<Waiting>,
    arrived: Notify,
}

impl Queue {
    pub fn push(&self, command: Arc<Command>, reply: Reply<Answer>, _pass: Option<Arc<Permit>>) {
        let size = encoded_size(&command);
        let Waiting { lines, turns, closed, .. } = &mut *self.waiting.lock();
        if let Some(cause) = closed {
            return drop(reply.send(Err(cause.clone())));
        }
        let line = (command.tenant, Size::of(size));
        let queue = lines.entry(line).or_default();
        if queue.is_empty() {
            turns.push_back(line);
        }
        queue.push_back(Proposal { command, size, deadline: Instant::now() + COMMIT_TIMEOUT, reply, _pass });
        self.arrived.notify_one();
    }

    /// Refuses what waits, and whatever comes later.
    pub fn close(&self, cause: Refusal) {
        let before = std::mem::replace(
            &mut *self.waiting.lock(),
            Waiting { closed: Some(cause.clone()), ..Waiting::default() },
        );
        before
            .lines
            .into_values()
            .flatten()
            .for_each(|proposal| drop(proposal.reply.send(Err(cause.clone()))));
    }

    /// A batch of commands no larger than `largest`. Lines that are passed over keep their place.
    fn next_batch(&self, largest: Size) -> Vec<Proposal> {
        let Waiting { lines, turns, spent, .. } = &mut *self.waiting.lock();
        let (mut batch, mut passed, mut bytes, now) = (Vec::new(), Vec::new(), 0, Instant::now());
        while bytes < BATCH_BYTES
            && let Some(line @ (tenant, size)) = turns.pop_front()
        {
            let (queue, turn_ends) = (lines.entry(line).or_default(), bytes + TURN_BYTES);
            while let Some(late) = queue.pop_front_if(|proposal| proposal.deadline < now + TIME_TO_COMMIT) {
                let refusal =
                    Code::Unavailable.refuse("the shard cannot keep up, or has no leader: try again");
                late.reply.send(refusal).ok();
            }
            let unlimited = &mut 0;
            let spent = spent.as_mut().filter(|_| size > Size::Small);
            let spent = spent.map_or(unlimited, |spent| spent.entry(tenant).or_default());
            let goes = size <= largest && *spent < SPARE_BYTES && (size != Size::Large || batch.is_empty());
            while goes
                && bytes < turn_ends
                && let Some(proposal) = queue.pop_front()
            {
                bytes += proposal.size;
                *spent += proposal.size;
                batch.push(proposal);
            }
            match (queue.is_empty(), goes) {
                (true, _) => drop(lines.remove(&line)),
                (false, true) => turns.push_back(line),
                (false, false) => passed.push(line),
            }
        }
        passed.into_iter().rev().for_each(|line| turns.push_front(line));
        batch
    }

    fn hold_back(&self, now: bool) {
        let spent = &mut self.waiting.lock().spent;
        *spent = now.then(|| spent.take().unwrap_or_default());
    }

    /// `behind` says whether writes have outrun the store's flushes.
    pub async fn feed(&self, journal: &dyn Journal, mut behind: watch::Receiver<bool>) -> ! {
        let (mut flying, mut large) = (FuturesUnordered::new(), FuturesUnordered::new());
        loop {
            // Calls that are ready to run go first, so that they share a batch.
            tokio::task::yield_now().await;
            let holds_back = *behind.borrow_and_update();
            self.hold_back(holds_back);
            while flying.len() < IN_FLIGHT
                && let batch = self.next_batch(if large.is_empty() { Size::Large } else { Size::Bulky })
                && let Some(deadline) = batch.iter().map(|proposal| proposal.deadline).min()
            {
                let kind = if Size::of(batch[0].size) == Size::Large { &large } else { &flying };
                kind.push(commit(journal, batch, deadline));
            }
            tokio::select! {
                biased;
                Some(()) = flying.next() => {}
                Some(()) = large.next() => {}
                () = self.arrived.notified(), if flying.len() < IN_FLIGHT => {}
                _ = async { timeout(LOOK_AGAIN, behind.changed()).await }, if holds_back => {}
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
    use countersign_core::machine::{self, Op};
    use countersign_core::transfer::Transfer;
    use countersign_core::{Id, Result};
    use futures_util::future::BoxFuture;
    use tokio::sync::oneshot;

    use super::*;

    const NOISY: TenantId = TenantId([1; 8]);
    const QUIET: TenantId = TenantId([2; 8]);

    fn push(queue: &Queue, tenant: TenantId, size: usize) -> oneshot::Receiver<Answer> {
        let op = Op::Transfer(Transfer::Arrive(vec![(Default::default(), vec![0; size].into())]));
        let (reply, answer) = oneshot::channel();
        queue.push(Arc::new(Command { id: Id::default(), tenant, epoch: 0, op }), reply, None);
        answer
    }

    /// Whose the commands of the next batch are, and their sizes in KiB.
    fn next(queue: &Queue, largest: Size) -> Vec<(TenantId, usize)> {
        queue.next_batch(largest).iter().map(|it| (it.command.tenant, it.size >> 10)).collect()
    }

    #[test]
    fn a_backlog_of_large_commands_holds_up_no_small_one_and_takes_turns_with_other_large_ones() {
        let queue = Queue::default();
        let sizes = [(NOISY, 1024); 20].into_iter().chain([(QUIET, 200), (QUIET, 1), (NOISY, 2)]);
        sizes.for_each(|(tenant, size)| drop(push(&queue, tenant, size << 10)));
        assert_eq!(next(&queue, Size::Large), [(NOISY, 1024)]);
        assert_eq!(next(&queue, Size::Bulky), [(QUIET, 1), (NOISY, 2)]);
        assert_eq!(next(&queue, Size::Bulky), []);
        assert_eq!(next(&queue, Size::Large), [(QUIET, 200)]);
    }

    #[test]
    fn a_store_that_is_behind_holds_back_only_the_bulky_commands_of_those_who_write_many() {
        let queue = Queue::default();
        queue.hold_back(true);
        let [_, mut late, _, _] = [300, 100, 50, 1].map(|size| push(&queue, NOISY, size << 10));
        assert_eq!(next(&queue, Size::Large), [(NOISY, 300)]);
        push(&queue, QUIET, 5 << 10);
        assert_eq!(next(&queue, Size::Large), [(NOISY, 1), (QUIET, 5)]);
        assert!(late.try_recv().is_err());

        // One that is held back is refused before it would fail its batch.
        let nearly_over = Instant::now() + TIME_TO_COMMIT / 2;
        queue.waiting.lock().lines.values_mut().for_each(|line| line[0].deadline = nearly_over);
        assert_eq!(next(&queue, Size::Large), []);
        assert_eq!(late.try_recv().unwrap().unwrap_err().code, Code::Unavailable);
        queue.hold_back(false);
        assert_eq!(next(&queue, Size::Large), [(NOISY, 50)]);
    }

    struct Willing;

    impl Journal for Willing {
        fn commit(&self, commands: Vec<Arc<Command>>, _: Instant) -> BoxFuture<'_, Result<Vec<Answer>>> {
            Box::pin(async move { Ok(vec![Ok(machine::Reply::More); commands.len()]) })
        }

        fn barrier(&self) -> BoxFuture<'_, Result<()>> {
            Box::pin(async { Ok(()) })
        }

        fn leads(&self) -> bool {
            true
        }

        fn is_connected(&self) -> bool {
            true
        }
    }

    #[tokio::test]
    async fn what_was_held_back_goes_once_the_store_has_caught_up() {
        let (queue, behind) = (Queue::default(), watch::Sender::new(true));
        let [first, mut held] = [300, 100].map(|size| push(&queue, NOISY, size << 10));
        let script = async {
            first.await.unwrap().unwrap();
            assert!(timeout(LOOK_AGAIN / 10, &mut held).await.is_err());
            behind.send_replace(false);
            held.await.unwrap().unwrap();
        };
        tokio::select! {
            never = queue.feed(&Willing, behind.subscribe()) => never,
            () = script => {}
        }
    }
}
