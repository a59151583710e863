//! Collects the rates of several rounds, and compares their medians.
//!
//! A shared machine's speed wanders from minute to minute. So every round measures each rate and its baseline
//! once, and a ratio is the median of the rounds' own ratios.

use std::collections::BTreeMap;

use super::report::Report;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rate {
    /// The cycles per second of these three, on this many connections.
    Postgres(usize),
    Floor(usize),
    Node(usize),
    /// The microseconds of CPU that these two take for a cycle, on this many connections.
    FloorCpu(usize),
    NodeCpu(usize),
    ManyTenants,
    IdleSubscribers,
    Allowed,
    OneRule,
    ManyRules,
    Ed25519,
    UnresponsiveWebhook,
    Etcd,
    Cluster,
    Ctrlrun,
    Python,
}

/// The numbers of connections on which cycles are measured, each with its goal against PostgreSQL.
pub const CONNECTION_GOALS: [(usize, f64); 3] = [(64, 2.0), (8, 1.2), (1, 0.8)];

const CPU_GOAL_MICROSECONDS: f64 = 180.0;

/// Each rate's samples, in the order of the rounds.
#[derive(Default)]
pub struct Rates(BTreeMap<Rate, Vec<f64>>);

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2])
}

impl Rates {
    pub fn record(&mut self, rate: Rate, sample: f64) {
        self.0.entry(rate).or_default().push(sample);
    }

    /// Prints a row for each rate that was measured.
    pub fn report(&self, report: &Report) {
        let table = Table { rates: self, report };
        for (count, goal) in CONNECTION_GOALS {
            let postgres = (Rate::Postgres(count), "PostgreSQL");
            table.row(&format!("Cycles/s at {count}, PostgreSQL"), Rate::Postgres(count), None, None);
            table.row(&format!("Cycles/s at {count}, the floor"), Rate::Floor(count), Some(postgres), None);
            table.row(
                &format!("Cycles/s at {count}, one node"),
                Rate::Node(count),
                Some(postgres),
                Some(goal),
            );
        }
        for (count, _) in CONNECTION_GOALS {
            table.cpu_row(count);
        }

        let postgres = Some((Rate::Postgres(64), "PostgreSQL's cycles"));
        let one_tenant = Some((Rate::Node(64), "one tenant"));
        table.row("Policy-allowed calls/s with a receipt", Rate::Allowed, postgres, Some(4.0));
        table.row("Cycles/s with Ed25519 votes", Rate::Ed25519, postgres, Some(1.3));
        table.row("Cycles/s over 500 tenants", Rate::ManyTenants, one_tenant, Some(0.7));
        table.row(
            "Cycles/s with 1,000 idle subscribers of other tenants",
            Rate::IdleSubscribers,
            one_tenant,
            Some(0.9),
        );
        table.row(
            "Cycles/s with a webhook that never answers",
            Rate::UnresponsiveWebhook,
            one_tenant,
            Some(0.8),
        );
        table.row(
            "Allowed calls/s under 1,000 rules",
            Rate::ManyRules,
            Some((Rate::OneRule, "one rule")),
            Some(0.5),
        );
        table.row("Writes/s, three nodes of etcd", Rate::Etcd, None, None);
        table.row("Writes/s, three nodes", Rate::Cluster, Some((Rate::Etcd, "etcd")), Some(2.5));
        table.row("Approved calls/s of a Python function, gated by `ctrlrun`", Rate::Ctrlrun, None, None);
        table.row(
            "Approved calls/s of a Python function",
            Rate::Python,
            Some((Rate::Ctrlrun, "`ctrlrun`")),
            Some(1.5),
        );
    }

    fn median(&self, rate: Rate) -> Option<f64> {
        self.0.get(&rate).cloned().map(median)
    }

    fn median_ratio(&self, rate: Rate, baseline: Rate) -> Option<f64> {
        let pairs = self.0.get(&rate)?.iter().zip(self.0.get(&baseline)?);
        Some(median(pairs.map(|(sample, baseline)| sample / baseline).collect()))
    }
}

struct Table<'a> {
    rates: &'a Rates,
    report: &'a Report,
}

impl Table<'_> {
    /// If the baseline was not measured in this run, the row has no goal.
    fn row(&self, label: &str, rate: Rate, baseline: Option<(Rate, &str)>, goal: Option<f64>) {
        let Some(value) = self.rates.median(rate) else { return };
        let compared =
            baseline.and_then(|(baseline, name)| Some((self.rates.median_ratio(rate, baseline)?, name)));
        let Some((ratio, name)) = compared else { return self.report.row(label, &format!("{value:.0}")) };

        let result = format!("{value:.0}, {ratio:.2}× {name}");
        match goal {
            Some(goal) => self.report.row_with_goal(label, &result, &format!("{goal}×"), ratio >= goal),
            None => self.report.row(label, &result),
        }
    }

    fn cpu_row(&self, connections: usize) {
        let Some(node) = self.rates.median(Rate::NodeCpu(connections)) else { return };
        let label = format!("CPU for a cycle at {connections}");
        let mut result = format!("{node:.0} µs");
        if let Some(floor) = self.rates.median(Rate::FloorCpu(connections)) {
            result += &format!("; the floor {floor:.0} µs");
        }

        if connections == super::CONNECTIONS {
            let goal = format!("{CPU_GOAL_MICROSECONDS} µs");
            self.report.row_with_goal(&label, &result, &goal, node <= CPU_GOAL_MICROSECONDS);
        } else {
            self.report.row(&label, &result);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_compares_each_round_with_its_own_baseline() {
        let mut rates = Rates::default();
        for (node, postgres) in [(200.0, 100.0), (300.0, 300.0), (400.0, 200.0)] {
            rates.record(Rate::Node(1), node);
            rates.record(Rate::Postgres(1), postgres);
        }
        assert_eq!(rates.median(Rate::Node(1)), Some(300.0));
        assert_eq!(rates.median_ratio(Rate::Node(1), Rate::Postgres(1)), Some(2.0));
        assert_eq!(rates.median_ratio(Rate::Node(1), Rate::Etcd), None);
    }
}
