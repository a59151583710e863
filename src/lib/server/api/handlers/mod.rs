//! The handlers of the routes, by subject. They decide nothing: the rules are in `core`.

pub mod a2a;
pub mod approvals;
pub mod audit;
pub mod cluster;
pub mod console;
pub mod grants;
pub mod identity;
pub mod metrics;
pub mod notify;
pub mod operator;
pub mod peers;
pub mod policy;
pub mod sso;
pub mod suspensions;
pub mod tenants;
