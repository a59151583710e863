//! Cutting a page from a sequence of rows.

use crate::Result;

pub struct Page<T, Cursor> {
    pub rows: Vec<T>,
    /// The cursor of the last row, if more rows follow.
    pub next: Option<Cursor>,
}

pub(super) fn take_page<T, Cursor>(
    rows: impl Iterator<Item = Result<T>>,
    limit: usize,
    cursor_of: impl Fn(&T) -> Cursor,
) -> Result<Page<T, Cursor>> {
    let mut rows = rows.take(limit + 1).collect::<Result<Vec<T>>>()?;
    let has_more = rows.len() > limit;
    rows.truncate(limit);
    let next = if has_more { rows.last().map(cursor_of) } else { None };
    Ok(Page { rows, next })
}
