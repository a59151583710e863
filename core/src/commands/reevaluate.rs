//! Judging the open requests again after the policy or the voters have changed, one chunk at a time.
//!
//! This only keeps what people see up to date. A vote and a consume evaluate their own request again, so
//! nothing is released on an old verdict while a re-evaluation is under way.

use minicbor::{Decode, Encode};

use super::approval::transitions::{self, Cause};
use super::approval::{evaluation, record};
use super::outbox::peers::{self, Audience};
use super::{admin, quorum};
use crate::model::{Authority, DECIDED_BY_SWEEPER, Reevaluation, Request, RequestKind, Status, Verdict};
use crate::policy::Policy;
use crate::state::{Txn, View, table};
use crate::{Id, Result};

/// The most requests that one command judges, so that other tenants' commands can run in between.
const CHUNK_SIZE: usize = 128;
/// A chunk also ends at this many bytes of requests, because judging a request may read its arguments.
const CHUNK_BYTES: u64 = 1 << 20;
/// What a request counts for if its rules are costly, so that a chunk for an old policy ends soon.
const COSTLY_REQUEST_BYTES: u64 = CHUNK_BYTES / 16;

#[derive(Clone, Debug, Encode, Decode)]
pub struct ReevaluationChunk {
    /// The progress that this chunk continues from.
    #[n(0)]
    progress: Reevaluation,
    /// Each request, with its new verdict if it needs one.
    #[n(1)]
    requests: Vec<(Id, Option<Verdict>)>,
    /// Whether more requests may follow. In format 1, a full chunk meant that.
    #[n(2)]
    has_more: Option<bool>,
}

/// A mirror that its home has approved only follows that home, so our policy has no say in it.
pub(super) fn follows_home(request: &Request) -> bool {
    request.status == Status::Approved && request.authority == Some(Authority::Home)
}

impl ReevaluationChunk {
    /// Judges the next chunk, if a re-evaluation is under way.
    pub fn prepare(view: View<'_>, policy: &Policy) -> Result<Option<Self>> {
        let Some(progress) = view.counters()?.reevaluation else { return Ok(None) };
        let mut chunk = Self { progress, requests: Vec::new(), has_more: Some(false) };
        let mut bytes = 0;
        for request in view.rows(table::OPEN).after(progress.after.as_ref()).values() {
            if chunk.requests.len() == CHUNK_SIZE || bytes >= CHUNK_BYTES {
                chunk.has_more = Some(true);
                break;
            }
            let request = request?;
            let verdict = if follows_home(&request) { None } else { view.updated_verdict(&request, policy)? };

            let is_costly = verdict.is_some() && policy.is_costly_for(&request.action);
            bytes += request.size + if is_costly { COSTLY_REQUEST_BYTES } else { 0 };
            chunk.requests.push((request.id, verdict));
        }
        Ok(Some(chunk))
    }

    pub(crate) fn apply(&self, txn: &mut Txn<'_>) -> Result<()> {
        // Any change starts the re-evaluation over, including a proposal that this chunk passes.
        let is_current = |txn: &Txn<'_>| txn.counters.reevaluation == Some(self.progress);
        let mut has_more = self.has_more.unwrap_or(self.requests.len() == CHUNK_SIZE);
        let mut after = self.progress.after;
        for (id, verdict) in &self.requests {
            if !is_current(txn) || txn.is_full() {
                has_more = true;
                break;
            }
            if let Some(request) = txn.view().get(table::OPEN, id)? {
                reevaluate(txn, request, verdict.as_ref())?;
            }
            after = Some(*id);
        }

        if is_current(txn) {
            txn.counters.reevaluation = has_more.then_some(Reevaluation { after, ..self.progress });
            if !has_more {
                txn.counters.finish_reevaluation();
            }
        }
        Ok(())
    }
}

pub(super) fn reevaluate(txn: &mut Txn<'_>, mut request: Request, verdict: Option<&Verdict>) -> Result<()> {
    transitions::apply_deadlines(txn, &mut request)?;
    if !request.status.is_open() {
        return Ok(());
    }
    if txn.view().find_principal(&request.requester)?.is_none() {
        return transitions::cancel(txn, &mut request, DECIDED_BY_SWEEPER, Some("its requester was deleted"));
    }

    if request.status == Status::Pending {
        evaluation::update_verdict(txn, &mut request, verdict)?;
        if would_pass_unseen(txn, &mut request)? {
            let reason = "the policy changed while it was waiting: propose it again if it is still wanted";
            return transitions::cancel(txn, &mut request, DECIDED_BY_SWEEPER, Some(reason));
        }
        admin::settle(txn, &mut request, Cause::OTHER)?;
        peers::send_status(txn, &mut request, Audience::NewVoters)?;
    } else if !follows_home(&request) && transitions::loses_quorum_at_once(txn, &request) {
        evaluation::update_verdict(txn, &mut request, verdict)?;
        confirm_approval(txn, &mut request)?;
    } else if !request.votes.is_empty() {
        transitions::refresh_votes(txn, &mut request)?;
    } else {
        return Ok(());
    }
    record::save(txn, &mut request);
    Ok(())
}

/// Whether a proposal has its quorum only because a new policy asks for less. Those who signed that policy were
/// not shown the proposal, and may have been withholding their votes from it.
fn would_pass_unseen(txn: &Txn<'_>, request: &mut Request) -> Result<bool> {
    let has_new_terms =
        request.kind == RequestKind::AdminProposal && request.verdict.version != request.policy_version;
    Ok(txn.has_v4_rules && has_new_terms && quorum::recount(txn, request)?.met)
}

fn confirm_approval(txn: &mut Txn<'_>, request: &mut Request) -> Result<()> {
    let approved_mode = request.effective_mode;
    let Some((authority, tally)) = evaluation::confirm_approval(txn, request)? else { return Ok(()) };
    match request.origin() {
        None => {
            // An approved simulation stays one, even if the vote for it has stopped counting.
            request.effective_mode = approved_mode.min(tally.mode);
            // A grant is matched only at the submit, so it is kept in case the policy changes back.
            if !matches!(request.authority, Some(Authority::Grant(_))) {
                request.authority = Some(authority);
            }
        }
        Some(origin) if origin.status == Status::Pending && txn.counters.resends_approvals.is_some() => {
            peers::send_vote(txn, request, false)?;
        }
        Some(_) => {}
    }
    Ok(())
}
