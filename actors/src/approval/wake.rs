//! Wakes a tenant's long polls and streams a few at a time.
//!
//! All tenants' tasks share the runtime's queue. If thousands were woken at once, every step of another
//! tenant's API call would wait behind them.

/// How many tasks are woken before the runtime gets to run them.
const GROUP_SIZE: usize = 16;

/// Calls `wake` for each of `waiters`, and yields between groups.
pub(super) async fn in_groups<T>(waiters: impl IntoIterator<Item = T>, mut wake: impl FnMut(T)) {
    for (index, waiter) in waiters.into_iter().enumerate() {
        if index > 0 && index % GROUP_SIZE == 0 {
            tokio::task::yield_now().await;
        }
        wake(waiter);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::pin::pin;

    use futures_util::FutureExt as _;

    use super::*;

    #[tokio::test]
    async fn each_poll_wakes_one_group() {
        let woken = Cell::new(0);
        let mut waking = pin!(in_groups(0..2 * GROUP_SIZE, |_| woken.update(|count| count + 1)));

        assert!((&mut waking).now_or_never().is_none());
        assert_eq!(woken.get(), GROUP_SIZE);
        assert!(waking.now_or_never().is_some());
        assert_eq!(woken.get(), 2 * GROUP_SIZE);
    }
}
