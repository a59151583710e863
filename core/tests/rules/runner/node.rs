//! The state machine without the rest of a node. Its state is in memory, the test sets its clock, and its
//! random numbers are the same in every run.

use std::collections::BTreeMap;
use std::rc::Rc;

use countersign_core::base::TenantKey;
use countersign_core::base::encoding::{Decodable, decode, encode};
use countersign_core::machine::{Command, Maintenance, Operation};
use countersign_core::model::{CommandOutput, Request};
use countersign_core::policy::Policy;
use countersign_core::state::table::{self, Table};
use countersign_core::state::{KeyPart, MemorySource, Meter, View};
use countersign_core::{Digest, Id, IdKey, Result, TenantId, Timestamp, machine};

use crate::pinned;

pub struct TestNode {
    pub state: MemorySource,
    pub now: Timestamp,
    pub id_key: IdKey,
    /// Whether every command and row must have a [pinned](crate::pinned) sample.
    pub requires_pinned_samples: bool,
    /// The most work that one command has done since this was last reset.
    pub peak_work: usize,
    pub rules_version: Option<u32>,
    random_counter: u64,
    /// The compiled policies, by tenant and version.
    policies: BTreeMap<(TenantId, u64), Rc<Policy>>,
}

impl Default for TestNode {
    fn default() -> Self {
        Self {
            state: MemorySource::default(),
            now: "2030-01-01T00:00:00Z".parse().unwrap(),
            id_key: IdKey::new(&[b'k'; 32]),
            requires_pinned_samples: false,
            peak_work: 0,
            rules_version: Some(machine::RULES_VERSION),
            random_counter: 0,
            policies: BTreeMap::new(),
        }
    }
}

impl TestNode {
    pub fn view(&self, tenant: TenantId) -> View<'_> {
        View::new(&self.state, tenant)
    }

    /// Returns up to 32 bytes.
    pub fn random<const N: usize>(&mut self) -> [u8; N] {
        self.random_counter += 1;
        let bytes = Digest::of(&self.random_counter.to_be_bytes()).0;
        std::array::from_fn(|index| bytes[index])
    }

    pub fn new_id(&mut self) -> Id {
        Id::new_v7(self.now, self.random())
    }

    pub fn policy(&mut self, tenant: TenantId) -> Rc<Policy> {
        let view = View::new(&self.state, tenant);
        let version = view.tenant().unwrap().policy_version;
        self.policies
            .entry((tenant, version))
            .or_insert_with(|| view.compile_policy().unwrap().into())
            .clone()
    }

    pub fn tenant_key(&self, id: TenantId) -> TenantKey {
        self.view(id).tenant().unwrap().key()
    }

    pub fn new_command(&mut self, tenant: TenantId, operation: Operation) -> Command {
        let epoch = self.view(tenant).serving_epoch().unwrap_or(0);
        Command { id: self.new_id(), tenant, epoch, operation, rules_version: self.rules_version }
    }

    /// The command is encoded and decoded first, as it would be on its way through the journal.
    pub fn apply(&mut self, command: &Command) -> Result<CommandOutput> {
        let command: Command = decode(&encode(command)).unwrap();
        let meter = Meter::new(&self.state);
        let applied = machine::apply(&meter, self.now, &command)?;
        meter.add_writes(&applied.writes);
        self.peak_work = self.peak_work.max(meter.work());
        for key in applied.writes.keys() {
            assert!(key.starts_with(&command.tenant.0), "a command wrote to another tenant");
        }
        if self.requires_pinned_samples {
            pinned::require_sample(pinned::COMMAND, &encode(&command));
            for (key, value) in &applied.writes {
                if let Some(value) = value {
                    pinned::require_sample(table::name_of(key), value);
                }
            }
        }
        self.state.write(applied.writes);
        Ok(applied.result?)
    }

    pub fn run(&mut self, tenant: TenantId, operation: Operation) -> Result<CommandOutput> {
        let command = self.new_command(tenant, operation);
        self.apply(&command)
    }

    pub fn run_maintenance(&mut self, tenant: TenantId, maintenance: Maintenance) -> Result<CommandOutput> {
        self.run(tenant, Operation::Maintenance(maintenance))
    }
}

pub fn all_rows<K: KeyPart, V: Decodable>(view: View<'_>, table: &'static Table<K, V>) -> Vec<(K, V)> {
    view.rows(table).map(Result::unwrap).collect()
}

/// The open and the closed requests, oldest first.
pub fn all_requests(view: View<'_>) -> Vec<Request> {
    let mut requests = BTreeMap::from_iter(all_rows(view, table::OPEN));
    requests.extend(all_rows(view, table::CLOSED));
    requests.into_values().collect()
}
