//! Grants, which approve or deny a class of calls in advance.
//!
//! An allow grant keeps the votes that created it, and covers a call only if those votes would approve
//! that call now. A deny grant stays in force whatever happens to its vote.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Effect, Mode, Principal, PrincipalRef, Remember, Request, Vote};
use crate::base::encoding::encode_fixed;
use crate::{Digest, Id, Json, Label, Name, Pattern, Serial, Timestamp};

crate::string_enum! {
    pub enum GrantStatus {
        Active = "active",
        /// Its `not_before` is in the future.
        Scheduled = "scheduled",
        /// It has reached a cap. Requests that it has approved can still be consumed.
        Exhausted = "exhausted",
        Expired = "expired",
        Revoked = "revoked",
        /// Its session, principal or rule is gone, or the request that it remembers was vetoed or erased.
        Ended = "ended",
        /// It is proposed, and waits for its quorum.
        Pending = "pending",
    }
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct Grant {
    #[n(0)]
    pub id: Id,
    #[n(1)]
    pub effect: Effect,
    #[n(2)]
    pub rule: Label,
    #[n(3)]
    pub principal: PrincipalRef,
    #[n(4)]
    pub scope: GrantScope,
    #[n(5)]
    pub mode: Mode,
    #[n(6)]
    pub max_amount: Option<u64>,
    #[n(7)]
    pub max_total: Option<u64>,
    #[n(8)]
    pub max_calls: Option<u64>,
    #[n(9)]
    pub not_before: Option<Timestamp>,
    #[n(10)]
    pub expires_at: Option<Timestamp>,
    #[n(11)]
    pub used_calls: u64,
    #[n(12)]
    pub used_total: u64,
    #[n(13)]
    pub votes: Vec<Vote>,
    #[n(14)]
    pub created_at: Timestamp,
    /// Its final status. A grant without one is *live*.
    #[n(15)]
    pub ended: Option<GrantStatus>,
    /// The version of the policy when it was created. A grant from format 1 has none.
    #[n(16)]
    pub(crate) policy_version: Option<u64>,
    #[n(17)]
    pub(crate) revoked_by: Option<Label>,
    /// The code that the audit log gives for why it ended.
    #[n(18)]
    pub(crate) end_cause: Option<Label>,
}

/// Which calls of its principal a grant applies to.
#[derive(Clone, Debug, Encode, Decode)]
pub enum GrantScope {
    #[n(0)]
    Patterns {
        #[n(0)]
        action: Pattern,
        #[n(1)]
        namespace: Pattern,
    },
    #[n(1)]
    Remembered(#[n(0)] RememberedCall),
}

/// The calls that are like one whose decision a voter asked to remember.
#[derive(Clone, Debug, Encode, Decode)]
pub struct RememberedCall {
    /// The request that was decided.
    #[n(0)]
    pub request: Id,
    #[n(1)]
    pub kind: CallKind,
    #[n(2)]
    pub pinned: PinnedValues,
    /// If set, only calls in this session are covered.
    #[n(3)]
    pub session: Option<Label>,
    /// The rule's `remember_by`, if its value is what is pinned.
    #[n(4)]
    pub remember_by: Option<String>,
}

impl RememberedCall {
    pub fn duration(&self) -> Remember {
        if self.session.is_some() { Remember::Session } else { Remember::Forever }
    }
}

/// The fields of a call, other than its arguments, that a remembered decision holds fixed.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct CallKind {
    #[n(0)]
    pub action: Label,
    #[n(1)]
    pub namespace: Label,
    /// In lower case.
    #[n(2)]
    pub agent_id: Label,
}

impl CallKind {
    pub(crate) fn of(request: &Request) -> Self {
        Self {
            action: request.action.clone(),
            namespace: request.namespace.clone(),
            agent_id: Label::unchecked(request.agent_id.to_lowercase()),
        }
    }

    pub(crate) fn hash(&self) -> Id {
        Digest::of(&encode_fixed(&(&self.action, &self.namespace, &self.agent_id))).truncate()
    }
}

/// A hash of what a remembered decision holds fixed besides its [`CallKind`]. That is either the value of
/// `remember_by`, or the arguments and possibly the context. The session is included if it is held fixed.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct PinnedValues {
    /// The names of the pinned arguments. `None` means all of them, or that `remember_by` applies.
    #[n(0)]
    pub shape: Option<Vec<String>>,
    #[n(1)]
    values: Digest,
}

type Members<'a> = BTreeMap<String, &'a RawValue>;

impl PinnedValues {
    /// Pins the arguments under each of `shapes`. However many there are, this parses the arguments once.
    pub(crate) fn of_arguments_by_shape(shapes: &[Option<Vec<String>>], arguments: &Json) -> Vec<Self> {
        let members = LazyCell::new(|| serde_json::from_str::<Members<'_>>(arguments.as_str()).ok());
        let whole = LazyCell::new(|| Self { shape: None, values: Digest::of(arguments.as_str().as_bytes()) });
        let pin = |shape: &Option<Vec<String>>| {
            let named = shape.as_ref().and_then(|names| Self::of_named(names, members.as_ref()?));
            named.unwrap_or_else(|| Self::clone(&whole))
        };
        shapes.iter().map(pin).collect()
    }

    /// `None` if the names do not apply to these arguments, in which case all of them are pinned.
    fn of_named(names: &[String], members: &Members<'_>) -> Option<Self> {
        let values: Vec<_> = names.iter().map(|name| members.get(name).map(|value| value.get())).collect();
        // A shape with only misspelled names would otherwise hold nothing fixed.
        if !names.is_empty() && values.iter().all(Option::is_none) {
            return None;
        }
        Some(Self { shape: Some(names.to_vec()), values: Digest::of(&encode_fixed(&values)) })
    }

    pub(crate) fn of_remember_key(key: Digest) -> Self {
        Self { shape: None, values: key }.extended("remember_by", b"")
    }

    pub(crate) fn with_context(self, context_hash: Option<Digest>) -> Self {
        match context_hash {
            Some(hash) => self.extended("context", &hash.0),
            None => self,
        }
    }

    pub(crate) fn in_session(self, session: &str) -> Self {
        self.extended("session", session.as_bytes())
    }

    fn extended(self, name: &str, value: &[u8]) -> Self {
        Self { values: Digest::of_parts(&[&self.values.0, name.as_bytes(), value]), ..self }
    }

    /// Forgets the hash, which has no salt and so would confirm a guess at the arguments.
    pub(crate) fn erase(&mut self) {
        self.values = Digest::default();
    }

    pub(crate) fn shape_hash(&self) -> Id {
        Digest::of(&encode_fixed(&self.shape)).truncate()
    }

    pub(crate) fn values_hash(&self) -> Id {
        self.values.truncate()
    }
}

/// A key in the index of live grants. The three hashes are zero for a grant by patterns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct GrantKey {
    #[n(0)]
    pub principal: Serial,
    #[n(1)]
    pub call_kind: Id,
    #[n(2)]
    pub shape: Id,
    #[n(3)]
    pub values: Id,
    #[n(4)]
    pub grant: Id,
}

impl GrantKey {
    /// The start of the keys of a principal's grants by patterns.
    pub(crate) fn prefix_for_patterns(principal: Serial) -> (Serial, Id) {
        (principal, Id::default())
    }
}

impl Grant {
    pub(crate) fn index_key(&self) -> GrantKey {
        let key = GrantKey { principal: self.principal.serial, grant: self.id, ..GrantKey::default() };
        match self.remembered_call() {
            None => key,
            Some(call) => GrantKey {
                call_kind: call.kind.hash(),
                shape: call.pinned.shape_hash(),
                values: call.pinned.values_hash(),
                ..key
            },
        }
    }

    pub fn remembered_call(&self) -> Option<&RememberedCall> {
        match &self.scope {
            GrantScope::Patterns { .. } => None,
            GrantScope::Remembered(call) => Some(call),
        }
    }

    /// The session that it was remembered for, if it is limited to one.
    pub fn session(&self) -> Option<&Label> {
        self.remembered_call()?.session.as_ref()
    }

    pub fn status(&self, now: Timestamp) -> GrantStatus {
        let has_reached = |cap: Option<u64>, used| cap.is_some_and(|cap| used >= cap);
        if let Some(status) = self.ended {
            status
        } else if self.expires_at.is_some_and(|end| end <= now) {
            GrantStatus::Expired
        } else if self.not_before.is_some_and(|start| now < start) {
            GrantStatus::Scheduled
        } else if has_reached(self.max_calls, self.used_calls) || has_reached(self.max_total, self.used_total)
        {
            GrantStatus::Exhausted
        } else {
            GrantStatus::Active
        }
    }

    pub(crate) fn is_in_force(&self, now: Timestamp) -> bool {
        matches!(self.status(now), GrantStatus::Active | GrantStatus::Exhausted)
    }

    /// Its namespace, or the text of its namespace pattern.
    pub(crate) fn namespace(&self) -> Label {
        match &self.scope {
            GrantScope::Patterns { namespace, .. } => namespace.to_label(),
            GrantScope::Remembered(call) => call.kind.namespace.clone(),
        }
    }

    /// Whether it can decide a call that `reader` may see.
    pub(crate) fn is_visible_to(&self, reader: &Principal) -> bool {
        match &self.scope {
            GrantScope::Patterns { namespace, .. } => reader.overlaps(namespace),
            GrantScope::Remembered(call) => reader.covers_namespace(&call.kind.namespace),
        }
    }

    pub fn snapshot(&self, now: Timestamp) -> GrantSnapshot {
        let action = match &self.scope {
            GrantScope::Patterns { action, .. } => action.to_label(),
            GrantScope::Remembered(call) => call.kind.action.clone(),
        };
        let remembered = self.remembered_call();
        GrantSnapshot {
            id: self.id,
            status: self.status(now),
            effect: self.effect,
            rule: self.rule.clone(),
            principal: self.principal.name.to_label(),
            action,
            namespace: self.namespace(),
            mode: self.mode,
            max_amount: self.max_amount,
            max_total: self.max_total,
            max_calls: self.max_calls,
            not_before: self.not_before,
            expires_at: self.expires_at,
            used_calls: self.used_calls,
            used_total: self.used_total,
            approvers: self.votes.iter().map(|vote| vote.by.name.to_label()).collect(),
            created_at: self.created_at,
            remember: remembered.map(RememberedCall::duration),
            request_id: remembered.map(|call| call.request),
            agent_id: remembered.map(|call| call.kind.agent_id.to_string()),
            shape: remembered.and_then(|call| call.pinned.shape.clone()),
            session: self.session().cloned(),
            remember_by: remembered.and_then(|call| call.remember_by.clone()),
        }
    }
}

/// A grant at one moment, without its signatures. The audit log records it as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct GrantSnapshot {
    #[n(0)]
    pub id: Id,
    #[n(1)]
    pub status: GrantStatus,
    #[n(2)]
    pub effect: Effect,
    #[n(3)]
    pub rule: Label,
    #[n(4)]
    pub principal: Label,
    #[n(5)]
    pub action: Label,
    #[n(6)]
    pub namespace: Label,
    #[n(7)]
    pub mode: Mode,
    #[n(8)]
    pub max_amount: Option<u64>,
    #[n(9)]
    pub max_total: Option<u64>,
    #[n(10)]
    pub max_calls: Option<u64>,
    #[n(11)]
    pub not_before: Option<Timestamp>,
    #[n(12)]
    pub expires_at: Option<Timestamp>,
    #[n(13)]
    pub used_calls: u64,
    #[n(14)]
    pub used_total: u64,
    #[n(15)]
    pub approvers: Vec<Label>,
    #[n(16)]
    pub created_at: Timestamp,
    #[n(17)]
    pub remember: Option<Remember>,
    #[n(18)]
    pub request_id: Option<Id>,
    /// In lower case, which can make it longer than a label may be.
    #[n(19)]
    pub agent_id: Option<String>,
    #[n(20)]
    pub shape: Option<Vec<String>>,
    #[n(21)]
    pub session: Option<Label>,
    #[n(22)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remember_by: Option<String>,
}

/// A grant by patterns that a command is to create.
#[derive(Clone, Debug, Encode, Decode)]
pub struct NewGrant {
    #[n(0)]
    pub id: Id,
    #[n(1)]
    pub terms: GrantTerms,
}

/// What the author of a grant asked for. A pattern that is left out matches everything.
#[derive(Clone, Debug, Serialize, Deserialize, Encode, Decode)]
pub struct GrantTerms {
    #[n(0)]
    pub rule: Label,
    #[n(1)]
    pub principal: Name,
    #[n(2)]
    pub action: Option<Pattern>,
    #[n(3)]
    pub namespace: Option<Pattern>,
    #[n(4)]
    pub max_amount: Option<u64>,
    #[n(5)]
    pub max_total: Option<u64>,
    #[n(6)]
    pub max_calls: Option<u64>,
    #[n(7)]
    pub not_before: Option<Timestamp>,
    #[n(8)]
    pub expires_at: Timestamp,
}
