//! Tables and lists of fields, for people. No cell can break out of its row.

use std::fmt::Display;

use anyhow::Result;
use comfy_table::{Attribute, Cell, Color, presets};

use super::output::{self, note, say};
use super::visible::visible;

pub struct Table(comfy_table::Table);

impl Table {
    /// On a terminal, a column named `STATUS` or `STATE` is in colour.
    pub fn new<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).style_text_only();
        table.set_header(header.map(|name| Cell::new(name).add_attribute(Attribute::Bold)));
        for row in rows {
            table.add_row(row.iter().zip(header).map(|(text, column)| {
                let cell = Cell::new(visible(text));
                match colour(text).filter(|_| matches!(column, "STATUS" | "STATE")) {
                    Some(colour) => cell.fg(colour),
                    None => cell,
                }
            }));
        }
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        Self(table)
    }

    /// With no rows, says on standard error that there are no `things`.
    pub fn print(&self, things: &str) -> Result<()> {
        if self.0.is_empty() {
            note(format_args!("No {things}."));
            return Ok(());
        }
        output::write(self.0.trim_fmt() + "\n")
    }
}

fn colour(state: &str) -> Option<Color> {
    match state {
        "approved" | "consumed" | "active" | "delivered" | "up" => Some(Color::Green),
        "pending" | "queued" | "scheduled" => Some(Color::Yellow),
        "denied" | "revoked" | "failed" | "blocked" | "down" => Some(Color::Red),
        _ => None,
    }
}

/// One thing's values, a line each.
#[derive(Default)]
pub struct Fields(Vec<(&'static str, String)>);

impl Fields {
    pub fn with(mut self, name: &'static str, value: impl Display) -> Self {
        self.0.push((name, value.to_string()));
        self
    }

    /// A field that is left out when it has no value.
    pub fn maybe(self, name: &'static str, value: Option<impl Display>) -> Self {
        self.each(name, value)
    }

    /// A line for each value, named on the first.
    pub fn each(self, name: &'static str, values: impl IntoIterator<Item = impl Display>) -> Self {
        let names = std::iter::once(name).chain(std::iter::repeat(""));
        names.zip(values).fold(self, |fields, (name, value)| fields.with(name, value))
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        let width = self.0.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        self.0.iter().map(move |(name, value)| format!("{name:width$}  {value}"))
    }

    pub fn print(&self) -> Result<()> {
        self.lines().try_for_each(say)
    }
}

/// The items with commas, or a dash for none. An `Option` serves as a list.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "-".into() } else { items.join(", ") }
}
