//! The description of one way in which tenants can be noisy.

use serde_json::{Value, json};

use super::script::Call;
use crate::bench::node::generous_quotas;

#[derive(Clone, Copy, PartialEq)]
pub enum Deployment {
    OneNode,
    /// One node that has little disk to spare.
    NearlyFullDisk,
    /// A cluster, which all tenants enter through a node that holds no replica of their shard.
    Relay,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Noisy,
    Neighbour,
}

/// A script, and a number of rounds or of connections.
pub struct Load {
    pub count: usize,
    pub script: Vec<Call>,
}

/// Calls that must keep working during the flood, besides the neighbour's submits.
pub struct Victim {
    pub label: &'static str,
    pub side: Side,
    pub script: Vec<Call>,
}

pub struct Scenario {
    pub name: &'static str,
    /// Completes "The neighbour beside".
    pub label: &'static str,
    pub deployment: Deployment,
    /// Each noisy tenant does the whole of `set_up`, `held` and `floods`.
    pub noisy_tenants: usize,
    pub quotas: Value,
    /// Whether the flood has missed its purpose unless a quota refuses some of it.
    pub reaches_quota: bool,
    pub set_up: Vec<Load>,
    pub held: Vec<(usize, Call)>,
    pub floods: Vec<Load>,
    pub victims: Vec<Victim>,
}

impl Scenario {
    pub fn new(name: &'static str, label: &'static str) -> Self {
        Self {
            name,
            label,
            deployment: Deployment::OneNode,
            noisy_tenants: 1,
            quotas: generous_quotas(),
            reaches_quota: false,
            set_up: Vec::new(),
            held: Vec::new(),
            floods: Vec::new(),
            victims: Vec::new(),
        }
    }

    pub fn on(self, deployment: Deployment) -> Self {
        Self { deployment, ..self }
    }

    pub fn tenants(self, noisy_tenants: usize) -> Self {
        Self { noisy_tenants, ..self }
    }

    /// Gives the noisy tenants the default quotas and this `stored_bytes`, and expects the flood to be refused.
    pub fn exceeding_storage(self, stored_bytes: Option<u64>) -> Self {
        Self { quotas: json!({"stored_bytes": stored_bytes}), reaches_quota: true, ..self }
    }

    /// Completes `rounds` rounds of `script` before the flood, after any earlier set-up.
    pub fn set_up(mut self, rounds: usize, script: impl Into<Vec<Call>>) -> Self {
        self.set_up.push(Load { count: rounds, script: script.into() });
        self
    }

    /// Keeps connections open during the flood, each of which has sent only the head of `call`.
    pub fn hold(mut self, connections: usize, call: Call) -> Self {
        self.held.push((connections, call));
        self
    }

    /// Repeats `script` as fast as possible, at the same time as the other floods.
    pub fn flood(mut self, connections: usize, script: impl Into<Vec<Call>>) -> Self {
        self.floods.push(Load { count: connections, script: script.into() });
        self
    }

    /// Floods each call from its own connections, so that a slow or refused call holds back no other.
    pub fn flood_each(self, connections: usize, calls: impl IntoIterator<Item = Call>) -> Self {
        calls.into_iter().fold(self, |scenario, call| scenario.flood(connections, [call]))
    }

    pub fn victim(mut self, side: Side, label: &'static str, script: impl Into<Vec<Call>>) -> Self {
        self.victims.push(Victim { label, side, script: script.into() });
        self
    }
}
