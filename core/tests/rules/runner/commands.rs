//! Signs, proposes and applies commands, and lets a script delay or repeat them.

use countersign_core::Timestamp;
use countersign_core::machine::{self, AuthenticatedOperation, Command, Operation, SignedOperation};
use countersign_core::model::{Caller, SignedPayload};

use super::{Line, Output, ScriptRunner};

/// For how many seconds after a command a node might still retry it.
const RETRY_WINDOW: u64 = 10;

/// The parts of an API call that a client signs.
pub struct UnsignedCall {
    pub method: &'static str,
    pub target: String,
    pub body: String,
}

#[derive(Clone)]
pub struct SignedCall {
    /// The name of the credential that signed it.
    signer: String,
    payload: SignedPayload,
    operation: SignedOperation,
}

pub struct HeldCommand {
    command: Command,
    /// What `replay` sends once the command has been resumed.
    last_signed: Option<SignedCall>,
}

pub struct AppliedCommand {
    command: Command,
    at: Timestamp,
}

impl ScriptRunner {
    pub(super) fn propose_as(
        &mut self,
        line: &Line,
        caller: &Caller,
        operation: AuthenticatedOperation,
    ) -> Output {
        self.propose(line, Operation::Authenticated(caller.credential.reference(), operation.into()))
    }

    pub(super) fn sign_and_propose(
        &mut self,
        line: &mut Line,
        signer: &str,
        call: UnsignedCall,
        operation: SignedOperation,
    ) -> Output {
        let UnsignedCall { method, target, body } = call;
        let mut timestamp = self.node.now.seconds().saturating_add_signed(line.clock_skew);
        // Signing the same API call twice in one second would be a replay.
        while !self.signed_texts.insert(format!("{} {signer} {timestamp} {target} {body}", line.tenant)) {
            timestamp += 1;
        }

        let signature =
            self.credential(line.tenant, signer).secret.sign(timestamp, method, &target, body.as_bytes());
        let payload = SignedPayload {
            nonce: None,
            timestamp: Some(timestamp.to_string()),
            signature: Some(signature.to_string()),
            method: method.into(),
            target,
            body: body.into(),
        };
        let signed = SignedCall { signer: signer.into(), payload, operation };
        self.last_signed = Some(signed.clone());
        self.verify_and_propose(line, signed)
    }

    /// `replay [by=CREDENTIAL]` sends the last signed API call again. With `[upper]`, its signature is
    /// written in upper case.
    pub(super) fn replay(&mut self, line: &mut Line) -> Output {
        let mut signed = self.last_signed.clone().unwrap();
        signed.signer = line.take_or("by", &signed.signer);
        if line.has_tag("upper") {
            signed.payload.signature = signed.payload.signature.map(|text| text.to_uppercase());
        }
        self.verify_and_propose(line, signed)
    }

    fn verify_and_propose(&mut self, line: &Line, signed: SignedCall) -> Output {
        let SignedCall { signer, payload, mut operation } = signed;
        let caller = self.authenticate(line.tenant, &signer)?;
        let signature = payload.verify(&caller.credential, &self.node.id_key, self.node.now)?;
        if let SignedOperation::Vote(vote) = &mut operation {
            vote.verdict = self.updated_verdict(line.tenant, vote.id)?;
        }
        self.propose(line, Operation::Signed(signature.into(), operation.into()))
    }

    /// Applies `operation`, unless the line has `[hold]` or `[inspect]`.
    pub(super) fn propose(&mut self, line: &Line, operation: Operation) -> Output {
        let command = self.node.new_command(line.tenant, operation);
        if line.has_tag("inspect") {
            let erases = machine::apply(&self.node.state, self.node.now, &command)?.erases;
            let version = Command { rules_version: None, ..command }.version();
            return Ok(format!("version={version} erases={erases}"));
        }
        if line.has_tag("hold") {
            self.held = Some(HeldCommand { command, last_signed: self.last_signed.clone() });
            return Ok("held".into());
        }
        self.apply(command)
    }

    /// `rules_version N` or `rules_version none` sets the rules of all later commands.
    pub(super) fn set_rules_version(&mut self, line: &mut Line) -> Output {
        self.node.rules_version = line.take_word::<String>().parse().ok();
        Ok(String::new())
    }

    /// `resume` applies the command that `[hold]` prepared.
    pub(super) fn resume(&mut self) -> Output {
        let HeldCommand { command, last_signed } = self.held.take().unwrap();
        self.last_signed = last_signed;
        self.apply(command)
    }

    /// `again` applies the last command a second time with the same id, as a node does when it retries.
    pub(super) fn apply_again(&mut self) -> Output {
        let last = self.last_applied.take().unwrap();
        self.apply(last.command)
    }

    /// Whether the last command is so recent that a node might still retry it.
    pub fn can_apply_again(&self) -> bool {
        self.last_applied.as_ref().is_some_and(|last| self.node.now < last.at.plus_seconds(RETRY_WINDOW))
    }

    fn apply(&mut self, command: Command) -> Output {
        self.last_applied = Some(AppliedCommand { command: command.clone(), at: self.node.now });
        let output = self.node.apply(&command)?;
        Ok(self.describe_output(command.tenant, output))
    }
}
