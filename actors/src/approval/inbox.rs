//! One subscriber's bounded queue of frames. Whoever fills it never waits.

use std::collections::VecDeque;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
struct Frames {
    /// With the number of each in the feed.
    waiting: VecDeque<(u64, Bytes)>,
    /// Every event up to this one has been offered.
    through: u64,
    lagged: bool,
    closed: bool,
    /// Whether the subscriber has nothing else to do than to take frames.
    ready: bool,
}

#[derive(Default)]
pub(crate) struct Inbox {
    frames: Mutex<Frames>,
    filled: Notify,
}

/// What a subscriber finds in its inbox.
pub(super) struct Taken {
    pub lagged: bool,
    pub frames: VecDeque<(u64, Bytes)>,
    pub through: u64,
    /// Nothing more will come, so it must read on from the store and subscribe again.
    pub closed: bool,
}

impl Inbox {
    /// Adds the frames that the subscriber may see among the events up to `through`.
    pub(super) fn offer(&self, new: impl Iterator<Item = (u64, Bytes)>, through: u64, capacity: usize) {
        let mut frames = self.frames.lock();
        let (before, closed) = (frames.waiting.len(), frames.closed);
        if closed {
            return;
        }
        frames.waiting.extend(new);
        frames.through = through;
        let (after, excess) = (frames.waiting.len(), frames.waiting.len().saturating_sub(capacity));
        if excess > 0 && before > 0 && frames.ready {
            // It is the node that has not got round to this subscriber, which must not pay for that.
            frames.closed = true;
        } else if excess > 0 && before > 0 {
            frames.waiting.drain(..excess);
            frames.lagged = true;
            countersign_core::planted!(DropFrame => frames.lagged = false);
        }
        if after > before {
            self.filled.notify_one();
        }
    }

    /// Closes it. Frames that wait are given up unless `keep`, and can then be read from the store.
    pub(super) fn close(&self, keep: bool) {
        let mut frames = self.frames.lock();
        if !keep && let Some(&(first, _)) = frames.waiting.front() {
            frames.through = first - 1;
            frames.waiting.clear();
        }
        frames.closed = true;
        self.filled.notify_one();
    }

    /// Waits until there is something to take. Nothing is lost if this is dropped.
    pub(super) async fn take(&self) -> Taken {
        let _waiting = Waiting(self);
        loop {
            {
                let mut frames = self.frames.lock();
                frames.ready = true;
                if frames.closed || !frames.waiting.is_empty() {
                    let (lagged, waiting) =
                        (std::mem::take(&mut frames.lagged), std::mem::take(&mut frames.waiting));
                    return Taken { lagged, frames: waiting, through: frames.through, closed: frames.closed };
                }
            }
            self.filled.notified().await;
        }
    }
}

struct Waiting<'a>(&'a Inbox);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.frames.lock().ready = false;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt as _;

    use super::*;

    fn offer(inbox: &Inbox, numbers: std::ops::RangeInclusive<u64>) {
        inbox.offer(numbers.clone().map(|number| (number, Bytes::new())), *numbers.end(), 3);
    }

    fn summary(taken: Taken) -> (bool, Vec<u64>, bool) {
        (taken.lagged, taken.frames.iter().map(|(number, _)| *number).collect(), taken.closed)
    }

    #[tokio::test]
    async fn only_a_subscriber_that_stops_taking_frames_lags() {
        let inbox = Inbox::default();
        (1..=3).for_each(|number| offer(&inbox, number..=number));
        assert_eq!(summary(inbox.take().await), (false, vec![1, 2, 3], false));
        (4..=7).for_each(|number| offer(&inbox, number..=number));
        assert_eq!(summary(inbox.take().await), (true, vec![5, 6, 7], false));

        let mut taking = Box::pin(inbox.take());
        assert!((&mut taking).now_or_never().is_none());
        [8..=12, 13..=13, 14..=14].into_iter().for_each(|burst| offer(&inbox, burst));
        assert_eq!(summary(taking.await), (false, (8..=13).collect(), true));
    }
}
