//! The last word on a request: its outcome, a cancellation, or the end of its session.

use serde::{Deserialize, Serialize};

use super::consume::find_own;
use super::lifecycle::{self, Cause};
use super::submit::check_text;
use super::wire::OutcomeBody;
use super::{OutcomeState, Request, Status, find_visible};
use crate::audit::{AuditEvent, Entry};
use crate::identity::{Principal, Role};
use crate::policy::grant;
use crate::state::{Txn, table};
use crate::{Code, Id, Label, Result};

/// How many requests one command cancels. A longer session takes several.
const SESSION_CHUNK: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    id: Id,
    body: OutcomeBody,
}

impl Report {
    pub fn prepare(id: Id, body: OutcomeBody) -> Result<Self> {
        if body.state == OutcomeState::Unknown {
            return Code::Invalid.refuse("state: use succeeded or failed");
        }
        check_text("detail", body.detail.as_ref())?;
        Ok(Self { id, body })
    }

    pub(crate) fn apply(&self, txn: &mut Txn<'_>, principal: &Principal) -> Result<()> {
        let mut request = find_own(txn, principal, self.id)?;
        let OutcomeBody { attempt, state, detail } = self.body.clone();
        let Some(release) = &mut request.release else {
            return request.conflict(
                Code::NotApproved,
                format!("the request is {}: consume it before reporting", request.status),
            );
        };
        if release.attempt != attempt {
            return request.conflict(
                Code::AlreadyConsumed,
                "another attempt consumed this request, and only that one may report",
            );
        }
        if (release.outcome, &release.detail) == (state, &detail) {
            return Ok(());
        }
        if release.outcome != OutcomeState::Unknown {
            return request
                .conflict(Code::Conflict, "a different outcome has been reported, and it cannot be changed");
        }
        (release.outcome, release.detail) = (state, detail);
        let entry =
            Entry { attempt: Some(attempt), outcome: Some(state), ..Entry::new(AuditEvent::OutcomeReported) };
        lifecycle::log(txn, &mut request, entry);
        lifecycle::save(txn, &mut request);
        Ok(())
    }
}

pub(crate) fn cancel(
    txn: &mut Txn<'_>,
    principal: &Principal,
    id: Id,
    reason: Option<&String>,
) -> Result<()> {
    check_text("reason", reason)?;
    let mut request = find_visible(txn.view(), principal, id)?;
    if request.requester.serial != principal.serial {
        principal.need(Role::Operator)?;
    }
    lifecycle::catch_up(txn, &mut request)?;
    if !request.status.is_open() {
        return request.conflict(Code::NotPending, format!("the request is already {}", request.status));
    }
    withdraw(txn, &mut request, principal.name.to_label(), reason.cloned())
}

pub(crate) fn withdraw(
    txn: &mut Txn<'_>,
    request: &mut Request,
    by: Label,
    reason: Option<String>,
) -> Result<()> {
    lifecycle::end(txn, request, Status::Cancelled, by, reason, Cause::OTHER)?;
    lifecycle::save(txn, request);
    Ok(())
}

/// Cancels some of a session's open requests, and ends its grants. Says whether more are left.
pub(crate) fn end_session(txn: &mut Txn<'_>, principal: &Principal, session: &Label) -> Result<bool> {
    principal.need(Role::Agent)?;
    let rows = txn.view().rows_under(table::SESSIONS, &lifecycle::session_key(principal.serial, session));
    let open = rows.up_to(SESSION_CHUNK)?;
    for ((.., id), ()) in &open {
        let mut request = txn.view().expect(table::OPEN, id)?;
        lifecycle::catch_up(txn, &mut request)?;
        if request.status.is_open() {
            withdraw(txn, &mut request, principal.name.to_label(), Some("its session ended".into()))?;
        }
    }
    grant::end_session(txn, principal.serial, session)?;
    Ok(open.len() == SESSION_CHUNK)
}
