//! Reading requests: one at a time, in lists, and as events of the stream.

mod counts;
mod list;
mod render;
mod replay;
mod search;
mod stream;

pub use self::replay::replay_policy;
pub use self::stream::StreamEvent;
use crate::model::{Principal, Roster, Tenant};
use crate::state::View;

/// Reads requests on behalf of one principal.
#[derive(Clone, Copy)]
pub struct RequestReader<'a> {
    pub view: View<'a>,
    pub tenant: &'a Tenant,
    pub roster: &'a Roster,
    pub principal: &'a Principal,
}
