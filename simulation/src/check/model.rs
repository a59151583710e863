//! A sequential model of one request. It shares no logic with `core`, so a bug there is not repeated here.

use countersign_core::RefusalCode;
use countersign_core::model::Status;

use crate::history::{FINANCE_VOTER, ON_CALL_VOTER, Operation, OperationResult, PEER_VOTER, Rule, VoterSet};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct RequestModel {
    rule: Rule,
    pub status: Status,
    /// Whether the policy or a grant approved the request, so that it needs no votes.
    auto_approved: bool,
    approvers: VoterSet,
    /// The numbers of the signatures that have been used, as a bit mask.
    used_signatures: u64,
    /// The attempt that consumed the request.
    consumed_by: Option<u8>,
    demoted: VoterSet,
    quorum_raised: bool,
    /// Whether the request has gone from approved back to pending.
    has_lost_quorum: bool,
    is_suspended: bool,
    is_escalated: bool,
}

impl RequestModel {
    /// The state before the submit.
    pub fn new() -> Self {
        Self {
            rule: Rule::default(),
            status: Status::Pending,
            auto_approved: false,
            approvers: 0,
            used_signatures: 0,
            consumed_by: None,
            demoted: 0,
            quorum_raised: false,
            has_lost_quorum: false,
            is_suspended: false,
            is_escalated: false,
        }
    }

    /// Applies an operation, and returns the result that a correct node would give.
    pub fn apply(&mut self, operation: Operation) -> OperationResult {
        match operation {
            Operation::Submit { rule, granted } => self.submit(rule, granted),
            Operation::Vote { voter, approves, signature } => self.vote(voter, approves, signature),
            Operation::Consume { attempt, altered } => self.consume(attempt, altered),
            Operation::Read => OperationResult::State { status: self.status, approvers: self.approvers },
            Operation::Cancel => self.close(Status::Cancelled),
            Operation::Expire => self.close(Status::Expired),
            Operation::Escalate => {
                self.is_escalated |= self.status == Status::Pending;
                OperationResult::Done
            }
            Operation::Demote(voter) => {
                self.demoted |= voter;
                OperationResult::Done
            }
            Operation::RaiseQuorum => {
                self.quorum_raised = true;
                OperationResult::Done
            }
            Operation::Reevaluate => {
                self.reevaluate();
                OperationResult::Done
            }
            Operation::Suspend => {
                self.is_suspended = true;
                OperationResult::Done
            }
        }
    }

    /// A refusal that reports the request's current status.
    pub fn refusal(&self, code: RefusalCode) -> OperationResult {
        OperationResult::Refused { code, status: Some(self.status) }
    }

    fn submit(&mut self, rule: Rule, granted: bool) -> OperationResult {
        self.rule = rule;
        self.auto_approved = granted || rule == Rule::Lookup;
        self.status = match rule {
            Rule::Wipe => Status::Denied,
            _ if self.auto_approved => Status::Approved,
            _ => Status::Pending,
        };
        OperationResult::Done
    }

    fn vote(&mut self, voter: VoterSet, approves: bool, signature: u32) -> OperationResult {
        // A signature is used up even if the vote is then refused.
        if self.used_signatures & (1 << signature) != 0 {
            return OperationResult::Refused { code: RefusalCode::SignatureReplay, status: None };
        }
        self.used_signatures |= 1 << signature;

        let awaits_escalation = self.rule == Rule::Page && voter == ON_CALL_VOTER && !self.is_escalated;
        if self.demoted & voter != 0 || awaits_escalation {
            return OperationResult::Refused { code: RefusalCode::NotEligible, status: None };
        }

        // A denial also stops an approved request, and replaces the same voter's approval.
        if !approves && self.is_open() {
            self.status = Status::Denied;
            self.approvers &= !voter;
            return OperationResult::Done;
        }

        if self.status != Status::Pending {
            return self.refusal(RefusalCode::NotPending);
        }
        if self.approvers & voter != 0 {
            return self.refusal(RefusalCode::AlreadyVoted);
        }

        self.approvers |= voter;
        if self.has_quorum() {
            self.status = Status::Approved;
        }
        OperationResult::Counted { status: self.status, approvals: self.valid_approvals() }
    }

    fn consume(&mut self, attempt: u8, altered: bool) -> OperationResult {
        match self.status {
            Status::Consumed if self.consumed_by == Some(attempt) && !altered => OperationResult::Released,
            _ if self.is_suspended => OperationResult::Refused { code: RefusalCode::Suspended, status: None },
            Status::Consumed => self.refusal(RefusalCode::AlreadyConsumed),
            Status::Approved if altered => self.refusal(RefusalCode::DigestMismatch),
            _ => self.release(attempt),
        }
    }

    fn release(&mut self, attempt: u8) -> OperationResult {
        self.reevaluate();
        match self.status {
            Status::Approved => {
                self.status = Status::Consumed;
                self.consumed_by = Some(attempt);
                OperationResult::Released
            }
            Status::Pending if self.has_lost_quorum => {
                OperationResult::Refused { code: RefusalCode::QuorumLost, status: None }
            }
            _ => self.refusal(RefusalCode::NotApproved),
        }
    }

    /// Since the approval, a voter may have been demoted or the quorum raised.
    fn reevaluate(&mut self) {
        if self.status == Status::Approved && !self.auto_approved && !self.has_quorum() {
            self.status = Status::Pending;
            self.has_lost_quorum = true;
        }
    }

    fn close(&mut self, status: Status) -> OperationResult {
        if !self.is_open() {
            return self.refusal(RefusalCode::NotPending);
        }
        self.status = status;
        OperationResult::Done
    }

    fn is_open(&self) -> bool {
        matches!(self.status, Status::Pending | Status::Approved)
    }

    fn valid_approvals(&self) -> u32 {
        (self.approvers & !self.demoted).count_ones()
    }

    fn has_quorum(&self) -> bool {
        let approvals = self.valid_approvals();
        match self.rule {
            Rule::Deploy if self.quorum_raised => approvals >= 3,
            Rule::Deploy => approvals >= 2,
            Rule::Wire => approvals >= 2 && self.approvers & PEER_VOTER != 0,
            Rule::Page => approvals >= 2 && self.approvers & !self.demoted & FINANCE_VOTER != 0,
            Rule::Refund | Rule::Lookup | Rule::Wipe => approvals >= 1,
        }
    }
}
