//! Reading what a tenant's metrics need besides its counters.

use crate::Result;
use crate::Timestamp;
use crate::state::{View, table};

/// When the oldest pending request was created.
pub fn oldest_pending(view: View<'_>) -> Result<Option<Timestamp>> {
    let oldest = view.rows(table::PENDING).keys().next().transpose()?;
    oldest.map(|id| Ok(view.require(table::OPEN, &id)?.created_at)).transpose()
}
