//! The commands that finish a request: reporting its outcome, cancelling it, and ending its session.

use minicbor::{Decode, Encode};

use super::consume::load_own_request;
use super::{indexes, record, transitions};
use crate::api::OutcomeBody;
use crate::base::text::check_text_length;
use crate::commands::grant;
use crate::model::{AuditEvent, CommandOutput, Entry, OutcomeState, Principal, Role};
use crate::state::{Txn, table};
use crate::{Error, Id, Label, RefusalCode, Result};

/// How many of a session's requests one command cancels.
const SESSION_CHUNK: usize = 256;

#[derive(Clone, Debug, Encode, Decode)]
pub struct ReportOutcome {
    #[n(0)]
    id: Id,
    #[n(1)]
    attempt: Label,
    #[n(2)]
    state: OutcomeState,
    #[n(3)]
    detail: Option<String>,
}

impl ReportOutcome {
    pub fn prepare(id: Id, OutcomeBody { attempt, state, detail }: OutcomeBody) -> Result<Self> {
        if state == OutcomeState::Unknown {
            return Err(Error::invalid("state: use succeeded or failed"));
        }
        check_text_length("detail", detail.as_deref())?;
        Ok(Self { id, attempt, state, detail })
    }

    pub(crate) fn apply(&self, txn: &mut Txn<'_>, principal: &Principal) -> Result<()> {
        let mut request = load_own_request(txn, principal, self.id)?;
        let mut detail = self.detail.clone();
        if request.is_erased() && detail.is_some() {
            // The detail is not stored, but this command has put it in the journal.
            detail = None;
            txn.erases = true;
        }

        let Some(release) = &mut request.release else {
            let message = format!("the request is {}: consume it before reporting", request.status);
            return Err(request.conflict(RefusalCode::NotApproved, message));
        };
        if release.attempt != self.attempt {
            let message = "another attempt consumed this request, and only that one may report";
            return Err(request.conflict(RefusalCode::AlreadyConsumed, message));
        }
        if release.outcome == self.state && release.detail == detail {
            return Ok(());
        }
        if release.outcome != OutcomeState::Unknown {
            let message = "a different outcome has been reported, and it cannot be changed";
            return Err(request.conflict(RefusalCode::Conflict, message));
        }

        release.outcome = self.state;
        release.detail = detail;
        let entry = Entry {
            attempt: Some(self.attempt.clone()),
            outcome: Some(self.state),
            ..Entry::new(AuditEvent::OutcomeReported)
        };
        record::log(txn, &mut request, entry);
        record::save(txn, &mut request);
        Ok(())
    }
}

pub(crate) fn cancel(txn: &mut Txn<'_>, principal: &Principal, id: Id, reason: Option<&str>) -> Result<()> {
    check_text_length("reason", reason)?;
    let mut request = txn.view().visible_request(principal, id)?;
    if request.requester.serial != principal.serial {
        principal.require_role(Role::Operator)?;
    }
    transitions::apply_deadlines(txn, &mut request)?;
    if !request.status.is_open() {
        let message = format!("the request is already {}", request.status);
        return Err(request.conflict(RefusalCode::NotPending, message));
    }
    transitions::cancel(txn, &mut request, principal.name.to_label(), reason)
}

/// Cancels one chunk of a session's open requests, and ends one chunk of the decisions remembered for it.
pub(crate) fn end_session(
    txn: &mut Txn<'_>,
    principal: &Principal,
    session: &Label,
) -> Result<CommandOutput> {
    principal.require_role(Role::Agent)?;
    grant::complete_session_index(txn)?;

    let mut more_to_do = false;
    let ids = indexes::open_in_session(txn, principal.serial, session, SESSION_CHUNK)?;
    for id in &ids {
        if txn.is_full() {
            more_to_do = true;
            break;
        }
        let mut request = txn.view().require(table::OPEN, id)?;
        transitions::apply_deadlines(txn, &mut request)?;
        if request.status.is_open() {
            transitions::cancel(txn, &mut request, principal.name.to_label(), Some("its session ended"))?;
        }
    }
    more_to_do |= grant::end_for_session(txn, principal.serial, session)?;
    Ok(CommandOutput::after_chunk(more_to_do || ids.len() == SESSION_CHUNK))
}
