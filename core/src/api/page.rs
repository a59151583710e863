//! Pagination of lists.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Refusal;

/// How many rows a page has by default, and the most that a caller may ask for.
#[derive(Clone, Copy)]
pub struct PageSize {
    pub default: usize,
    pub max: usize,
}

impl PageSize {
    /// For lists whose rows are small.
    pub const STANDARD: Self = Self { default: 200, max: 1000 };

    /// The size of the page for a caller that asked for `limit` rows.
    pub fn resolve(self, limit: Option<usize>) -> Result<usize, Refusal> {
        let limit = limit.unwrap_or(self.default);
        if !(1..=self.max).contains(&limit) {
            return Err(Refusal::invalid(format!("limit: use 1 to {}, not {limit}", self.max)));
        }
        Ok(limit)
    }
}

/// The query of a list that has no filters.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PageQuery<Cursor> {
    #[schemars(range(min = 1, max = PageSize::STANDARD.max))]
    pub limit: Option<usize>,
    /// The `next` of the previous page.
    pub cursor: Option<Cursor>,
}
