//! A node with no actors: a state in memory, a clock that tests move, and no real randomness.

use std::collections::BTreeMap;
use std::rc::Rc;

use countersign_core::approval::ReviewStep;
use countersign_core::identity::{Placement, TenantKey};
use countersign_core::machine::{self, Answer, Chore, Command, Op, Reply};
use countersign_core::policy::Policy;
use countersign_core::state::{Memory, View, decode, encode};
use countersign_core::sweep::Sweep;
use countersign_core::{Digest, Id, Result, TenantId, Timestamp, Vault};

pub struct Node {
    pub state: Memory,
    pub now: Timestamp,
    pub vault: Vault,
    drawn: u64,
    policies: BTreeMap<(TenantId, u64), Rc<Policy>>,
}

impl Default for Node {
    fn default() -> Self {
        Self {
            state: Memory::default(),
            now: "2030-01-01T00:00:00Z".parse().unwrap(),
            vault: Vault::new(&[b'k'; 32]).unwrap(),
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
        Id::at(self.now, self.random())
    }

    pub fn policy(&mut self, tenant: TenantId) -> Rc<Policy> {
        let view = View::new(&self.state, tenant);
        let compiled = self.policies.entry((tenant, view.tenant().unwrap().policy_version));
        compiled.or_insert_with(|| Policy::load(view).unwrap().into()).clone()
    }

    pub fn key(&self, id: TenantId) -> TenantKey {
        let tenant = self.view(id).tenant().unwrap();
        TenantKey::open(&self.vault, id, &tenant.name, &tenant.signing_key).unwrap()
    }

    pub fn command(&mut self, tenant: TenantId, op: Op) -> Command {
        Command { id: self.new_id(), tenant, epoch: Placement::serving(self.view(tenant)).unwrap_or(0), op }
    }

    /// Applies a command as it would come out of a journal.
    pub fn apply(&mut self, command: &Command) -> Answer {
        let command: Command = decode(&encode(command)).unwrap();
        let step = machine::apply(&self.state, self.now, &command)?;
        assert!(step.writes.keys().all(|key| key.starts_with(&command.tenant.0)), "a write left its tenant");
        self.state.write(step.writes);
        step.answer
    }

    pub fn run(&mut self, tenant: TenantId, op: Op) -> Answer {
        let command = self.command(tenant, op);
        self.apply(&command)
    }

    pub fn review(&mut self, tenant: TenantId) -> Result<()> {
        loop {
            let policy = self.policy(tenant);
            let Some(step) = ReviewStep::prepare(self.view(tenant), &policy)? else { return Ok(()) };
            self.run(tenant, Op::Chore(Chore::Review(step)))?;
        }
    }

    /// Sweeps for as long as the ledger asks for it.
    pub fn sweep(&mut self, tenant: TenantId, sweep: Sweep) -> Result<()> {
        for _ in 0..100 {
            if self.view(tenant).ledger()?.next_sweep().is_none_or(|due| due > self.now) {
                return Ok(());
            }
            assert!(matches!(self.run(tenant, Op::Chore(Chore::Sweep(sweep)))?, Reply::Done | Reply::More));
        }
        panic!("the sweeper never catches up");
    }
}
