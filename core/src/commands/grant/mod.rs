//! Creating grants, matching calls against them, and ending them.

mod create;
mod end;
mod matching;
mod review;

pub(crate) use self::create::{create, remember_approval, remember_denial};
pub(crate) use self::end::{
    end_after_restore, end_for_changed_rules, end_for_principal, end_for_session, end_vetoed, erase, expire,
    revoke,
};
pub(crate) use self::matching::{charge, count_denial, find_denial, recheck};
pub(crate) use self::review::{complete_session_index, continue_review};
