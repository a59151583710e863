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

/// A filtered page ends once this many rows have been read, even if few of them were wanted.
const MAX_ROWS_READ: usize = 10_000;

/// A page of the rows for which `render` returns something. It can be short or empty, and still have a `next`.
pub(super) fn filter_page<K, V, T>(
    rows: impl Iterator<Item = Result<(K, V)>>,
    limit: usize,
    mut render: impl FnMut(&K, V) -> Result<Option<T>>,
) -> Result<Page<T, K>> {
    let mut page = Vec::new();
    let mut last_read = None;
    for (index, row) in rows.enumerate() {
        let (key, value) = row?;
        let rendered = render(&key, value)?;
        if index == MAX_ROWS_READ || (page.len() == limit && rendered.is_some()) {
            return Ok(Page { rows: page, next: last_read });
        }
        page.extend(rendered);
        last_read = Some(key);
    }
    Ok(Page { rows: page, next: None })
}
