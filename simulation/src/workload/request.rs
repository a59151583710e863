//! Submits one request, performs operations on it, and records each operation and its result.

use std::cell::{Cell, RefCell};

use anyhow::Result;
use countersign_core::RefusalCode;
use countersign_core::api::{Approval, Decided};
use countersign_core::model::{Decision, NodeId, Status};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::tenant::{PEER_APPROVAL_LIMIT, Voter};
use super::{ApiRequest, ApiResponse, Client, Credential, Tenant};
use crate::history::{
    Operation, OperationRecord, OperationResult, PEER_VOTER, RequestHistory, Rule, VoterSet,
};
use crate::random::{pick, sleep_ms};

/// How many times the random workload sends an operation that gets no definite result.
const MAX_TRIES: usize = 2;

/// The voters' names, in the order of their bits in a [`VoterSet`].
const VOTER_NAMES: [&str; 4] = ["approver1", "approver2", "approver3", "peer:partner"];

/// The parameters of a request to submit.
pub(crate) struct RequestSpec {
    rule: Rule,
    /// Makes the action unique within the tenant.
    number: usize,
    amount: u64,
    ttl_seconds: Option<i32>,
    padding_bytes: usize,
}

impl RequestSpec {
    /// A small request that does not expire during a run.
    pub fn simple(rule: Rule, number: usize) -> Self {
        Self { rule, number, amount: 1, ttl_seconds: None, padding_bytes: 0 }
    }

    pub fn random(rule: Rule, number: usize) -> Self {
        let amount = rand::random_range(1..100);
        let ttl_seconds = rand::random_bool(0.15).then(|| rand::random_range(1..4));
        // A few requests are large enough for a shard's queue to hold them back.
        let padding_bytes = if rand::random_bool(0.06) { pick(&[5 << 10, 130 << 10]) } else { 0 };
        Self { rule, number, amount, ttl_seconds, padding_bytes }
    }

    /// The operations that come before any that a client performs on the request.
    fn initial_operations(&self, granted: bool) -> Vec<OperationRecord> {
        // No client acts on a request before it knows the id, so the submit can be dated before everything.
        let mut records = vec![OperationRecord {
            started: -2,
            finished: -1,
            operation: Operation::Submit { rule: self.rule, granted },
            result: OperationResult::Done,
        }];

        if self.ttl_seconds.is_some() {
            records.push(OperationRecord::possible(0, Operation::Expire));
        }
        if self.rule == Rule::Page {
            records.push(OperationRecord::possible(0, Operation::Escalate));
        }
        if self.rule == Rule::Wire {
            let approves = self.amount <= PEER_APPROVAL_LIMIT;
            records.push(OperationRecord::possible(
                0,
                Operation::Vote { voter: PEER_VOTER, approves, signature: 0 },
            ));
        }
        records
    }
}

/// An operation together with its API request. Sending it twice sends the same bytes.
pub(crate) struct PreparedOperation {
    operation: Operation,
    request: ApiRequest,
}

pub(crate) struct RequestDriver<'a> {
    client: &'a Client,
    tenant: &'a Tenant,
    spec: RequestSpec,
    /// The request, as the response to its submit showed it.
    submitted: Approval,
    arguments: Value,
    /// The number of the last signature. The peer's vote has number 0.
    last_signature: Cell<u32>,
    history: RefCell<RequestHistory>,
}

impl<'a> RequestDriver<'a> {
    /// Submits a request, and retries until a node returns its id.
    pub async fn submit(client: &'a Client, tenant: &'a Tenant, spec: RequestSpec) -> Result<Self> {
        let action = format!("{:?}.{}.{}", spec.rule, tenant.name, spec.number).to_lowercase();
        let arguments = json!({"amount": spec.amount, "padding": "x".repeat(spec.padding_bytes)});
        let build_submit = |attempt: Option<&str>| {
            let body = json!({"action": action, "arguments": arguments, "ttl": spec.ttl_seconds, "attempt": attempt});
            tenant.agent.post("/approvals", body).with_header("idempotency-key", &action)
        };

        // A call that the policy allows is first tried as a submit and a consume in one API call.
        let mut combined_response = None;
        if spec.rule == Rule::Lookup {
            combined_response = Some(client.send(build_submit(Some("attempt0"))).await);
        }
        let response = match &combined_response {
            Some(response) if !response.needs_retry() => response.clone(),
            _ => client.send_with_retries(&tenant.agent, || build_submit(None)).await?,
        };
        let submitted: Approval = response.parse()?;

        let granted = submitted.decided_by.as_ref().is_some_and(|by| by.starts_with("grant:"));
        let history = RefCell::new(RequestHistory {
            id: submitted.id,
            action,
            amount: spec.amount,
            operations: spec.initial_operations(granted),
            receipts: [].into(),
        });
        let driver =
            Self { client, tenant, spec, submitted, arguments, last_signature: Cell::new(0), history };

        if let Some(response) = combined_response {
            driver.record(Operation::Consume { attempt: 0, altered: false }, &response);
        }
        driver.record(Operation::Read, &response);
        Ok(driver)
    }

    /// Reads the request's final state, and returns its history. If the peer has to vote, this waits for that.
    pub async fn finish(self) -> RequestHistory {
        loop {
            let is_final = match self.send(&self.read()).await {
                OperationResult::Unknown => false,
                OperationResult::State { status: Status::Pending, approvers } => {
                    self.spec.rule != Rule::Wire || approvers & PEER_VOTER != 0
                }
                _ => true,
            };
            if is_final {
                return self.history.into_inner();
            }
            sleep_ms(300..800).await;
        }
    }

    pub fn read(&self) -> PreparedOperation {
        PreparedOperation { operation: Operation::Read, request: self.tenant.agent.get(&self.path("")) }
    }

    pub fn cancel(&self) -> PreparedOperation {
        let request = self.tenant.agent.post(&self.path("/cancel"), "{}");
        PreparedOperation { operation: Operation::Cancel, request }
    }

    pub fn approve(&self, voter: &Voter) -> PreparedOperation {
        self.vote(voter, true)
    }

    fn vote(&self, voter: &Voter, approves: bool) -> PreparedOperation {
        self.last_signature.update(|number| number + 1);
        PreparedOperation {
            operation: Operation::Vote { voter: voter.bit, approves, signature: self.last_signature.get() },
            request: self.signed_vote(&voter.credential, approves),
        }
    }

    pub fn consume(&self, attempt: u8) -> PreparedOperation {
        self.consume_with_amount(attempt, self.spec.amount)
    }

    fn consume_with_amount(&self, attempt: u8, amount: u64) -> PreparedOperation {
        let mut arguments = self.arguments.clone();
        arguments["amount"] = amount.into();
        let body = json!({"attempt": format!("attempt{attempt}"), "action": self.submitted.action, "arguments": arguments});

        PreparedOperation {
            operation: Operation::Consume { attempt, altered: amount != self.spec.amount },
            request: self.tenant.agent.post(&self.path("/consume"), body),
        }
    }

    /// Sends an operation once to a random node, and records the result.
    pub async fn send(&self, prepared: &PreparedOperation) -> OperationResult {
        self.send_to(self.client.random_node(), prepared).await
    }

    pub async fn send_to(&self, node: NodeId, prepared: &PreparedOperation) -> OperationResult {
        let response = self.client.send_to(node, prepared.request.clone()).await;
        self.record(prepared.operation, &response)
    }

    fn path(&self, suffix: &str) -> String {
        format!("/approvals/{}{suffix}", self.submitted.id)
    }

    fn signed_vote(&self, credential: &Credential, approves: bool) -> ApiRequest {
        let decision = if approves { "approve" } else { "deny" };
        let request =
            credential.post(&self.path(""), json!({"decision": decision, "digest": self.submitted.digest}));
        self.client.sign_with_target(credential, &self.submitted.id.to_string(), request)
    }

    fn record(&self, operation: Operation, response: &ApiResponse) -> OperationResult {
        let result = parse_result(operation, response).unwrap_or_else(|| {
            self.client.record_invalid_reply(format!(
                "answers: {operation:?} on {} got {} {}",
                self.submitted.id, response.status, response.text
            ));
            OperationResult::Unknown
        });

        let mut history = self.history.borrow_mut();
        // A transient refusal promises no effect. It is left out, so that any effect is a violation.
        if !response.is_transient_refusal() {
            let ApiResponse { started, finished, .. } = *response;
            history.operations.push(OperationRecord { started, finished, operation, result });
        }
        if let Some(receipt) = response.json["receipt"].as_str() {
            history.receipts.insert(receipt.into());
        }
        result
    }
}

/// The random workload.
impl RequestDriver<'_> {
    /// Runs votes and consumes concurrently at random times, and sometimes a cancellation or a call by
    /// `outsider`, who belongs to another tenant.
    pub async fn act_randomly(&self, outsider: &Credential) {
        // A short time scale makes the operations race, and a long one makes them span faults.
        let scale_ms = pick(&[20, 150, 600, 2000]);

        let votes = (0..rand::random_range(2..5)).map(async |_| {
            sleep_ms(0..scale_ms).await;
            self.vote_randomly().await;
        });
        let consumes = (0..rand::random_range(1..4)).map(async |_| {
            sleep_ms(scale_ms / 2 + 20..2 * scale_ms + 100).await;
            self.consume_randomly().await;
        });
        let cancel = async {
            if rand::random_bool(0.15) {
                sleep_ms(0..2 * scale_ms).await;
                self.send_then_maybe_read(&self.cancel()).await;
            }
        };
        let cross_tenant_call = async {
            if rand::random_bool(0.3) {
                sleep_ms(0..2 * scale_ms).await;
                self.expect_hidden_from(outsider).await;
            }
        };
        tokio::join!(join_all(votes), join_all(consumes), cancel, cross_tenant_call);
    }

    async fn vote_randomly(&self) {
        let voter = pick(&self.tenant.voters);
        let vote = self.vote(&voter, rand::random_bool(0.93));
        self.send_then_maybe_read(&vote).await;

        let replays = rand::random_bool(0.2);
        if replays {
            sleep_ms(0..1500).await;
            self.send_then_maybe_read(&vote).await;
        }
    }

    async fn consume_randomly(&self) {
        let attempt = rand::random_range(0..3);
        let alters_amount = rand::random_bool(0.1);
        let amount = self.spec.amount + u64::from(alters_amount);
        self.send_then_maybe_read(&self.consume_with_amount(attempt, amount)).await;
    }

    /// The read probably goes to another node, which tests that a write is visible everywhere at once.
    async fn send_then_maybe_read(&self, prepared: &PreparedOperation) {
        for _ in 0..MAX_TRIES {
            if self.send(prepared).await != OperationResult::Unknown {
                break;
            }
            sleep_ms(10..500).await;
        }
        if rand::random_bool(0.4) {
            self.send(&self.read()).await;
        }
    }

    /// Reads, cancels or votes as another tenant. Any definite response other than 404 is a violation.
    async fn expect_hidden_from(&self, outsider: &Credential) {
        let request = match rand::random_range(0..3) {
            0 => outsider.get(&self.path("")),
            1 => outsider.post(&self.path("/cancel"), "{}"),
            _ => self.signed_vote(outsider, true),
        };
        let response = self.client.send(request).await;

        if !response.needs_retry() && response.refusal_code() != Some(RefusalCode::NotFound) {
            self.client.record_invalid_reply(format!(
                "sealed off: another tenant was told of {}: {}",
                self.submitted.id, response.text
            ));
        }
    }
}

/// Returns `None` if the response is malformed for this operation.
fn parse_result(operation: Operation, response: &ApiResponse) -> Option<OperationResult> {
    if response.needs_retry() {
        return Some(OperationResult::Unknown);
    }

    if let Some(code) = response.refusal_code() {
        let status = match code {
            // The request may now be pending or expired. The next read checks which.
            RefusalCode::QuorumLost => None,
            _ => serde_json::from_value(response.json["status"].clone()).ok(),
        };
        return Some(OperationResult::Refused { code, status });
    }

    match operation {
        Operation::Vote { approves: true, .. } => {
            let decided: Decided = response.parse().ok()?;
            Some(OperationResult::Counted { status: decided.status, approvals: decided.votes })
        }
        Operation::Consume { .. } => {
            response.json["receipt"].is_string().then_some(OperationResult::Released)
        }
        Operation::Read => {
            let request: Approval = response.parse().ok()?;
            let mut approvers: VoterSet = 0;
            for vote in request.votes?.iter().filter(|vote| vote.decision == Decision::Approve) {
                // Adding the bits makes a voter who is listed twice produce a set that the model rejects.
                approvers += 1 << VOTER_NAMES.iter().position(|&name| name == &*vote.by)?;
            }
            Some(OperationResult::State { status: request.status, approvers })
        }
        _ => (response.status == 200).then_some(OperationResult::Done),
    }
}
