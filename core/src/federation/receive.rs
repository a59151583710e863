//! Taking a peer's note. Nothing in one is believed until it has been checked here.

use serde::{Deserialize, Serialize};

use super::wire::{Announcement, Note, OriginInfo, Says};
use super::{PEER_METHOD, Peer, Stance, find_peer, mirror, vote_text};
use crate::approval::submit::check_text;
use crate::approval::wire::SubmitBody;
use crate::approval::{self, Ballot, Call, Decide, Decision, Mode, Status, Submit, decide};
use crate::identity::signature::Signature;
use crate::identity::{Caller, Evidence, Role, TenantKey};
use crate::policy::Policy;
use crate::state::{Txn, View, table};
use crate::{Code, Id, Json, Name, Result, Timestamp};

/// The most bytes in a mirror's arguments. A note has room for more than a local agent could submit.
const ARGUMENTS_LIMIT: usize = 1 << 20;

/// A note with its costly work done: its digest or signature checked, and its call judged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Received {
    peer: Name,
    at: (u64, u64),
    id: Id,
    word: Word,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Word {
    Pending(Box<Submit>, OriginInfo),
    Status(Status),
    Vote(Box<Decide>, Box<Evidence>),
    Withdrawal(Box<Evidence>),
}

impl Received {
    /// `None` for a note that has been taken before, which then costs no write.
    pub fn prepare(
        view: View<'_>,
        (peer, caller): (&Peer, &Caller),
        (key, policy): (&TenantKey, &Policy),
        note: Note,
        salt: [u8; 16],
        now: Timestamp,
    ) -> Result<Option<Self>> {
        let Note { epoch, number, id, says } = note;
        if (epoch, number) <= peer.heard {
            return Ok(None);
        }
        let word = match says {
            Says::Pending(announcement) => mirror_of(*announcement, id, peer, (&key.tenant, policy), salt)?,
            Says::Status(status) => Word::Status(status),
            Says::Vote { stance, digest, reason, signature } => {
                let text = vote_text(peer.spec.public_key, key.public(), id, digest, stance);
                let signature: Signature = signature.parse()?;
                if !matches!(&signature, Signature::Ed25519(bytes) if peer.spec.public_key.verifies(text.as_bytes(), bytes))
                {
                    return Code::BadSignature
                        .refuse("the vote is not signed by the peer's key, for this tenant's");
                }
                check_text("reason", reason.as_ref())?;
                let request = approval::find(view, id)?.filter(|request| {
                    request.is_visible_to(&caller.principal)
                        || request.votes.iter().any(|vote| vote.by.serial == caller.principal.serial)
                });
                let request = request.ok_or_else(approval::Request::unknown)?;
                if digest != request.digest {
                    return Code::DigestMismatch.refuse("the digest is not this request's");
                }
                let evidence = Box::new(Evidence {
                    timestamp: now.seconds(),
                    method: PEER_METHOD.into(),
                    target: id.to_string(),
                    body: Some(text),
                    signature: signature.to_string(),
                    public_key: Some(peer.spec.public_key),
                    issued_by: caller.credential.lineage.issued_by.clone(),
                });
                let decision = if stance == Stance::Deny { Decision::Deny } else { Decision::Approve };
                let mode = if stance == Stance::Simulate { Mode::Simulate } else { Mode::Execute };
                let ballot = Ballot { decision, mode, reason, ..Ballot::PLAIN_APPROVAL };
                match stance {
                    Stance::Withdraw => Word::Withdrawal(evidence),
                    _ => Word::Vote(
                        Box::new(Decide { id, ballot, verdict: request.new_verdict(view, policy)? }),
                        evidence,
                    ),
                }
            }
        };
        word.check_sender(caller)?;
        Ok(Some(Self { peer: peer.name.clone(), at: (epoch, number), id, word }))
    }

    pub(crate) fn apply(&self, txn: &mut Txn<'_>, caller: &Caller) -> Result<()> {
        let peer = find_peer(txn.view(), &self.peer)?;
        if self.at <= peer.heard {
            return Ok(());
        }
        txn.put(table::PEERS, &self.peer, &Peer { heard: self.at, ..peer });
        self.word.check_sender(caller)?;
        match &self.word {
            Word::Pending(submit, origin) => mirror::open(txn, &caller.principal, submit, origin),
            Word::Status(status) => mirror::follow(txn, &caller.principal, self.id, *status),
            Word::Vote(decide, evidence) => match decide.apply(txn, caller, evidence) {
                // A peer repeats its approval whenever the request is pending again.
                Err(refusal) if refusal.code == Code::AlreadyVoted => Ok(()),
                answer => answer.map(drop),
            },
            Word::Withdrawal(evidence) => decide::withdraw_vote(txn, caller, self.id, evidence),
        }
    }
}

impl Word {
    fn check_sender(&self, Caller { principal, .. }: &Caller) -> Result<()> {
        match self {
            Self::Pending(submit, _) => {
                principal.need(Role::Agent).and_then(|()| principal.need_namespace(&submit.call.namespace))
            }
            Self::Status(_) => principal.need(Role::Agent),
            Self::Vote(..) => principal.need(Role::Approver),
            Self::Withdrawal(_) => Ok(()),
        }
    }
}

fn mirror_of(
    announcement: Announcement,
    id: Id,
    peer: &Peer,
    (tenant, policy): (&Name, &Policy),
    salt: [u8; 16],
) -> Result<Word> {
    let Announcement { action, namespace, agent_id, mode, digest, ttl, content } = announcement;
    let arguments = Json::parse(content.as_ref().map_or("null", |content| &content.arguments).as_bytes())?;
    if arguments.as_str().len() > ARGUMENTS_LIMIT {
        return Code::TooLarge.refuse(format!("a peer's arguments take at most {ARGUMENTS_LIMIT} bytes"));
    }
    if content.as_ref().is_some_and(|it| {
        approval::digest(&action, &agent_id, &arguments, &namespace, &it.salt, &peer.spec.tenant) != digest
    }) {
        return Code::DigestMismatch
            .refuse("the digest is not that of the call that came with it, under the peer's tenant name");
    }
    let origin = OriginInfo {
        peer: peer.name.clone(),
        id,
        agent_id,
        digest,
        status: Status::Pending,
        answerable: content.is_some(),
    };
    let summary = content.and_then(|content| content.summary);
    let body = SubmitBody {
        arguments: Some(arguments),
        namespace: Some(namespace),
        mode: Some(mode),
        summary,
        ..SubmitBody::new(action)
    };
    let name = peer.name.as_peer().to_label();
    let call = Call { origin: Some(Json::of(&origin)?), ..body.call(name.clone(), name)? };
    let verdict = if origin.answerable { policy.judge(&call) } else { policy.judge_hearsay() };
    let submit = Submit {
        summary: body.summary,
        ttl: Some(ttl.saturating_add(mirror::GRACE)),
        ..Submit::of_call(call, verdict, tenant, salt)
    };
    Ok(Word::Pending(Box::new(submit), origin))
}
