//! Random choices. The `simulate` program seeds `rand`, so there they are the same on every run of a seed.

use std::ops::Range;
use std::time::Duration;

/// Returns a random element. Repeat an element in `choices` to make it more likely.
pub fn pick<T: Clone>(choices: &[T]) -> T {
    choices[rand::random_range(..choices.len())].clone()
}

/// Sleeps for a random number of milliseconds in the range.
pub async fn sleep_ms(range: Range<u64>) {
    tokio::time::sleep(Duration::from_millis(rand::random_range(range))).await;
}
