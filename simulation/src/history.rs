//! The record of what the clients of a run asked and were told. The checks look at nothing else.

use std::collections::{BTreeMap, BTreeSet};

use countersign_core::api::{EntryLine, GrantInfo};
use countersign_core::base::PublicKey;
use countersign_core::model::{EventKind, Status};
use countersign_core::{Id, RefusalCode};

/// A position in the total order of all API calls and replies of a run.
pub type LogicalTime = i64;

/// A set of voters, as a bit mask. Bits 0 to 2 are the three approvers, and bit 3 is the peer.
pub type VoterSet = u8;

pub const FINANCE_VOTER: VoterSet = 1;
pub const ON_CALL_VOTER: VoterSet = 1 << 2;
pub const PEER_VOTER: VoterSet = 1 << 3;

/// The rules of the workload's policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Rule {
    /// Needs two approvals, or three after [`Operation::RaiseQuorum`].
    #[default]
    Deploy,
    /// Needs one approval, unless the tenant's grant covers it.
    Refund,
    /// Needs two approvals, one of which must be the peer's.
    Wire,
    /// Needs the first approver, through a group, and one more. The third may vote only after [`Operation::Escalate`].
    Page,
    /// Always allowed.
    Lookup,
    /// Always denied.
    Wipe,
}

/// Something that reads or changes the state of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Submit {
        rule: Rule,
        /// Whether a grant approved the request.
        granted: bool,
    },
    Vote {
        voter: VoterSet,
        approves: bool,
        /// Numbers the signatures on one request. Two votes with the same number are the same bytes.
        signature: u32,
    },
    Consume {
        attempt: u8,
        /// Whether the arguments differ from those that were submitted.
        altered: bool,
    },
    Cancel,
    Read,
    /// The request's deadline passes.
    Expire,
    /// The request has waited for long enough to be escalated.
    Escalate,
    /// A voter loses the approver role. This applies to all the tenant's requests.
    Demote(VoterSet),
    /// [`Rule::Deploy`] changes to need three approvals. This applies to all the tenant's requests.
    RaiseQuorum,
    /// The node judges the request again, some time after a voter or the quorum has changed.
    Reevaluate,
    /// The agent is suspended for the rest of the run. This applies to all the tenant's requests.
    Suspend,
}

/// What a client was told about an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperationResult {
    /// There was no definite reply. The operation may take effect at any later time, or never.
    Unknown,
    Done,
    /// An approval was accepted. `approvals` is the number that now count towards the quorum.
    Counted {
        status: Status,
        approvals: u32,
    },
    /// A consume returned a receipt.
    Released,
    /// A read returned this state.
    State {
        status: Status,
        approvers: VoterSet,
    },
    Refused {
        code: RefusalCode,
        status: Option<Status>,
    },
}

/// An operation, its result, and the interval in which it ran.
#[derive(Clone, Copy, Debug)]
pub struct OperationRecord {
    pub started: LogicalTime,
    pub finished: LogicalTime,
    pub operation: Operation,
    pub result: OperationResult,
}

impl OperationRecord {
    /// An operation that no client performs, such as an expiry. It may happen at any time from `earliest`.
    pub fn possible(earliest: LogicalTime, operation: Operation) -> Self {
        Self { started: earliest, finished: earliest, operation, result: OperationResult::Unknown }
    }
}

/// One request, and every operation on it.
#[derive(Clone, Debug)]
pub struct RequestHistory {
    pub id: Id,
    /// Unique to this request, so that it also identifies the request in the audit log.
    pub action: String,
    pub amount: u64,
    /// The first operation is the submit.
    pub operations: Vec<OperationRecord>,
    /// The distinct receipts that consumes returned.
    pub receipts: BTreeSet<String>,
}

/// The parts of a stream event that are checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub kind: EventKind,
    pub request: Id,
    pub status: Status,
}

/// The frames that one subscriber received, over all its connections.
#[derive(Clone, Debug)]
pub struct SubscriberHistory {
    /// Each `lagged` starts a new run, so no frame may be missing within a run.
    pub runs: Vec<Vec<Frame>>,
}

/// The requests whose frames delimit the part of the feed that subscribers follow.
#[derive(Clone, Debug)]
pub struct Markers {
    /// Subscribers start just after this request's first frame.
    pub start: Id,
    /// Each subscriber stops at the first frame of one of these requests.
    pub ends: Vec<Id>,
}

/// The limits of a tenant's grant, as its owner set them.
#[derive(Clone, Copy, Debug, Default)]
pub struct GrantLimits {
    pub max_calls: u64,
    pub max_amount: u64,
    pub max_total: u64,
}

pub struct TenantHistory {
    pub name: String,
    pub public_key: PublicKey,
    pub requests: Vec<RequestHistory>,
    /// The administrator's operations, which apply to all the requests.
    pub admin_operations: Vec<OperationRecord>,
    pub markers: Markers,
    pub subscribers: Vec<SubscriberHistory>,
    /// Signed checkpoints: some fetched during the faults, and then one from each node.
    pub checkpoints: Vec<String>,
    /// The whole audit log, up to the last checkpoint.
    pub audit_log: Vec<EntryLine>,
    /// The tenant's grants at the end of the run.
    pub grants: Vec<GrantInfo>,
    pub grant_limits: GrantLimits,
}

pub struct History {
    pub tenants: Vec<TenantHistory>,
    /// When a node's clock first leapt by hours. From then on, any deadline may have passed.
    pub first_clock_leap: Option<LogicalTime>,
    /// The first tenant's requests of which the peer has a mirror.
    pub mirrored: Vec<Id>,
    /// Descriptions of replies that are wrong regardless of what else happened.
    pub invalid_replies: Vec<String>,
    pub api_calls: u64,
}

impl History {
    /// Counts what the clients saw, which shows whether a run without violations exercised anything.
    pub fn counts(&self) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::from([("call".to_owned(), self.api_calls)]);
        let mut add = |name: &str, times: usize| *counts.entry(name.into()).or_default() += times as u64;

        add("mirror at the peer", self.mirrored.len());
        for subscriber in self.tenants.iter().flat_map(|tenant| &tenant.subscribers) {
            add("frame", subscriber.runs.iter().flatten().count());
            add(
                "escalation frame",
                subscriber.runs.iter().flatten().filter(|frame| frame.kind == EventKind::Escalated).count(),
            );
            add("lagged", subscriber.runs.len() - 1);
        }
        for request in self.tenants.iter().flat_map(|tenant| &tenant.requests) {
            add("release", request.receipts.len());

            // The submit, and operations that are only possible, are dated before the first API call.
            for record in request.operations.iter().filter(|record| record.started > 0) {
                match record.result {
                    OperationResult::Unknown => add("answer in doubt", 1),
                    OperationResult::Refused { code, .. } => add(&format!("refusal {code}"), 1),
                    _ => {}
                }
            }
        }
        counts
    }
}
