//! One request's life: its agent, its voters and a stranger all act on it at once, on any nodes.

use std::cell::{Cell, RefCell};

use anyhow::Result;
use countersign_core::Code;
use countersign_core::approval::wire::{Approval, Decided};
use countersign_core::approval::{Decision, Status};
use futures_util::future::join_all;
use hyper::Method;
use serde_json::{Value, json};

use super::tenant::WIRE_LIMIT;
use super::{Answer, Client, Key, Request, Tenant, pause, pick};
use crate::history::{Act, Event, Outcome, PEER, Rule, Story};

/// How often a call is made while its answers leave doubt.
const TRIES: usize = 2;

pub(super) struct Telling<'a> {
    client: &'a Client,
    tenant: &'a Tenant,
    request: Approval,
    arguments: Value,
    story: RefCell<Story>,
    /// How many signatures its voters have made. The peer's is number 0.
    signatures: Cell<u32>,
}

impl<'a> Telling<'a> {
    /// Submits a request, until it knows the id.
    pub async fn begin(client: &'a Client, tenant: &'a Tenant, rule: Rule, number: usize) -> Result<Self> {
        let (action, amount) =
            (format!("{rule:?}.{}.{number}", tenant.name).to_lowercase(), rand::random_range(1..100));
        let ttl = rand::random_bool(0.15).then(|| rand::random_range(1..4));
        // A few are of the sizes that a shard's queue holds back.
        let padding = "x".repeat(if rand::random_bool(0.06) { pick(&[5 << 10, 130 << 10]) } else { 0 });
        let arguments = json!({"amount": amount, "padding": padding});
        let submit = |attempt: Option<&str>| {
            let body = json!({"action": action, "arguments": arguments, "ttl": ttl, "attempt": attempt});
            let mut request = tenant.agent.request(Method::POST, "/approvals", body);
            request.headers.push(("idempotency-key", action.clone()));
            request
        };
        let at_once =
            if rule == Rule::Lookup { Some(client.call(submit(Some("attempt0"))).await) } else { None };
        let answer = match at_once.clone().filter(|answer| !answer.is_doubtful()) {
            Some(answer) => answer,
            None => client.insist(&tenant.agent, || submit(None)).await?,
        };
        let request: Approval = serde_json::from_str(&answer.text)?;

        // Nothing else is called before the id is known, so the submit can stand before all the rest.
        let granted = request.decided_by.as_ref().is_some_and(|by| by.starts_with("grant:"));
        let submitted =
            Event { called: -2, answered: -1, act: Act::Submit { rule, granted }, outcome: Outcome::Done };
        let peer = Act::Vote { voter: PEER, approves: amount <= WIRE_LIMIT, signature: 0 };
        let possible = ttl.map(|_| Act::Expire).into_iter().chain((rule == Rule::Wire).then_some(peer));
        let events = [submitted].into_iter().chain(possible.map(|act| Event::possible(0, act))).collect();
        let story = RefCell::new(Story { id: request.id, action, amount, events, receipts: [].into() });
        let telling = Self { client, tenant, request, arguments, story, signatures: Cell::new(0) };
        if let Some(answer) = at_once {
            telling.note(Act::Consume { attempt: 0, altered: false }, &answer);
        }
        telling.note(Act::Read, &answer);
        Ok(telling)
    }

    /// Has everyone act, each after a wait of its own. `stranger` is another tenant's owner.
    pub async fn unfold(&self, stranger: &Key) {
        let tempo = pick(&[20, 150, 600, 2000]);
        let votes = (0..rand::random_range(2..5)).map(async |_| {
            pause(0..tempo).await;
            self.vote().await;
        });
        let consumes = (0..rand::random_range(1..4)).map(async |_| {
            pause(tempo / 2 + 20..2 * tempo + 100).await;
            self.consume().await;
        });
        let cancel = async {
            if rand::random_bool(0.15) {
                pause(0..2 * tempo).await;
                self.act(Act::Cancel, self.tenant.agent.request(Method::POST, &self.path("/cancel"), "{}"))
                    .await;
            }
        };
        let pry = async {
            if rand::random_bool(0.3) {
                pause(0..2 * tempo).await;
                self.pry(stranger).await;
            }
        };
        tokio::join!(join_all(votes), join_all(consumes), cancel, pry);
    }

    /// Reads it a last time, once the peer has had its say if it was asked.
    pub async fn end(self) -> Story {
        loop {
            match self.note(Act::Read, &self.client.call(self.tenant.agent.get(&self.path(""))).await) {
                Outcome::Unknown => {}
                Outcome::Shown(Status::Pending, voters)
                    if &*self.request.rule == "wire" && voters & PEER == 0 => {}
                _ => return self.story.into_inner(),
            }
            pause(300..800).await;
        }
    }

    fn path(&self, rest: &str) -> String {
        format!("/approvals/{}{rest}", self.request.id)
    }

    fn ballot(&self, key: &Key, approves: bool) -> Request {
        let body =
            json!({"decision": if approves { "approve" } else { "deny" }, "digest": self.request.digest});
        self.client.sign(key, &self.request.id.to_string(), key.request(Method::POST, &self.path(""), body))
    }

    async fn vote(&self) {
        let ((voter, key), approves) = (pick(&self.tenant.voters), rand::random_bool(0.93));
        self.signatures.update(|made| made + 1);
        let (act, ballot) =
            (Act::Vote { voter, approves, signature: self.signatures.get() }, self.ballot(&key, approves));
        self.act(act, ballot.clone()).await;
        if rand::random_bool(0.2) {
            pause(0..1500).await;
            self.act(act, ballot).await;
        }
    }

    async fn consume(&self) {
        let (attempt, altered) = (rand::random_range(0..3), rand::random_bool(0.1));
        let mut arguments = self.arguments.clone();
        arguments["amount"] = (self.story.borrow().amount + u64::from(altered)).into();
        let body = json!({"attempt": format!("attempt{attempt}"), "action": self.request.action, "arguments": arguments});
        let request = self.tenant.agent.request(Method::POST, &self.path("/consume"), body);
        self.act(Act::Consume { attempt, altered }, request).await;
    }

    /// Makes a call, and then often looks for its effect on any node.
    async fn act(&self, act: Act, request: Request) {
        for _ in 0..TRIES {
            if self.note(act, &self.client.call(request.clone()).await) != Outcome::Unknown {
                break;
            }
            pause(10..500).await;
        }
        if rand::random_bool(0.4) {
            self.note(Act::Read, &self.client.call(self.tenant.agent.get(&self.path(""))).await);
        }
    }

    async fn pry(&self, stranger: &Key) {
        let request = match rand::random_range(0..3) {
            0 => stranger.get(&self.path("")),
            1 => stranger.request(Method::POST, &self.path("/cancel"), "{}"),
            _ => self.ballot(stranger, true),
        };
        let answer = self.client.call(request).await;
        if !answer.is_doubtful() && answer.code() != Some(Code::NotFound) {
            self.client.wrong(format!(
                "sealed off: another tenant was told of {}: {}",
                self.request.id, answer.text
            ));
        }
    }

    fn note(&self, act: Act, answer: &Answer) -> Outcome {
        let outcome = outcome_of(act, answer).unwrap_or_else(|| {
            self.client.wrong(format!(
                "answers: {act:?} on {} got {} {}",
                self.request.id, answer.status, answer.text
            ));
            Outcome::Unknown
        });
        let mut story = self.story.borrow_mut();
        // One that was put off is left out, so that any effect that it had cannot be explained.
        if !answer.is_put_off() {
            story.events.push(Event { called: answer.called, answered: answer.answered, act, outcome });
        }
        story.receipts.extend(answer.json["receipt"].as_str().map(String::from));
        outcome
    }
}

fn outcome_of(act: Act, answer: &Answer) -> Option<Outcome> {
    Some(match (act, answer.code()) {
        _ if answer.is_doubtful() => Outcome::Unknown,
        // Whether it is then pending or expired is for the next read to show.
        (_, Some(Code::QuorumLost)) => Outcome::Refused(Code::QuorumLost, None),
        (_, Some(code)) => Outcome::Refused(code, serde_json::from_value(answer.json["status"].clone()).ok()),
        (Act::Vote { approves: true, .. }, None) => {
            let Decided { status, votes, .. } = serde_json::from_str(&answer.text).ok()?;
            Outcome::Counted(status, votes)
        }
        (Act::Consume { .. }, None) => Value::as_str(&answer.json["receipt"]).map(|_| Outcome::Released)?,
        (Act::Read, None) => {
            let Approval { status, votes, .. } = serde_json::from_str(&answer.text).ok()?;
            let approvals = votes?.into_iter().filter(|vote| vote.decision == Decision::Approve);
            let names = ["approver1", "approver2", "approver3", "peer:partner"];
            let bits =
                approvals.map(|vote| names.iter().position(|name| *name == &*vote.by).map(|at| 1u8 << at));
            Outcome::Shown(status, bits.sum::<Option<u8>>()?)
        }
        (_, None) => (answer.status == 200).then_some(Outcome::Done)?,
    })
}
