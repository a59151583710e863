//! Each request's calls must fit some order, within their real times, of a model that shares no code
//! with the rules. The search is Porcupine's.

use countersign_core::Code;
use countersign_core::approval::Status;
use porcupine_rs::{Model, Operation};

use crate::history::{Act, Event, Moment, Outcome, PEER, Rule, Story, Voters};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Request {
    rule: Rule,
    status: Status,
    /// Whether policy or a grant approved it, so that it needs no votes.
    carried: bool,
    approvals: Voters,
    /// The signatures that are spent, as bits.
    spent: u64,
    consumed_by: Option<u8>,
    demoted: Voters,
    tightened: bool,
}

impl Request {
    fn counted(&self) -> u32 {
        (self.approvals & !self.demoted).count_ones()
    }

    fn has_quorum(&self) -> bool {
        match self.rule {
            Rule::Deploy => self.counted() >= 2 + u32::from(self.tightened),
            Rule::Wire => self.counted() >= 2 && self.approvals & PEER != 0,
            Rule::Refund | Rule::Lookup | Rule::Wipe => self.counted() >= 1,
        }
    }

    fn is_open(&self) -> bool {
        matches!(self.status, Status::Pending | Status::Approved)
    }

    fn refuse(&self, code: Code) -> Outcome {
        Outcome::Refused(code, Some(self.status))
    }

    fn take(&mut self, act: Act) -> Outcome {
        match act {
            Act::Submit { rule, granted } => {
                (self.rule, self.carried) = (rule, granted || rule == Rule::Lookup);
                self.status = match rule {
                    Rule::Wipe => Status::Denied,
                    _ if self.carried => Status::Approved,
                    _ => Status::Pending,
                };
            }
            Act::Vote { voter, approves, signature } => return self.vote(voter, approves, 1 << signature),
            Act::Consume { attempt, altered } => return self.consume(attempt, altered),
            Act::Read => return Outcome::Shown(self.status, self.approvals),
            Act::Cancel | Act::Expire if !self.is_open() => return self.refuse(Code::NotPending),
            Act::Cancel => self.status = Status::Cancelled,
            Act::Expire => self.status = Status::Expired,
            Act::Demote(voter) => self.demoted |= voter,
            Act::Tighten => self.tightened = true,
        }
        Outcome::Done
    }

    fn vote(&mut self, voter: Voters, approves: bool, signature: u64) -> Outcome {
        if self.spent & signature != 0 {
            return Outcome::Refused(Code::SignatureReplay, None);
        }
        self.spent |= signature;
        if self.demoted & voter != 0 {
            return Outcome::Refused(Code::NotEligible, None);
        }
        if !approves && self.is_open() {
            (self.status, self.approvals) = (Status::Denied, self.approvals & !voter);
            return Outcome::Done;
        }
        if self.status != Status::Pending {
            return self.refuse(Code::NotPending);
        }
        if self.approvals & voter != 0 {
            return self.refuse(Code::AlreadyVoted);
        }
        self.approvals |= voter;
        if self.has_quorum() {
            self.status = Status::Approved;
        }
        Outcome::Counted(self.status, self.counted())
    }

    fn consume(&mut self, attempt: u8, altered: bool) -> Outcome {
        match self.status {
            Status::Consumed if self.consumed_by == Some(attempt) && !altered => Outcome::Released,
            Status::Consumed => self.refuse(Code::AlreadyConsumed),
            Status::Approved if altered => self.refuse(Code::DigestMismatch),
            Status::Approved if self.carried || self.has_quorum() => {
                (self.status, self.consumed_by) = (Status::Consumed, Some(attempt));
                Outcome::Released
            }
            Status::Approved => {
                self.status = Status::Pending;
                Outcome::Refused(Code::QuorumLost, None)
            }
            _ => self.refuse(Code::NotApproved),
        }
    }
}

impl Model for Request {
    type State = Self;
    /// With whether a clock had leapt by the time of the answer.
    type Op = (Event, bool);
    type Metadata = ();

    fn init() -> Self {
        Self {
            rule: Rule::default(),
            status: Status::Pending,
            carried: false,
            approvals: 0,
            spent: 0,
            consumed_by: None,
            demoted: 0,
            tightened: false,
        }
    }

    fn step(before: &Self, (event, leapt): &Self::Op) -> (bool, Self) {
        let mut after = before.clone();
        let expected = after.take(event.act);
        let receipt_ran_out = *leapt
            && before.status == Status::Consumed
            && event.outcome == before.refuse(Code::AlreadyConsumed);
        (event.outcome == Outcome::Unknown || event.outcome == expected || receipt_ran_out, after)
    }
}

pub(super) fn check(story: &Story, changes: &[Event], leapt: Option<Moment>) -> Result<(), String> {
    let mut events: Vec<Event> = story.events.iter().chain(changes).copied().collect();
    events.extend(leapt.map(|at| Event::possible(at.max(story.events[0].answered + 1), Act::Expire)));
    // A read that was not answered says nothing.
    events.retain(|event| (event.act, event.outcome) != (Act::Read, Outcome::Unknown));
    events.sort_by_key(|event| event.called);
    let operation = |event: &Event| Operation::<Request> {
        client_id: None,
        call_time: event.called,
        return_time: if event.outcome == Outcome::Unknown { Moment::MAX } else { event.answered },
        op: (*event, leapt.is_some_and(|at| at < event.answered)),
        metadata: None,
    };
    if porcupine_rs::check_operations(&events.iter().map(operation).collect::<Vec<_>>()) {
        return Ok(());
    }
    let line =
        |it: &Event| format!("\n    {:5}..{:<5} {:?}: {:?}", it.called, it.answered, it.act, it.outcome);
    let lines: String = events.iter().map(line).collect();
    let key = "Each line spans a call and its answer, by their numbers in the history. Voters are bits: \
               1, 2 and 4 for the approvers, 8 for the peer";
    Err(format!("no order explains the answers about {} ({}). {key}:{lines}", story.action, story.id))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fits(calls: &[(Moment, Moment, Act, Outcome)]) -> bool {
        let submit = (0, 1, Act::Submit { rule: Rule::Refund, granted: true }, Outcome::Done);
        let event = |&(called, answered, act, outcome)| Event { called, answered, act, outcome };
        let events = [submit].iter().chain(calls).map(event).collect();
        let story =
            Story { id: Default::default(), action: String::new(), amount: 0, events, receipts: [].into() };
        check(&story, &[], None).is_ok()
    }

    #[test]
    fn a_lost_answer_may_hide_a_release_but_never_a_second_one() {
        let consume = |attempt| Act::Consume { attempt, altered: false };
        let (lost, consumed) = ((2, 3, consume(0), Outcome::Unknown), Outcome::Shown(Status::Consumed, 0));
        assert!(fits(&[lost, (4, 5, consume(1), Outcome::Released)]));
        assert!(fits(&[lost, (4, 5, Act::Read, consumed)]));
        assert!(!fits(&[lost, (4, 5, Act::Read, consumed), (6, 7, consume(1), Outcome::Released)]));
        assert!(!fits(&[(2, 5, consume(0), Outcome::Released), (3, 4, consume(1), Outcome::Released)]));
    }
}
