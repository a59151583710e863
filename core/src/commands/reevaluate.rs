//! Judging the open requests again after the policy or the voters have changed, one chunk at a time.
//!
//! This only keeps what people see up to date. A vote and a consume evaluate their own request again, so
//! nothing is released on an old verdict while a re-evaluation is under way.

use minicbor::{Decode, Encode};

use super::admin;
use super::approval::transitions::{self, Cause};
use super::approval::{evaluation, record};
use super::outbox::peers::{self, Audience};
use crate::model::{Authority, DECIDED_BY_SWEEPER, Reevaluation, Request, Status, Verdict};
use crate::policy::Policy;
use crate::state::{Txn, View, table};
use crate::{Id, Result};

/// How many requests one command judges, so that other tenants' commands can run in between.
const CHUNK_SIZE: usize = 128;

#[derive(Clone, Debug, Encode, Decode)]
pub struct ReevaluationChunk {
    /// The progress that this chunk continues from.
    #[n(0)]
    progress: Reevaluation,
    /// Each request, with its new verdict if it needs one.
    #[n(1)]
    requests: Vec<(Id, Option<Verdict>)>,
}

/// Whether our approval of this mirror counts at its home. No consume here will evaluate it again.
fn is_approved_for_peer(request: &Request) -> bool {
    request.status == Status::Approved && request.is_mirror() && request.authority != Some(Authority::Home)
}

impl ReevaluationChunk {
    /// Judges the next chunk, if a re-evaluation is under way.
    pub fn prepare(view: View<'_>, policy: &Policy) -> Result<Option<Self>> {
        let Some(progress) = view.counters()?.reevaluation else { return Ok(None) };
        let mut requests = Vec::new();
        for (id, request) in view.rows(table::OPEN).after(progress.after.as_ref()).up_to(CHUNK_SIZE)? {
            let needs_verdict = request.status == Status::Pending || is_approved_for_peer(&request);
            let verdict = if needs_verdict { view.updated_verdict(&request, policy)? } else { None };
            requests.push((id, verdict));
        }
        Ok(Some(Self { progress, requests }))
    }

    pub(crate) fn apply(&self, txn: &mut Txn<'_>) -> Result<()> {
        // Any change starts the re-evaluation over, including a proposal that this chunk passes.
        let is_current = |txn: &Txn<'_>| txn.counters.reevaluation == Some(self.progress);
        for (id, verdict) in &self.requests {
            if !is_current(txn) {
                return Ok(());
            }
            if let Some(request) = txn.view().get(table::OPEN, id)? {
                reevaluate(txn, request, verdict.as_ref())?;
            }
        }

        if is_current(txn) {
            let last_of_full_chunk = self.requests.get(CHUNK_SIZE - 1).map(|(id, _)| *id);
            txn.counters.reevaluation =
                last_of_full_chunk.map(|id| Reevaluation { after: Some(id), ..self.progress });
        }
        Ok(())
    }
}

fn reevaluate(txn: &mut Txn<'_>, mut request: Request, verdict: Option<&Verdict>) -> Result<()> {
    transitions::apply_deadlines(txn, &mut request)?;
    if !request.status.is_open() {
        return Ok(());
    }
    if txn.view().find_principal(&request.requester)?.is_none() {
        return transitions::cancel(txn, &mut request, DECIDED_BY_SWEEPER, Some("its requester was deleted"));
    }

    if request.status == Status::Pending {
        evaluation::update_verdict(txn, &mut request, verdict)?;
        admin::settle(txn, &mut request, Cause::OTHER)?;
        peers::send_status(txn, &mut request, Audience::NewVoters)?;
    } else if is_approved_for_peer(&request) {
        evaluation::update_verdict(txn, &mut request, verdict)?;
        evaluation::confirm_approval(txn, &mut request)?;
    } else if !request.votes.is_empty() {
        transitions::refresh_votes(txn, &mut request)?;
    } else {
        return Ok(());
    }
    record::save(txn, &mut request);
    Ok(())
}
