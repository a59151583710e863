//! The table of results, printed as Markdown a row at a time.

use std::collections::BTreeMap;
use std::time::Duration;

/// A rate that others are compared with.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Base {
    Postgres,
    Etcd,
    Own,
}

pub struct Report(BTreeMap<Base, f64>);

impl Report {
    pub fn start() -> Self {
        println!("| Measure | Result | Goal | Met |\n|---|---|---|---|");
        Self(BTreeMap::new())
    }

    pub fn note(&self, measure: &str, result: String) {
        println!("| {measure} | {result} | | |");
    }

    pub fn row(&self, measure: &str, result: String, goal: String, met: bool) {
        println!("| {measure} | {result} | {goal} | {} |", if met { "yes" } else { "**no**" });
    }

    pub fn set(&mut self, base: Base, rate: f64) {
        self.0.insert(base, rate);
    }

    /// A rate that should be at least `factor` times `base`, if that was measured in this run.
    pub fn rate(&self, measure: &str, rate: f64, factor: f64, base: Base) {
        let name = ["PostgreSQL", "etcd", "one tenant"][base as usize];
        match self.0.get(&base) {
            Some(base) => self.row(
                measure,
                format!("{rate:.0}, {:.2}× {name}", rate / base),
                format!("{factor}×"),
                rate >= factor * base,
            ),
            None => self.note(measure, format!("{rate:.0}")),
        }
    }

    pub fn at_most(&self, measure: &str, value: f64, limit: f64, unit: &str) {
        self.row(measure, format!("{value:.1} {unit}"), format!("{limit} {unit}"), value <= limit);
    }
}

/// In milliseconds. With no samples it is infinite, so that no goal is met by measuring nothing.
pub fn percentile(samples: &mut [Duration], percent: usize) -> f64 {
    samples.sort_unstable();
    samples
        .get((samples.len() * percent).div_ceil(100).saturating_sub(1))
        .map_or(f64::INFINITY, |time| time.as_secs_f64() * 1e3)
}
