//! Lets a repeated tool call resume the approval request that an earlier call left pending.
//!
//! A host gives a hook or an MCP tool about a minute, and people often take longer to decide. The call
//! then fails with a message that asks the agent to repeat it. The repeat may run in another process,
//! so the request's idempotency key is saved on disk, in a [ticket](super::tickets).

use anyhow::{Result, anyhow, ensure};
use countersign_actors::BODY_LIMIT;
use countersign_core::RefusalCode;
use countersign_core::api::SubmitBody;
use countersign_core::model::Status;
use futures_util::future::BoxFuture;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::gate::{Gate, GateError, Progress, Release};
use super::tickets::{LockedTicket, Ticket, TicketStore};
use super::{ApiResponse, Client, random_label};

/// Where to look for earlier calls with the same credential and body.
#[derive(Clone, Copy)]
pub enum ResumeScope {
    Session,
    AnySession,
}

/// Waits until `deadline` for the release of the call in `body`, resuming an earlier request for the
/// same call if there is one. The text of an error is meant for the agent.
///
/// If there is no earlier request and the policy allows the call, this takes one round trip and writes no file.
/// Dropping the future leaves the request open.
#[inline(never)]
pub fn wait_for_release<'a>(
    client: &'a Client,
    body: &'a SubmitBody,
    scope: ResumeScope,
    deadline: Instant,
    on_progress: &'a mut (dyn FnMut(Progress<'_>) + Send),
) -> BoxFuture<'a, Result<Release>> {
    Box::pin(async move {
        // A node closes the connection on a larger body. That can look like a lost response, and would be
        // retried until the deadline.
        let size = body.arguments.as_ref().map_or(0, |arguments| arguments.as_str().len());
        ensure!(size <= BODY_LIMIT, "the call is over the 1 MiB that a node takes: make it in parts");

        let tickets = TicketStore::for_call(client, body, scope)?;
        let call = ResumableCall { client, body, tickets, deadline };
        for ticket in call.earlier_tickets().await {
            let Some(locked) = call.tickets.try_lock(ticket) else { continue };
            let outcome = call.run_gate(Some(locked), on_progress).await;
            if !outcome.is_stale {
                return outcome.result;
            }
        }
        call.run_gate(None, on_progress).await.result
    })
}

struct ResumableCall<'a> {
    client: &'a Client,
    body: &'a SubmitBody,
    tickets: TicketStore,
    deadline: Instant,
}

struct GateOutcome {
    result: Result<Release>,
    /// Whether a resumed request turned out to be of no use to this call, which should try another.
    is_stale: bool,
}

impl ResumableCall<'_> {
    /// Lists the tickets that earlier calls left: approved requests first, and then the oldest first.
    async fn earlier_tickets(&self) -> Vec<Ticket> {
        let tickets = self.tickets.list();
        if tickets.len() < 2 {
            return tickets;
        }

        let client = &self.client.with_deadline(self.deadline);
        let lookups = tickets.into_iter().map(|ticket| async move {
            let request = client.get_approval(ticket.request_id).await;
            let is_approved = request.is_ok_and(|request| request.status == Status::Approved);
            (!is_approved, ticket)
        });
        let mut ranked = join_all(lookups).await;
        ranked.sort();
        ranked.into_iter().map(|(_, ticket)| ticket).collect()
    }

    /// An idempotency key is honoured only for the same body, so this keeps the earlier summary and session.
    async fn body_to_resume(&self, ticket: &Ticket) -> SubmitBody {
        match self.client.get_approval(ticket.request_id).await {
            Ok(ApiResponse { value: earlier, .. }) => {
                let session = self.body.session.as_ref().map(|_| earlier.session);
                SubmitBody { summary: earlier.summary, session, ..self.body.clone() }
            }
            // The submit will meet the same error, and report it.
            Err(_) => self.body.clone(),
        }
    }

    /// Waits on the request of the `resumed` ticket, or on a new request if that is `None`. Afterwards a
    /// ticket remains only if the request may still be open.
    async fn run_gate(
        &self,
        resumed: Option<LockedTicket>,
        on_progress: &mut (dyn FnMut(Progress<'_>) + Send),
    ) -> GateOutcome {
        let (key, body) = match &resumed {
            Some(locked) => {
                (locked.ticket.idempotency_key.clone(), self.body_to_resume(&locked.ticket).await)
            }
            None => (random_label(), self.body.clone()),
        };
        let mut gate = Gate::with_idempotency_key(self.client.clone(), body, key.clone());

        // A new request gets a ticket once it is seen to be pending. Failing to write the ticket does not
        // stop the wait, so that error is kept for later.
        let mut ticket = resumed.map(Ok);
        let mut was_pending = false;
        let result = gate
            .wait_for_release(Some(self.deadline), |progress| {
                if let Progress::Pending { request, .. } = progress {
                    was_pending = true;
                    if ticket.is_none() {
                        let new_ticket = Ticket { request_id: request.id, idempotency_key: key.clone() };
                        ticket = Some(self.tickets.create(new_ticket));
                    }
                }
                on_progress(progress);
            })
            .await;

        let is_stale = result.as_ref().is_err_and(|error| is_stale(error, was_pending));
        let result = match result {
            Err(error @ GateError::StillPending { .. }) => Err(match ticket {
                Some(Err(cause)) => anyhow!("{error}, but no later call can pick that request up: {cause:#}"),
                _ => anyhow!("{error} - once it is approved, make exactly the same call again"),
            }),
            Err(error @ (GateError::Unreachable(_) | GateError::Client(_))) if !is_stale => Err(error.into()),
            finished => {
                if matches!(finished, Err(GateError::SimulateOnly)) {
                    // If cancelling fails, the request expires. It can never be released for execution.
                    let _ = gate.cancel("a tool call cannot be simulated").await;
                }
                if let Some(Ok(ticket)) = ticket {
                    ticket.delete();
                }
                finished.map_err(Into::into)
            }
        };
        GateOutcome { result, is_stale }
    }
}

/// Whether `error` concerns an earlier call only, and so is not an answer to the current call.
fn is_stale(error: &GateError, was_pending: bool) -> bool {
    match error {
        // A denial is reported once even if it predates this call, because its reason is for the agent.
        GateError::Closed(request) => request.status != Status::Denied && !was_pending,
        GateError::AlreadyConsumed => true,
        GateError::Client(error) => {
            matches!(error.code(), Some(RefusalCode::IdempotencyConflict | RefusalCode::Erased))
        }
        GateError::StillPending { .. } | GateError::SimulateOnly | GateError::Unreachable(_) => false,
    }
}
