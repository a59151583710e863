//! One subscriber's bounded queue of frames, which the fan-out fills without ever waiting.
//!
//! What happens when a push exceeds the capacity depends on who is slow:
//!
//! - If the inbox was empty, the subscriber is keeping up, and the whole burst is accepted.
//! - If the subscriber is waiting for frames, the node has not yet scheduled its task. The inbox
//!   closes with all its frames, and the subscriber reads the later ones from the store.
//! - Otherwise the client is not reading. The oldest frames are dropped, and it is told `lagged`.

use std::collections::VecDeque;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// One event, encoded as a server-sent event.
#[derive(Clone)]
pub(super) struct EncodedFrame {
    /// The event's number in the feed.
    pub number: u64,
    pub text: Bytes,
}

#[derive(Default)]
pub(crate) struct Inbox {
    state: Mutex<InboxState>,
    changed: Notify,
}

#[derive(Default)]
struct InboxState {
    contents: InboxContents,
    /// Whether the subscriber is inside [`Inbox::take`].
    is_subscriber_waiting: bool,
}

#[derive(Default)]
pub(super) struct InboxContents {
    pub frames: VecDeque<EncodedFrame>,
    /// The number of the last event that is accounted for. This can be past the last frame, because the
    /// subscriber may not see every event.
    pub last_event: u64,
    /// Whether frames before these were dropped.
    pub lagged: bool,
    /// Whether the inbox accepts no more frames, in which case the subscriber must join again.
    pub closed: bool,
}

impl Inbox {
    /// Adds `frames`, which are all that the subscriber may see of the events up to `last_event`.
    pub(super) fn push(&self, frames: impl Iterator<Item = EncodedFrame>, last_event: u64, capacity: usize) {
        let mut state = self.state.lock();
        let InboxState { contents, is_subscriber_waiting } = &mut *state;
        if contents.closed {
            return;
        }

        let old_len = contents.frames.len();
        contents.frames.extend(frames);
        contents.last_event = last_event;
        let new_len = contents.frames.len();

        if new_len > capacity && old_len > 0 {
            if *is_subscriber_waiting {
                contents.closed = true;
            } else {
                contents.frames.drain(..new_len - capacity);
                contents.lagged = true;
                countersign_core::planted!(DropFrame => contents.lagged = false);
            }
        }

        if new_len > old_len {
            self.changed.notify_one();
        }
    }

    /// Closes the inbox and discards its frames. The subscriber reads them from the store instead, if it
    /// is still allowed to.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        let contents = &mut state.contents;
        if let Some(first) = contents.frames.front() {
            contents.last_event = first.number - 1;
            contents.frames.clear();
        }
        contents.closed = true;
        self.changed.notify_one();
    }

    /// Waits until the inbox has frames or is closed, and empties it. This is cancel safe.
    pub(super) async fn take(&self) -> InboxContents {
        let _guard = WaitingGuard(self);
        loop {
            if let Some(contents) = self.take_or_start_waiting() {
                return contents;
            }
            self.changed.notified().await;
        }
    }

    fn take_or_start_waiting(&self) -> Option<InboxContents> {
        let mut state = self.state.lock();
        state.is_subscriber_waiting = true;

        let contents = &mut state.contents;
        if contents.frames.is_empty() && !contents.closed {
            return None;
        }
        Some(InboxContents {
            frames: std::mem::take(&mut contents.frames),
            last_event: contents.last_event,
            lagged: std::mem::take(&mut contents.lagged),
            closed: contents.closed,
        })
    }
}

/// Clears `is_subscriber_waiting` when [`Inbox::take`] returns or is cancelled.
struct WaitingGuard<'a>(&'a Inbox);

impl Drop for WaitingGuard<'_> {
    fn drop(&mut self) {
        self.0.state.lock().is_subscriber_waiting = false;
    }
}

#[cfg(test)]
mod tests {
    use std::ops::RangeInclusive;

    use futures_util::FutureExt as _;

    use super::*;

    const CAPACITY: usize = 3;

    fn push_burst(inbox: &Inbox, numbers: RangeInclusive<u64>) {
        let last_event = *numbers.end();
        let frames = numbers.map(|number| EncodedFrame { number, text: Bytes::new() });
        inbox.push(frames, last_event, CAPACITY);
    }

    fn push_one_by_one(inbox: &Inbox, numbers: RangeInclusive<u64>) {
        for number in numbers {
            push_burst(inbox, number..=number);
        }
    }

    fn numbers(contents: &InboxContents) -> Vec<u64> {
        contents.frames.iter().map(|frame| frame.number).collect()
    }

    #[tokio::test]
    async fn only_a_subscriber_that_stops_taking_frames_lags() {
        let inbox = Inbox::default();

        push_one_by_one(&inbox, 1..=3);
        let within_capacity = inbox.take().await;
        assert_eq!(numbers(&within_capacity), [1, 2, 3]);
        assert!(!within_capacity.lagged && !within_capacity.closed);

        push_one_by_one(&inbox, 4..=7);
        let overflowed = inbox.take().await;
        assert_eq!(numbers(&overflowed), [5, 6, 7]);
        assert!(overflowed.lagged && !overflowed.closed);

        // The subscriber is waiting, but its task does not run until the inbox has overflowed.
        let mut waiting = Box::pin(inbox.take());
        assert!((&mut waiting).now_or_never().is_none());
        push_burst(&inbox, 8..=12);
        push_one_by_one(&inbox, 13..=14);
        let unscheduled = waiting.await;
        assert_eq!(numbers(&unscheduled), [8, 9, 10, 11, 12, 13]);
        assert!(!unscheduled.lagged && unscheduled.closed);
    }
}
