//! Lays out tables and lists of fields for people. Values are escaped, so none can break out of its row.

use std::fmt::Display;

use anyhow::Result;
use comfy_table::{Attribute, Cell, Color, presets};

use super::escape::escape_text;
use super::output::{eprint_line, print_lines, print_raw};

/// A table with a header and no borders.
pub struct Table(comfy_table::Table);

impl Table {
    /// On a terminal, the values in a column named `STATUS` or `STATE` are coloured.
    pub fn new<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).style_text_only();
        table.set_header(header.map(|name| Cell::new(name).add_attribute(Attribute::Bold)));
        for row in rows {
            table.add_row(header.iter().zip(&row).map(|(column, text)| new_cell(column, text)));
        }
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        Self(table)
    }

    /// Prints the table. If it has no rows, prints "No `plural_noun`." on standard error instead.
    pub fn print(&self, plural_noun: &str) -> Result<()> {
        if self.0.is_empty() {
            eprint_line(format_args!("No {plural_noun}."));
            return Ok(());
        }
        print_raw(self.0.trim_fmt() + "\n")
    }
}

fn new_cell(column: &str, text: &str) -> Cell {
    let cell = Cell::new(escape_text(text));
    if !matches!(column, "STATUS" | "STATE") {
        return cell;
    }
    match text {
        "approved" | "consumed" | "active" | "delivered" | "up" => cell.fg(Color::Green),
        "pending" | "queued" | "scheduled" => cell.fg(Color::Yellow),
        "denied" | "revoked" | "failed" | "blocked" | "down" => cell.fg(Color::Red),
        _ => cell,
    }
}

/// The labelled values of one record, printed one to a line with the values aligned.
#[derive(Default)]
pub struct FieldList(Vec<Field>);

struct Field {
    label: &'static str,
    value: String,
}

impl FieldList {
    pub fn field(mut self, label: &'static str, value: impl Display) -> Self {
        self.0.push(Field { label, value: value.to_string() });
        self
    }

    /// Adds a field only if it has a value.
    pub fn optional(self, label: &'static str, value: Option<impl Display>) -> Self {
        self.repeated(label, value)
    }

    /// Adds a line for each value. Only the first line has the label.
    pub fn repeated(mut self, label: &'static str, values: impl IntoIterator<Item = impl Display>) -> Self {
        for (index, value) in values.into_iter().enumerate() {
            self = self.field(if index == 0 { label } else { "" }, value);
        }
        self
    }

    /// Formats the lines, without escaping them.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let width = self.0.iter().map(|field| field.label.len()).max().unwrap_or(0);
        self.0.iter().map(move |Field { label, value }| format!("{label:width$}  {value}"))
    }

    pub fn print(&self) -> Result<()> {
        print_lines(self.lines())
    }
}

/// Joins the items with commas, or returns a dash if there are none.
pub fn comma_list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "-".into() } else { items.join(", ") }
}

/// Formats the value, or returns a dash if there is none.
pub fn or_dash(value: Option<impl Display>) -> String {
    comma_list(value)
}
