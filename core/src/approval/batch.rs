//! Several votes in one call. Each is signed by itself, and succeeds or fails alone.

use super::Decision;
use super::wire::{BATCH_LIMIT, BatchBody, BatchEntry, BatchReply, BatchResult, Decided};
use crate::identity::SignedCall;
use crate::{Code, Refusal, Result};

impl BatchBody {
    /// Each entry as the call that it would be alone.
    pub fn into_calls(self) -> Result<Vec<SignedCall>> {
        if self.decisions.len() > BATCH_LIMIT {
            return Code::Invalid.refuse(format!("decisions: send at most {BATCH_LIMIT} at once"));
        }
        let call = |BatchEntry { id, timestamp, signature, body }| SignedCall {
            timestamp: timestamp.map(|seconds| seconds.to_string()),
            signature,
            method: "POST".into(),
            target: id,
            body: body.into(),
        };
        Ok(self.decisions.into_iter().map(call).collect())
    }
}

impl BatchReply {
    /// Enters what came of the vote on `id`.
    pub fn add(&mut self, id: String, decided: Result<(Decided, Decision)>) {
        self.summary.total += 1;
        *match &decided {
            Ok((_, Decision::Approve)) => &mut self.summary.approved,
            Ok((_, Decision::Deny)) => &mut self.summary.denied,
            Err(fault) if fault.code.public() == Code::Unavailable => &mut self.summary.unknown,
            Err(_) => &mut self.summary.rejected,
        } += 1;
        self.results.push(match decided {
            Ok((decided, _)) => {
                BatchResult { id, ok: true, code: None, error: None, status: Some(decided.status) }
            }
            Err(Refusal { message, code, status }) => {
                BatchResult { id, ok: false, code: Some(code.public()), error: Some(message), status }
            }
        });
    }
}
