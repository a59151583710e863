//! Checks that the operations on one request are linearizable.
//!
//! There must be an order of the operations in which each takes effect between its start and its reply,
//! and in which [`RequestModel`] gives the results that the clients saw. Porcupine searches for that order.

use std::fmt::Write as _;

use anyhow::{Result, bail};
use countersign_core::RefusalCode;
use countersign_core::model::Status;

use super::model::RequestModel;
use crate::history::{LogicalTime, Operation, OperationRecord, OperationResult, RequestHistory};

#[derive(Clone, Debug)]
pub(super) struct Step {
    record: OperationRecord,
    /// Whether a node's clock leapt before the reply.
    after_clock_leap: bool,
}

impl porcupine_rs::Model for RequestModel {
    type State = Self;
    type Op = Step;
    type Metadata = ();

    fn init() -> Self {
        Self::new()
    }

    fn step(before: &Self, step: &Step) -> (bool, Self) {
        let mut after = before.clone();
        let expected = after.apply(step.record.operation);
        let observed = step.record.result;

        // A retried consume gets the same receipt only until that expires, which a clock leap can cause.
        let answer_to_new_attempt =
            || before.clone().apply(Operation::Consume { attempt: u8::MAX, altered: false });
        let receipt_expired =
            step.after_clock_leap && before.status == Status::Consumed && observed == answer_to_new_attempt();

        // Until every node is upgraded, only the consume that finds a quorum lost is told so.
        let is_from_older_rules =
            matches!(expected, OperationResult::Refused { code: RefusalCode::QuorumLost, .. })
                && before.status == Status::Pending
                && observed == before.refusal(RefusalCode::NotApproved);

        // The model has no deadlines, so it cannot tell whether a lost quorum is why a request expired.
        let expired_by_lost_quorum = expected == before.refusal(RefusalCode::NotApproved)
            && before.status == Status::Expired
            && matches!(observed, OperationResult::Refused { code: RefusalCode::QuorumLost, .. });

        let is_legal = observed == OperationResult::Unknown
            || expired_by_lost_quorum
            || observed == expected
            || receipt_expired
            || is_from_older_rules;
        (is_legal, after)
    }
}

pub(super) fn check(
    request: &RequestHistory,
    admin_operations: &[OperationRecord],
    first_clock_leap: Option<LogicalTime>,
) -> Result<()> {
    let mut records = [&request.operations[..], admin_operations].concat();
    for change in admin_operations.iter().filter(|change| change.operation != Operation::Suspend) {
        records.push(OperationRecord::possible(change.started, Operation::Reevaluate));
    }
    if let Some(leap) = first_clock_leap {
        let after_submit = request.operations[0].finished + 1;
        records.push(OperationRecord::possible(leap.max(after_submit), Operation::Expire));
    }
    // A read without a reply constrains nothing, and would only make the search slower.
    records.retain(|record| record.operation != Operation::Read || record.result != OperationResult::Unknown);
    records.sort_by_key(|record| record.started);

    let operations: Vec<_> = records.iter().map(|&record| to_porcupine(record, first_clock_leap)).collect();
    if porcupine_rs::check_operations(&operations) {
        return Ok(());
    }

    let mut listing = String::new();
    for OperationRecord { started, finished, operation, result } in records {
        write!(listing, "\n    {started:5}..{finished:<5} {operation:?}: {result:?}")?;
    }
    bail!(
        "no order explains the answers about {} ({}). Each line spans a call and its answer, by their numbers \
         in the history. Voters are bits: 1, 2 and 4 for the approvers, 8 for the peer:{listing}",
        request.action,
        request.id
    )
}

fn to_porcupine(
    record: OperationRecord,
    first_clock_leap: Option<LogicalTime>,
) -> porcupine_rs::Operation<RequestModel> {
    // An operation with an unknown result never returns. Ordering it last is the same as it never happening.
    let return_time = match record.result {
        OperationResult::Unknown => LogicalTime::MAX,
        _ => record.finished,
    };
    let after_clock_leap = first_clock_leap.is_some_and(|leap| leap < record.finished);

    porcupine_rs::Operation {
        client_id: None,
        call_time: record.started,
        return_time,
        op: Step { record, after_clock_leap },
        metadata: None,
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;
    use crate::history::OperationResult::{Done, Released, Unknown};
    use crate::history::Rule;

    fn record(time: Range<LogicalTime>, operation: Operation, result: OperationResult) -> OperationRecord {
        OperationRecord { started: time.start, finished: time.end, operation, result }
    }

    fn consume(time: Range<LogicalTime>, attempt: u8, result: OperationResult) -> OperationRecord {
        record(time, Operation::Consume { attempt, altered: false }, result)
    }

    fn read_as_consumed(time: Range<LogicalTime>) -> OperationRecord {
        record(time, Operation::Read, OperationResult::State { status: Status::Consumed, approvers: 0 })
    }

    /// Checks `records` as the operations on a request that a grant has approved.
    fn is_linearizable(records: &[OperationRecord]) -> bool {
        let submit = record(0..1, Operation::Submit { rule: Rule::Refund, granted: true }, Done);
        let request = RequestHistory {
            id: Default::default(),
            action: String::new(),
            amount: 0,
            operations: [&[submit], records].concat(),
            receipts: [].into(),
        };
        check(&request, &[], None).is_ok()
    }

    #[test]
    fn a_consume_without_a_reply_may_have_had_no_effect() {
        assert!(is_linearizable(&[consume(2..3, 0, Unknown), consume(4..5, 1, Released)]));
    }

    #[test]
    fn a_consume_without_a_reply_may_have_released_the_call() {
        assert!(is_linearizable(&[consume(2..3, 0, Unknown), read_as_consumed(4..5)]));
    }

    #[test]
    fn a_release_after_a_read_showed_the_request_as_consumed_is_a_violation() {
        let records = [consume(2..3, 0, Unknown), read_as_consumed(4..5), consume(6..7, 1, Released)];
        assert!(!is_linearizable(&records));
    }

    #[test]
    fn two_concurrent_releases_are_a_violation() {
        assert!(!is_linearizable(&[consume(2..5, 0, Released), consume(3..4, 1, Released)]));
    }
}
