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

use super::CallContext;
use crate::Subscription;
use crate::admission::WAIT_LIMIT;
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

impl CallContext {
    /// The request `id` after a command that named it, with its receipt if that `released` one. What
    /// was done is told even if the tenant has since been paused for a move.
    pub(super) async fn render(&self, id: Id, released: bool) -> Result<Approval> {
        let state = self.tenancy().ground.store.read();
        let request = approval::find(state.view(self.tenant_id()), id)?.ok_or_else(Placement::elsewhere)?;
        let receipt = if released { receipt::sign(&request, self.tenant_key()?) } else { None };
        self.expect_reply(request.size as usize, WAIT_LIMIT).await?;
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
        self.offload_if_large(bytes, job)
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
                (body.clone(), idempotency_key.clone(), agent_id.clone(), self.node_context().host.random());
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
            let submit = self.offload_if_large(size, job).await?;
            self.read(|view| {
                submit.check_ahead(view, &self.tenant.settings.quotas, self.node_context().host.now())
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
        let mut seat = None;
        loop {
            self.catch_up().await?;
            let over = Instant::now() >= deadline || !tenancy.is_current();
            let (reader, request, tenant) = self.read(|view| {
                let reader = authenticate(view, self.caller.credential.id, self.node_context().host.now())?;
                approval::find_visible(view, &reader.principal, id)
                    .and_then(|request| Ok((reader, request, view.tenant()?)))
            })?;
            if over || request.status != Status::Pending {
                let (drifted, state) =
                    (request.policy_version != tenant.policy_version, tenancy.ground.store.read());
                self.expect_reply(request.size as usize, WAIT_LIMIT).await?;
                return Ok(Approval { drifted, ..self.whole(state, request, Arc::new(reader)).await? });
            }
            // A call that waits takes no room from those that work.
            drop((reader, request, tenant, self.vacate()));
            seat = seat.or_else(|| tenancy.waiters.take(WAITER_LIMIT));
            if seat.is_none() {
                return Code::Overloaded.refuse("too many calls are waiting: try again shortly");
            }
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

    pub async fn decide_batch(&self, batch: BatchBody) -> Result<BatchReply> {
        let (calls, mut reply) = (batch.into_calls()?, BatchReply::default());
        self.check_integrity()?;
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
            .offload_if_large(body.len(), move || {
                Ok(Consume::prepare(id, json::read_body::<ConsumeBody>(&body)?))
            })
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
        self.execute(Called::Report(Report::prepare(id, body)?)).await?;
        self.render(id, false).await
    }

    pub async fn cancel(&self, id: Id, reason: Option<String>) -> Result<Approval> {
        self.execute(Called::Cancel { id, reason }).await?;
        self.render(id, false).await
    }

    pub async fn end_session(&self, session: Label) -> Result<()> {
        while self.execute(Called::EndSession(session.clone())).await? == Reply::More {}
        Ok(())
    }

    /// Lists by `list`, or gives what `empty` makes of the reasons why the tenant cannot be trusted.
    /// A page is encoded in the same turn, so that no line of them can form.
    async fn listing<T: 'static, U: Send + 'static>(
        &self,
        list: impl FnOnce(Showing<'_>) -> Result<T> + Send + 'static,
        empty: impl FnOnce(Integrity) -> T,
        encode: fn(&T) -> U,
    ) -> Result<U> {
        let reader = self.caller.principal.clone();
        let listed = async {
            self.catch_up().await?;
            let job = move |tenancy: &Tenancy| {
                let page = tenancy.read(|view| show(tenancy, (view, &view.tenant()?), &reader, list))?;
                Ok(encode(&page))
            };
            self.tenancy().at_length(Long::Scan, job).await
        };
        match listed.await {
            Err(fault) if fault.code == Code::IntegrityFailed => {
                Ok(encode(&empty(Integrity { ok: false, reasons: vec![fault.message] })))
            }
            listed => listed,
        }
    }

    pub async fn list<U: Send + 'static>(
        &self,
        query: ListQuery,
        encode: fn(&ApprovalList) -> U,
    ) -> Result<U> {
        let filters = query.normalised()?;
        let empty = |integrity| ApprovalList::empty(filters, integrity);
        self.listing(move |showing| showing.list(&query), empty, encode).await
    }

    pub async fn list_pending<U: Send + 'static>(
        &self,
        query: PendingQuery,
        encode: fn(&PendingList) -> U,
    ) -> Result<U> {
        let empty = |integrity| PendingList { count: 0, next: None, pending: Vec::new(), integrity };
        self.listing(move |showing| showing.pending(&query), empty, encode).await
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
