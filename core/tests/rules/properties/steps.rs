//! The random steps that the test of releases is made of.

use proptest::prelude::*;
use proptest::sample::select;

use super::model::Rule;

pub const APPROVERS: &[&str] = &["approver1", "approver2", "approver3"];

/// The credentials that vote. Only the first four are ever revoked.
const CREDENTIALS: &[&str] = &["approver1", "approver1/2", "approver2", "approver2/2", "approver3", "admin"];

/// An `age` selects a request or a grant: 0 is the newest, 1 the one before it, and so on.
#[derive(Clone, Debug)]
pub enum Step {
    Submit { requester: &'static str, amount: u64, simulate: bool },
    Approve { age: usize, ballot: Ballot },
    Deny { age: usize, credential: &'static str, remember: bool },
    Consume { age: usize, attempt: Attempt, hold: bool },
    Resume,
    Cancel { age: usize },
    SetPolicy(Rule),
    SetRole { principal: &'static str, role: &'static str },
    RevokeCredential(&'static str),
    CreateGrant { credential: &'static str, max_calls: u64, max_total: u64 },
    RevokeGrant { age: usize },
    Wait { seconds: u64 },
    Maintenance(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub struct Ballot {
    pub credential: &'static str,
    pub simulate: bool,
    pub remember: bool,
    pub valid_for: Option<u64>,
}

/// What a consume presents.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub number: u8,
    pub simulate: bool,
    /// Whether its arguments differ from those that were submitted.
    pub altered: bool,
}

pub fn any_rule() -> impl Strategy<Value = Rule> {
    let effect = prop_oneof![8 => Just("ask"), 1 => Just("allow"), 1 => Just("deny")];
    let approvals = select(&[1, 1, 2, 2, 3][..]);
    let roles = prop_oneof![3 => Just(&["approver", "owner"][..]), 1 => Just(&["auditor", "owner"][..])];
    let including = prop::option::weighted(0.2, select(APPROVERS));
    let matches_by_prefix = prop::bool::weighted(0.2);

    (effect, approvals, roles, including, matches_by_prefix).prop_map(
        |(effect, approvals, roles, including, matches_by_prefix)| {
            // A policy is refused if a rule that allows has required voters.
            let including = including.filter(|_| effect != "allow");
            Rule { effect, approvals, roles, including, matches_by_prefix }
        },
    )
}

/// Steps mostly act on the newest request, so that requests get far enough to be released.
fn age() -> impl Strategy<Value = usize> {
    select(&[0, 0, 0, 1, 2][..])
}

fn rarely() -> impl Strategy<Value = bool> {
    prop::bool::weighted(0.15)
}

fn submit() -> impl Strategy<Value = Step> {
    (select(&["bot", "bot", "bot", "approver3"][..]), 1..4u64, rarely())
        .prop_map(|(requester, amount, simulate)| Step::Submit { requester, amount, simulate })
}

fn approve() -> impl Strategy<Value = Step> {
    (age(), select(CREDENTIALS), rarely(), any::<bool>(), select(&[None, None, Some(60)][..])).prop_map(
        |(age, credential, simulate, remember, valid_for)| Step::Approve {
            age,
            ballot: Ballot { credential, simulate, remember, valid_for },
        },
    )
}

fn deny() -> impl Strategy<Value = Step> {
    (age(), select(CREDENTIALS), any::<bool>()).prop_map(|(age, credential, remember)| Step::Deny {
        age,
        credential,
        remember,
    })
}

fn consume() -> impl Strategy<Value = Step> {
    (age(), 0..2u8, rarely(), rarely(), rarely()).prop_map(|(age, number, simulate, altered, hold)| {
        Step::Consume { age, attempt: Attempt { number, simulate, altered }, hold }
    })
}

fn set_role() -> impl Strategy<Value = Step> {
    (select(APPROVERS), select(&["approver", "auditor", "viewer"][..]))
        .prop_map(|(principal, role)| Step::SetRole { principal, role })
}

fn create_grant() -> impl Strategy<Value = Step> {
    (select(CREDENTIALS), 1..4u64, 1..8u64).prop_map(|(credential, max_calls, max_total)| Step::CreateGrant {
        credential,
        max_calls,
        max_total,
    })
}

pub fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        12 => submit(),
        24 => approve(),
        2 => deny(),
        14 => consume(),
        2 => Just(Step::Resume),
        1 => age().prop_map(|age| Step::Cancel { age }),
        4 => any_rule().prop_map(Step::SetPolicy),
        3 => set_role(),
        2 => select(&CREDENTIALS[..4]).prop_map(Step::RevokeCredential),
        3 => create_grant(),
        2 => age().prop_map(|age| Step::RevokeGrant { age }),
        3 => select(&[1, 60, 60, 300][..]).prop_map(|seconds| Step::Wait { seconds }),
        3 => select(&["sweep", "reevaluate"][..]).prop_map(Step::Maintenance),
    ]
}
