//! Flattens one level of tree-sitter's tree into commands and operators, in the order of the source.
//!
//! The tree's own nesting is not used for lists, because it attaches a redirection to a whole list, and
//! puts the rest of a line inside a here-document's node.

use std::ops::Range;

use tree_sitter::Node;

use super::parse::Reader;

pub enum Token<'t> {
    /// The source of a simple command, or of the redirections after a compound command.
    Text(Range<usize>),
    Compound(Node<'t>),
    /// An operator, a keyword or a newline.
    Operator(&'t str),
}

pub struct HereDocument {
    pub body: Range<usize>,
    /// Whether the delimiter is quoted, which turns off expansions in the body.
    pub is_literal: bool,
}

struct Flattened<'t> {
    tokens: Vec<Token<'t>>,
    /// The source up to here is accounted for.
    position: usize,
    /// The delimiter of a here-document whose body has not come yet.
    delimiter: Option<Range<usize>>,
}

pub fn children(node: Node) -> Vec<Node> {
    node.children(&mut node.walk()).collect()
}

/// The nodes below `root`, in the order of the source. `is_entered` says whose children are included.
pub fn descendants<'t>(root: Node<'t>, is_entered: &dyn Fn(Node) -> bool) -> Vec<Node<'t>> {
    let mut found = Vec::new();
    let mut pending = Vec::from_iter(children(root).into_iter().rev());
    while let Some(node) = pending.pop() {
        found.push(node);
        if node.child_count() > 0 && is_entered(node) {
            pending.extend(children(node).into_iter().rev());
        }
    }
    found
}

fn is_container(node: Node) -> bool {
    matches!(
        node.kind(),
        "list"
            | "pipeline"
            | "negated_command"
            | "redirected_statement"
            | "heredoc_redirect"
            | "do_group"
            | "elif_clause"
            | "else_clause"
            | "ERROR"
    )
}

fn is_compound(node: Node) -> bool {
    matches!(
        node.kind(),
        "subshell"
            | "compound_statement"
            | "if_statement"
            | "for_statement"
            | "c_style_for_statement"
            | "while_statement"
            | "case_statement"
            | "function_definition"
    )
}

impl<'t> Reader<'t> {
    /// The tokens of `nodes`, which must account for all of the source in `range`.
    pub(super) fn tokens(&mut self, nodes: &[Node<'t>], range: Range<usize>) -> Vec<Token<'t>> {
        let mut flat = Flattened { tokens: Vec::new(), position: range.start, delimiter: None };
        for &node in nodes {
            let leaves = if is_container(node) { descendants(node, &is_container) } else { vec![node] };
            for leaf in leaves.into_iter().filter(|leaf| !is_container(*leaf)) {
                self.add_leaf(&mut flat, leaf);
            }
        }
        self.skip_gap(&mut flat, range.end);
        self.require(flat.delimiter.is_none());
        flat.tokens
    }

    fn add_leaf(&mut self, flat: &mut Flattened<'t>, node: Node<'t>) {
        let range = node.byte_range();
        let Some(text) = self.source.get(range.clone()).filter(|_| range.start >= flat.position) else {
            self.is_exact = false;
            return;
        };
        if node.kind() == "heredoc_body" || text.trim_ascii().is_empty() {
            return;
        }
        if node.kind() == "heredoc_end" {
            let is_read = self.read_here_document(flat, range.end).is_some();
            self.require(is_read);
            flat.position = range.end;
            return;
        }

        let is_operator = !node.is_named() && !text.starts_with("<<");
        if !is_operator && !is_compound(node) && node.kind() != "comment" {
            return self.add_text(flat, node);
        }

        let is_separated = self.skip_gap(flat, range.start);
        let touches_word = !is_separated && matches!(flat.tokens.last(), Some(Token::Text(_)));
        let following = &self.source[range.end..];
        flat.position = range.end;
        if node.kind() == "comment" {
            self.require(!touches_word && !text.contains('\n'));
            self.require(is_separated || !matches!(flat.tokens.last(), Some(Token::Compound(_))));
        } else if is_compound(node) {
            flat.tokens.push(Token::Compound(node));
        } else {
            let is_keyword =
                text.starts_with(|first: char| first.is_ascii_alphabetic() || "!{}".contains(first));
            let ends_word = following.chars().next().is_none_or(|next| " \t\n;&|<>)".contains(next));
            self.require(!is_keyword || (ends_word && !touches_word));
            self.require(text != "&" || !following.starts_with(['>', '\\']));
            flat.tokens.push(Token::Operator(text));
        }
    }

    fn add_text(&mut self, flat: &mut Flattened<'t>, node: Node<'t>) {
        let range = node.byte_range();
        if node.kind() == "heredoc_start" {
            let is_first = flat.delimiter.replace(range.clone()).is_none();
            self.require(is_first);
        }
        // The lexer reads what lies between the parts of a command, such as the `-` that the tree omits
        // from `python - <<EOF`.
        let gap = self.source.get(flat.position..range.start).unwrap_or_default();
        match flat.tokens.last_mut() {
            Some(Token::Text(command)) if !gap.replace("\\\n", "").contains('\n') => command.end = range.end,
            _ => {
                self.skip_gap(flat, range.start);
                flat.tokens.push(Token::Text(range.clone()));
            }
        }
        flat.position = range.end;
    }

    /// Checks that only white space comes before `end`, and returns whether there is any.
    fn skip_gap(&mut self, flat: &mut Flattened<'t>, end: usize) -> bool {
        let gap = self.source.get(flat.position..end).unwrap_or("?").replace("\\\n", "");
        self.require(gap.trim_matches([' ', '\t', '\n']).is_empty());
        if gap.contains('\n') {
            flat.tokens.push(Token::Operator("\n"));
        }
        !gap.is_empty()
    }

    /// Finds the body by the shell's rules, and returns `None` unless the document ends at `expected_end`.
    fn read_here_document(&mut self, flat: &mut Flattened<'t>, expected_end: usize) -> Option<()> {
        let announced = flat.delimiter.take()?;
        let written = &self.source[announced.clone()];
        let in_quotes = |quote: char| written.strip_prefix(quote)?.strip_suffix(quote);
        let delimiter = in_quotes('\'').or(in_quotes('"')).or(written.strip_prefix('\\')).unwrap_or(written);
        let is_plain =
            delimiter.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-.".contains(letter));
        let strips_tabs = self.source[..announced.start].trim_end().ends_with("<<-");

        // The body starts on the next line, so the rest of this line must already have been read.
        let line_end = announced.end + self.source[announced.end..].find('\n')?;
        if !is_plain
            || delimiter.is_empty()
            || !self.source.get(flat.position..line_end)?.trim_ascii().is_empty()
        {
            return None;
        }

        let mut body = line_end + 1..line_end + 1;
        for line in self.source[body.start..].split('\n') {
            let content = if strips_tabs { line.trim_start_matches('\t') } else { line };
            // In a substitution, bash also ends the document at a line such as `EOF)`.
            if content.starts_with(delimiter) {
                let is_literal = delimiter != written;
                let joins_lines = !is_literal && self.source[body.clone()].contains("\\\n");
                let is_end = content == delimiter && body.end + line.len() == expected_end;
                self.here_documents.insert(announced.end, HereDocument { body, is_literal });
                return (is_end && !joins_lines).then_some(());
            }
            body.end += line.len() + 1;
        }
        None
    }
}
