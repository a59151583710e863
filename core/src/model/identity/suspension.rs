//! Suspensions, which stop one agent, or all of a tenant's agents, without destroying anything.

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::{Label, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Suspension {
    #[n(0)]
    pub by: Label,
    #[n(1)]
    pub at: Timestamp,
    #[n(2)]
    pub reason: Option<String>,
}
