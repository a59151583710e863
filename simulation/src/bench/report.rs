//! Prints the results as a Markdown table, one row at a time.

use std::collections::BTreeMap;
use std::time::Duration;

/// A rate that other rates are compared with.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Baseline {
    Postgres,
    Etcd,
    /// The cycles per second of one node with one tenant.
    OneTenant,
}

impl Baseline {
    fn name(self) -> &'static str {
        match self {
            Self::Postgres => "PostgreSQL",
            Self::Etcd => "etcd",
            Self::OneTenant => "one tenant",
        }
    }
}

pub struct Report {
    baselines: BTreeMap<Baseline, f64>,
}

impl Report {
    /// Prints the table's header.
    pub fn start() -> Self {
        println!("| Measure | Result | Goal | Met |\n|---|---|---|---|");
        Self { baselines: BTreeMap::new() }
    }

    pub fn set_baseline(&mut self, baseline: Baseline, rate: f64) {
        self.baselines.insert(baseline, rate);
    }

    pub fn row(&self, label: &str, result: &str) {
        println!("| {label} | {result} | | |");
    }

    pub fn row_with_goal(&self, label: &str, result: &str, goal: &str, is_met: bool) {
        let verdict = if is_met { "yes" } else { "**no**" };
        println!("| {label} | {result} | {goal} | {verdict} |");
    }

    /// Prints a rate that should be at least `factor` times a baseline. If the baseline was not measured in
    /// this run, the row has no goal.
    pub fn at_least(&self, label: &str, rate: f64, factor: f64, baseline: Baseline) {
        let Some(baseline_rate) = self.baselines.get(&baseline) else {
            return self.row(label, &format!("{rate:.0}"));
        };
        let result = format!("{rate:.0}, {:.2}× {}", rate / baseline_rate, baseline.name());
        self.row_with_goal(label, &result, &format!("{factor}×"), rate >= factor * baseline_rate);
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
