//! A request's life, as calls.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use countersign_core::approval::wire::{
    Approval, ApprovalList, BatchBody, BatchReply, ConsumeBody, Consumed, Decided, Integrity, ListQuery,
    OutcomeBody, PendingList, PendingQuery, SubmitBody,
};
use countersign_core::approval::{
    self, Ballot, Consume, Decide, Decision, Report, Request, Showing, Status, Submit, receipt,
};
use countersign_core::identity::{Caller, Placement, Principal, SignedCall, Tenant, authenticate};
use countersign_core::machine::{Called, Op, Reply, Signed};
use countersign_core::policy::{Policy, Verdict};
use countersign_core::state::{View, table};
use countersign_core::{Code, Id, Label, Result, json};
use tokio::time::Instant;

use super::Desk;
use crate::Subscription;
use crate::approval::Collect;
use crate::store::Snapshot;
use crate::tenant::{Long, Tenancy};

/// How many calls of one tenant may wait on requests at once: well below what one node can relay.
const WAITER_LIMIT: u64 = 10_000;

fn show<T>(
    tenancy: &Tenancy,
    (view, tenant): (View<'_>, &Tenant),
    reader: &Principal,
    show: impl FnOnce(Showing<'_>) -> Result<T>,
) -> Result<T> {
    show(Showing { view, tenant, roster: &*tenancy.roster(view)?, reader })
}

impl Desk {
    /// The request `id` after a command that named it, with its receipt if that `released` one. What
    /// was done is told even if the tenant has since been paused for a move.
    pub(super) async fn render(&self, id: Id, released: bool) -> Result<Approval> {
        let state = self.tenancy().ground.store.read();
        let request = approval::find(state.view(self.tenant_id()), id)?.ok_or_else(Placement::elsewhere)?;
        let receipt = if released { receipt::sign(&request, self.key()?) } else { None };
        Ok(Approval { receipt, ..self.whole(state, request, self.caller.clone()).await? })
    }

    fn whole(
        &self,
        state: Arc<Snapshot>,
        request: Request,
        reader: Arc<Caller>,
    ) -> impl Future<Output = Result<Approval>> {
        let (tenancy, tenant) = (self.tenancy().clone(), self.tenant.clone());
        let bytes = request.size as usize;
        let job = move || {
            show(&tenancy, (state.view(tenancy.id), &tenant), &reader.principal, |showing| {
                showing.whole(request)
            })
        };
        self.work(bytes, job)
    }

    /// Gives the request, and whether it is new.
    pub async fn submit(
        &self,
        body: SubmitBody,
        idempotency_key: Option<Label>,
        agent_id: Option<Label>,
    ) -> Result<(Approval, bool)> {
        let prepare = async |policy: Arc<Policy>| {
            let size = body.arguments.as_ref().map_or(0, |arguments| arguments.as_str().len());
            let size = if policy.is_costly_for(&body.action) { usize::MAX } else { size };
            let (body, key, agent_id, salt) =
                (body.clone(), idempotency_key.clone(), agent_id.clone(), self.station().host.random());
            let (caller, tenant) = (self.caller.clone(), self.tenant.name.clone());
            let job = move || {
                Submit::prepare(
                    body,
                    key.as_ref(),
                    (&caller.principal, agent_id.as_ref()),
                    (&tenant, &policy),
                    salt,
                )
            };
            let submit = self.work(size, job).await?;
            self.read(|view| {
                submit.check_ahead(view, &self.tenant.settings.quotas, self.station().host.now())
            })?;
            Ok(self.called(Called::Submit(Box::new(submit))))
        };
        match self.judged(prepare).await? {
            Reply::Submitted { id, created, released } => Ok((self.render(id, released).await?, created)),
            other => other.unexpected(),
        }
    }

    /// The request `id`, as soon as it is not pending or `wait` is over.
    pub async fn show(&self, id: Id, wait: Duration) -> Result<Approval> {
        let (tenancy, deadline) = (self.tenancy(), Instant::now() + wait);
        let _seat = tenancy
            .waiters
            .take(WAITER_LIMIT)
            .ok_or_else(|| Code::Overloaded.because("too many calls are waiting: try again shortly"))?;
        loop {
            self.catch_up().await?;
            let over = Instant::now() >= deadline || !tenancy.is_current();
            let (reader, request, tenant) = self.read(|view| {
                let reader = authenticate(view, self.caller.credential.id, self.station().host.now())?;
                approval::find_visible(view, &reader.principal, id)
                    .and_then(|request| Ok((reader, request, view.tenant()?)))
            })?;
            if over || request.status != Status::Pending {
                let drifted = request.policy_version != tenant.policy_version;
                return Ok(Approval {
                    drifted,
                    ..self.whole(tenancy.ground.store.read(), request, Arc::new(reader)).await?
                });
            }
            drop((reader, request, tenant));
            tokio::time::timeout_at(deadline, self.resident.collector.ask(|reply| Collect::Wait(id, reply)))
                .await
                .unwrap_or(Ok(()))?;
        }
    }

    /// Today's verdict on the request `id`, if it is open and the one that it holds is older.
    async fn new_verdict(&self, id: Id, policy: Arc<Policy>) -> Result<Option<Verdict>> {
        if policy.version() == 0 {
            return Ok(None);
        }
        match self.read(|view| view.get(table::OPEN, &id))? {
            Some(request)
                if request.verdict.version != policy.version()
                    && request.is_visible_to(&self.caller.principal) =>
            {
                self.compute(move |view, _| request.new_verdict(view, &policy)).await
            }
            _ => Ok(None),
        }
    }

    /// Casts the vote in `call`, whose target is the request's id.
    pub async fn decide(&self, call: SignedCall) -> Result<(Decided, Decision)> {
        let (body, id) = (call.body.clone(), call.target.parse::<Id>().ok());
        let verified = self.verify(call, id).await?;
        let ballot = Ballot::read(&body, verified.evidence().public_key.is_some());
        let (ballot, id) = match ballot.and_then(|ballot| Ok((ballot, id.ok_or_else(Request::unknown)?))) {
            Ok(read) => read,
            Err(refusal) => return Err(self.refuse(verified, refusal).await),
        };
        let prepare = async |policy| {
            let decide = Decide { id, ballot: ballot.clone(), verdict: self.new_verdict(id, policy).await? };
            Ok(Op::Signed(Box::new(verified.clone()), Box::new(Signed::Decide(Box::new(decide)))))
        };
        match self.spent(&verified, self.judged(prepare).await)? {
            Reply::Decided(decided) => Ok((decided, ballot.decision)),
            other => other.unexpected(),
        }
    }

    pub async fn decide_all(&self, batch: BatchBody) -> Result<BatchReply> {
        let (calls, mut reply) = (batch.into_calls()?, BatchReply::default());
        self.integrity()?;
        for call in calls {
            let id = call.target.clone();
            // Once the shard is out of reach, each further entry would only wait as long again.
            let decided = match reply.summary.unknown {
                0 => self.decide(call).await,
                _ => Code::Overloaded
                    .refuse("this was not tried, as the entry before it got no answer: send it again"),
            };
            reply.add(id, decided);
        }
        Ok(reply)
    }

    pub async fn consume(&self, id: Id, body: Bytes) -> Result<Consumed> {
        let consume = self
            .work(body.len(), move || Ok(Consume::prepare(id, json::read_body::<ConsumeBody>(&body)?)))
            .await?;
        let prepare = async |policy| {
            let mut consume = consume.clone();
            consume.verdict = self.new_verdict(id, policy).await?;
            Ok(self.called(Called::Consume(Box::new(consume))))
        };
        self.judged(prepare).await?;
        let mut request = self.render(id, true).await?;
        let receipt = request.receipt.take().ok_or_else(Request::unknown)?;
        Ok(Consumed { receipt, mode: consume.mode, request })
    }

    pub async fn report(&self, id: Id, body: OutcomeBody) -> Result<Approval> {
        self.call(Called::Report(Report::prepare(id, body)?)).await?;
        self.render(id, false).await
    }

    pub async fn cancel(&self, id: Id, reason: Option<String>) -> Result<Approval> {
        self.call(Called::Cancel { id, reason }).await?;
        self.render(id, false).await
    }

    pub async fn end_session(&self, session: Label) -> Result<()> {
        while self.call(Called::EndSession(session.clone())).await? == Reply::More {}
        Ok(())
    }

    /// Lists by `list`, or gives what `empty` makes of the reasons why the tenant cannot be trusted.
    async fn listing<T: Send + 'static>(
        &self,
        list: impl FnOnce(Showing<'_>) -> Result<T> + Send + 'static,
        empty: impl FnOnce(Integrity) -> T,
    ) -> Result<T> {
        let reader = self.caller.principal.clone();
        let listed = async {
            self.catch_up().await?;
            self.tenancy()
                .at_length(Long::Scan, move |tenancy| {
                    tenancy.read(|view| show(tenancy, (view, &view.tenant()?), &reader, list))
                })
                .await
        };
        match listed.await {
            Err(fault) if fault.code == Code::IntegrityFailed => {
                Ok(empty(Integrity { ok: false, reasons: vec![fault.message] }))
            }
            listed => listed,
        }
    }

    pub async fn list(&self, query: ListQuery) -> Result<ApprovalList> {
        let filters = query.normalised()?;
        self.listing(move |showing| showing.list(&query), |integrity| ApprovalList::empty(filters, integrity))
            .await
    }

    pub async fn pending(&self, query: PendingQuery) -> Result<PendingList> {
        let empty = |integrity| PendingList { count: 0, next: None, pending: Vec::new(), integrity };
        self.listing(move |showing| showing.pending(&query), empty).await
    }

    pub fn subscribe(&self, last_event_id: Option<&str>) -> Result<Subscription> {
        Subscription::open(
            self.resident.clone(),
            self.caller.credential.reference(),
            &self.tenant,
            last_event_id,
        )
    }
}
