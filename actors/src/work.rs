//! Predicts the work of a command from the work of the commands that went before it in its [`Flow`].
//!
//! The writer measures each command by the [rows that it touches](countersign_core::state::Meter), and the
//! [queue](crate::queue) shares the writer by those measures. They affect only the order of commands, so
//! replicas need not agree on them.

use std::collections::BTreeMap;

use countersign_core::TenantId;
use countersign_core::machine::{Command, Operation, SignedOperation};
use countersign_core::state::WORK_PER_ROW;
use parking_lot::Mutex;

/// About the work of a small submit, vote or consume. No command is predicted to take less.
pub(crate) const ORDINARY_WORK: usize = 32 * WORK_PER_ROW;
/// The least that is predicted for an administrative or background command, whose work varies the most.
const RARE_COMMAND_WORK: usize = 16 * ORDINARY_WORK;
/// Each byte of a command is encoded, encrypted and journalled, and is usually stored as well.
const WORK_PER_COMMAND_BYTE: usize = 4;

/// One tenant's commands of one kind. They stay in order, but can overtake those of other flows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Flow {
    pub tenant: TenantId,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Vote,
    Call,
    Other,
}

impl Flow {
    pub fn of(command: &Command) -> Self {
        let kind = match &command.operation {
            Operation::Signed(_, operation) if matches!(**operation, SignedOperation::Vote(_)) => Kind::Vote,
            Operation::Authenticated(..) => Kind::Call,
            _ => Kind::Other,
        };
        Self { tenant: command.tenant, kind }
    }

    pub fn min_work(self) -> usize {
        if self.kind == Kind::Other { RARE_COMMAND_WORK } else { ORDINARY_WORK }
    }
}

/// The recent peak of the work of each flow's commands. Flows with only ordinary commands are left out.
#[derive(Default)]
pub(crate) struct WorkHistory(Mutex<BTreeMap<Flow, usize>>);

impl WorkHistory {
    /// A peak fades slowly, so that cheap commands in between do not hide costly ones.
    pub fn record(&self, flow: Flow, work: usize) {
        let mut peaks = self.0.lock();
        let peak = peaks.get(&flow).map_or(0, |peak| peak - peak / 8).max(work);
        if peak > 2 * ORDINARY_WORK {
            peaks.insert(flow, peak);
        } else {
            peaks.remove(&flow);
        }
    }

    /// The work of the flow's next command, which has `size` bytes.
    pub fn predict(&self, flow: Flow, size: usize) -> usize {
        self.0.lock().get(&flow).copied().unwrap_or(0).max(WORK_PER_COMMAND_BYTE * size)
    }
}
