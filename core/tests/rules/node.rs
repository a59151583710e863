//! A node with no actors: a state in memory, a clock that tests move, and no real randomness.

use std::collections::BTreeMap;
use std::rc::Rc;

use countersign_core::base::TenantKey;
use countersign_core::base::encoding::{decode, encode};
use countersign_core::commands::reevaluate::ReevaluationChunk;
use countersign_core::commands::sweep::Sweep;
use countersign_core::machine::{Command, Maintenance, Operation};
use countersign_core::model::CommandOutput;
use countersign_core::policy::Policy;
use countersign_core::state::{MemorySource, View};
use countersign_core::{Digest, Id, Keyring, Result, TenantId, Timestamp, machine};

pub struct Node {
    pub state: MemorySource,
    pub now: Timestamp,
    pub keyring: Keyring,
    drawn: u64,
    policies: BTreeMap<(TenantId, u64), Rc<Policy>>,
}

impl Default for Node {
    fn default() -> Self {
        Self {
            state: MemorySource::default(),
            now: "2030-01-01T00:00:00Z".parse().unwrap(),
            keyring: Keyring::new(&[b'k'; 32]).unwrap(),
            drawn: 0,
            policies: BTreeMap::new(),
        }
    }
}

impl Node {
    pub fn view(&self, tenant: TenantId) -> View<'_> {
        View::new(&self.state, tenant)
    }

    pub fn random<const N: usize>(&mut self) -> [u8; N] {
        self.drawn += 1;
        let bytes = Digest::of(&self.drawn.to_be_bytes()).0;
        std::array::from_fn(|at| bytes[at])
    }

    pub fn new_id(&mut self) -> Id {
        Id::new_v7(self.now, self.random())
    }

    pub fn policy(&mut self, tenant: TenantId) -> Rc<Policy> {
        let view = View::new(&self.state, tenant);
        let compiled = self.policies.entry((tenant, view.tenant().unwrap().policy_version));
        compiled.or_insert_with(|| view.compile_policy().unwrap().into()).clone()
    }

    pub fn key(&self, id: TenantId) -> TenantKey {
        let tenant = self.view(id).tenant().unwrap();
        TenantKey::decrypt(&self.keyring, id, &tenant.name, &tenant.signing_key).unwrap()
    }

    pub fn command(&mut self, tenant: TenantId, operation: Operation) -> Command {
        Command {
            id: self.new_id(),
            tenant,
            epoch: self.view(tenant).serving_epoch().unwrap_or(0),
            operation,
        }
    }

    /// Applies a command as it would come out of a journal.
    pub fn apply(&mut self, command: &Command) -> Result<CommandOutput> {
        let command: Command = decode(&encode(command)).unwrap();
        let step = machine::apply(&self.state, self.now, &command)?;
        assert!(step.writes.keys().all(|key| key.starts_with(&command.tenant.0)), "a write left its tenant");
        self.state.write(step.writes);
        Ok(step.result?)
    }

    pub fn run(&mut self, tenant: TenantId, operation: Operation) -> Result<CommandOutput> {
        let command = self.command(tenant, operation);
        self.apply(&command)
    }

    /// Re-evaluates the tenant's open requests, one chunk at a time, until none is outdated.
    pub fn review(&mut self, tenant: TenantId) -> Result<()> {
        loop {
            let policy = self.policy(tenant);
            let Some(step) = ReevaluationChunk::prepare(self.view(tenant), &policy)? else { return Ok(()) };
            self.run(tenant, Operation::Maintenance(Maintenance::Reevaluate(step)))?;
        }
    }

    /// Sweeps until the tenant's counters show that no sweep is due.
    pub fn sweep(&mut self, tenant: TenantId, sweep: Sweep) -> Result<()> {
        for _ in 0..100 {
            if self.view(tenant).counters()?.next_sweep().is_none_or(|due| due > self.now) {
                return Ok(());
            }
            assert!(matches!(
                self.run(tenant, Operation::Maintenance(Maintenance::Sweep(sweep)))?,
                CommandOutput::Done | CommandOutput::MoreToDo
            ));
        }
        panic!("the sweeper never catches up");
    }
}
