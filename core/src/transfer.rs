//! Moving a tenant between shards, and deleting one, in steps that are each safe to repeat.
//!
//! A tenant at epoch `e` is frozen on its old shard, copied to the new one as epoch `e + 1`, and
//! only then served there. No step ever thaws a frozen tenant, so two shards never both serve it.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::identity::{Placement, Presence};
use crate::machine::{Reply, Step};
use crate::state::{Row, View, Writes, encode, table, tenant_of};

/// How many rows one step removes.
const PURGE_CHUNK: usize = 1024;

/// One step. The command's epoch is the one that the tenant has, or is to have, on this shard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Transfer {
    /// Stops all change, so that the rows can be copied.
    Freeze,
    /// Stores rows that can no longer change on the old shard.
    Arrive(Vec<Row>),
    /// Starts serving what has arrived.
    Activate,
    /// Stops serving for good, and removes some rows.
    Purge,
}

/// Rows left from an earlier stay would come back to life: a request since consumed, as approved.
fn is_vacant(view: View<'_>, here: Option<Placement>, epoch: u64) -> Result<bool> {
    let Some(here) = here else { return Ok(true) };
    Ok(here.epoch < epoch && here.presence == Presence::Gone && view.raw_rows(&[], 1)?.is_empty())
}

impl Transfer {
    pub(crate) fn apply(&self, view: View<'_>, epoch: u64) -> Result<Step> {
        use Presence::*;
        let here = view.get(table::PLACEMENT, &())?;
        let is = |presence| here == Some(Placement { epoch, presence });
        let (mut writes, mut more) = (Writes::new(), false);
        let presence = match self {
            Self::Freeze if is(Serving) || is(Frozen) => Frozen,
            Self::Arrive(rows) if is(Arriving) || is_vacant(view, here, epoch)? => {
                let own = rows.iter().filter(|(key, _)| tenant_of(key) == Some(view.tenant_id));
                writes.extend(own.map(|(key, value)| (key.clone(), Some(value.clone()))));
                Arriving
            }
            Self::Activate if is(Arriving) || is(Serving) => Serving,
            Self::Purge if here.is_none_or(|here| here.epoch <= epoch) => {
                writes.extend(view.raw_rows(&[], PURGE_CHUNK)?.into_iter().map(|(key, _)| (key, None)));
                more = writes.len() == PURGE_CHUNK;
                Gone
            }
            _ => return Err(Placement::elsewhere()),
        };
        writes.insert(
            table::PLACEMENT.key(view.tenant_id, &()),
            Some(encode(&Placement { epoch, presence }).into()),
        );
        Ok(Step { writes, answer: Ok(Reply::more_if(more)) })
    }
}
