//! Prints the results as a Markdown table, one row at a time.

use std::time::Duration;

pub struct Report;

impl Report {
    /// Prints the table's header.
    pub fn start() -> Self {
        println!("| Measure | Result | Goal | Met |\n|---|---|---|---|");
        Self
    }

    pub fn row(&self, label: &str, result: &str) {
        println!("| {label} | {result} | | |");
    }

    pub fn row_with_goal(&self, label: &str, result: &str, goal: &str, is_met: bool) {
        let verdict = if is_met { "yes" } else { "**no**" };
        println!("| {label} | {result} | {goal} | {verdict} |");
    }

    pub fn at_most(&self, label: &str, value: f64, limit: f64, unit: &str) {
        self.row_with_goal(label, &format!("{value:.1} {unit}"), &format!("{limit} {unit}"), value <= limit);
    }
}

/// Returns infinity if there are no samples, so that a goal cannot be met by measuring nothing.
pub fn percentile_ms(samples: &mut [Duration], percent: usize) -> f64 {
    samples.sort_unstable();
    let index = (samples.len() * percent).div_ceil(100).saturating_sub(1);
    samples.get(index).map_or(f64::INFINITY, |sample| sample.as_secs_f64() * 1e3)
}
