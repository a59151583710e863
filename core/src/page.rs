//! Collections, a page at a time.

use serde::{Deserialize, Serialize};

use crate::{Code, Result};

/// How many rows a page has unless the caller says, and the most it may ask for.
#[derive(Clone, Copy)]
pub struct PageSize {
    pub default: usize,
    pub most: usize,
}

/// The page size of collections whose rows are small.
pub const USUAL: PageSize = PageSize { default: 200, most: 1000 };

impl PageSize {
    pub fn allow(self, limit: Option<usize>) -> Result<usize> {
        match limit.unwrap_or(self.default) {
            limit if (1..=self.most).contains(&limit) => Ok(limit),
            limit => Code::Invalid.refuse(format!("limit: use 1 to {}, not {limit}", self.most)),
        }
    }
}

/// The query string of a collection that has no filters.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PageQuery<C> {
    pub limit: Option<usize>,
    pub cursor: Option<C>,
}

/// The first `limit` of `rows`, and the cursor of the last if more follow.
pub fn take<T, C>(
    rows: impl Iterator<Item = Result<T>>,
    limit: usize,
    cursor: impl Fn(&T) -> C,
) -> Result<(Vec<T>, Option<C>)> {
    let mut rows = rows.take(limit + 1).collect::<Result<Vec<T>>>()?;
    let more = rows.len() > limit;
    rows.truncate(limit);
    let next = rows.last().filter(|_| more).map(cursor);
    Ok((rows, next))
}
