//! Parses a command line with tree-sitter's bash grammar, and checks the result.
//!
//! That grammar is made for editors. It tolerates errors, and sometimes reads a line differently than a
//! shell does: it can join two lines into one command, or overlook a substitution in a here-document. So
//! the tree is trusted only to say where commands begin and end. `tokens` checks that nothing lies between
//! its nodes, and `lex` reads the text of each simple command again by the shell's rules.
//!
//! A line on which they disagree, or which uses grammar that `syntax` lacks, is *inexact*. Its commands are
//! still returned as far as they were understood, because they can only make the verdict stricter.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::ops::{ControlFlow, Range};
use std::slice;

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use super::lex::Lexer;
use super::syntax::{Body, Command, Condition, Job, Pipeline, Script};
use super::tokens::{HereDocument, Token, children, descendants};
use crate::hook::describe::value::is_variable_name;

const MAX_LINE_BYTES: usize = 128 << 10;
const MAX_NESTING: usize = 16;
/// tree-sitter reports its progress about every hundred steps.
const MAX_PROGRESS_REPORTS: usize = 500;

type Tokens<'s, 't> = Peekable<slice::Iter<'s, Token<'t>>>;

pub struct Parsed {
    pub script: Script,
    pub is_exact: bool,
}

pub fn parse(source: &str) -> Parsed {
    let Some(tree) = build_tree(source) else { return Parsed { script: Vec::new(), is_exact: false } };
    let root = tree.root_node();
    let has_control =
        source.contains(|letter: char| letter.is_ascii_control() && !matches!(letter, '\n' | '\t'));

    let is_substitution = |node: Node| matches!(node.kind(), "command_substitution" | "process_substitution");
    let substitutions = descendants(root, &|_| true).into_iter().filter(|node| is_substitution(*node));
    let mut reader = Reader {
        source,
        substitutions: substitutions.filter_map(|node| Some((node.child(0)?.end_byte(), node))).collect(),
        here_documents: BTreeMap::new(),
        is_exact: !root.has_error() && !has_control,
        nesting: 0,
    };
    let tokens = reader.tokens(&children(root), 0..source.len());
    Parsed { script: reader.script(&tokens), is_exact: reader.is_exact }
}

fn build_tree(source: &str) -> Option<Tree> {
    if source.len() > MAX_LINE_BYTES {
        return None;
    }
    // To a shell, every character beyond ASCII is a letter. The grammar takes some for spaces.
    let ascii = Vec::from_iter(source.bytes().map(|byte| if byte.is_ascii() { byte } else { b'x' }));
    let mut reports = 0;
    let mut limit_work = |_: &ParseState| {
        reports += 1;
        if reports > MAX_PROGRESS_REPORTS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };

    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let options = ParseOptions::new().progress_callback(&mut limit_work);
    parser.parse_with_options(&mut |offset, _| ascii.get(offset..).unwrap_or_default(), None, Some(options))
}

pub(super) struct Reader<'t> {
    pub source: &'t str,
    /// By the offset after the opening parenthesis.
    substitutions: BTreeMap<usize, Node<'t>>,
    /// By the offset after the delimiter that announces the document.
    pub here_documents: BTreeMap<usize, HereDocument>,
    pub is_exact: bool,
    nesting: usize,
}

impl<'t> Reader<'t> {
    /// Returns `condition`, which must hold for the line to be exact.
    pub fn require(&mut self, condition: bool) -> bool {
        self.is_exact &= condition;
        condition
    }

    /// Reads the substitution whose contents begin at `start`, and returns the offset after its end.
    pub fn substitution(&mut self, start: usize) -> Option<(Script, usize)> {
        let node = self.substitutions.remove(&start)?;
        let tokens = self.tokens(children(node).get(1..)?, start..node.end_byte());
        let [contents @ .., Token::Operator(")")] = &tokens[..] else { return None };
        Some((self.script(contents), node.end_byte()))
    }

    fn script(&mut self, tokens: &[Token<'t>]) -> Script {
        let mut script = Vec::new();
        if !self.require(self.nesting < MAX_NESTING) {
            return script;
        }
        self.nesting += 1;
        let mut tokens = tokens.iter().peekable();
        skip_newlines(&mut tokens);
        while tokens.peek().is_some() {
            script.push(self.job(&mut tokens));
            skip_newlines(&mut tokens);
        }
        self.nesting -= 1;
        script
    }

    fn job(&mut self, tokens: &mut Tokens<'_, 't>) -> Job {
        let mut steps = Vec::new();
        let mut condition = Condition::IfSucceeded;
        loop {
            steps.push((condition, self.pipeline(tokens)));
            let operator = match tokens.next_if(|token| matches!(token, Token::Operator(_))) {
                Some(Token::Operator(operator)) => *operator,
                _ if tokens.peek().is_none() => "\n",
                _ => "",
            };
            condition = match operator {
                "&&" => Condition::IfSucceeded,
                "||" => Condition::IfFailed,
                _ => {
                    self.require(matches!(operator, ";" | "&" | "\n"));
                    return Job { steps, is_background: operator == "&" };
                }
            };
            skip_newlines(tokens);
        }
    }

    fn pipeline(&mut self, tokens: &mut Tokens<'_, 't>) -> Pipeline {
        let is_negated = take_operator(tokens, "!");
        let mut commands = Vec::from_iter(self.command(tokens));
        while take_operator(tokens, "|") {
            skip_newlines(tokens);
            commands.extend(self.command(tokens));
        }
        Pipeline { is_negated, commands }
    }

    fn command(&mut self, tokens: &mut Tokens<'_, 't>) -> Option<Command> {
        let compound = match tokens.next_if(|token| matches!(token, Token::Compound(_))) {
            Some(Token::Compound(node)) => Some(self.compound(*node).unwrap_or_else(|| self.salvage(*node))),
            _ => None,
        };
        let (simple, redirections) = match tokens.next_if(|token| matches!(token, Token::Text(_))) {
            Some(Token::Text(range)) => Lexer::new(self, range.clone()).command(),
            _ if self.require(compound.is_some()) => Default::default(),
            _ => return None,
        };
        self.require(compound.is_none() || simple.text.is_empty());
        Some(Command { body: compound.unwrap_or(Body::Simple(simple)), redirections })
    }

    /// Returns `None`, before it reads any nested script, if the command's form is not supported.
    fn compound(&mut self, node: Node<'t>) -> Option<Body> {
        use Token::{Operator, Text};

        if self.source.get(node.byte_range())?.starts_with("((") {
            return None;
        }
        let tokens = self.tokens(&children(node), node.byte_range());
        match &tokens[..] {
            [Operator("("), script @ .., Operator(")")] => Some(Body::Subshell(self.script(script))),
            [Operator("{"), script @ .., Operator("}")] => Some(Body::Group(self.terminated(script))),
            [Operator("if"), parts @ .., Operator("fi")] => {
                let parts = parts.split(|token| matches!(token, Operator("then" | "elif" | "else")));
                Some(Body::Branches(parts.map(|part| self.terminated(part)).collect()))
            }
            [
                Operator("for"),
                Text(variable),
                Operator("in"),
                Text(values),
                Operator(";" | "\n"),
                rest @ ..,
            ] => {
                let [Operator("do"), body @ .., Operator("done")] = rest else { return None };
                self.for_loop(variable.clone(), values.clone(), body)
            }
            _ => None,
        }
    }

    fn for_loop(&mut self, variable: Range<usize>, values: Range<usize>, body: &[Token<'t>]) -> Option<Body> {
        let variable = self.source.get(variable).filter(|name| is_variable_name(name))?.to_owned();
        let (values, redirections) = Lexer::new(self, values).command();
        self.require(values.assignments.is_empty() && redirections.is_empty());
        Some(Body::For { variable, values: values.words, body: self.terminated(body) })
    }

    /// Reads a script that a keyword follows. Without a separator, a shell takes the keyword for a word.
    fn terminated(&mut self, tokens: &[Token<'t>]) -> Script {
        self.require(matches!(tokens.last(), Some(Token::Operator(";" | "&" | "\n"))));
        self.script(tokens)
    }

    /// Finds the commands in a construct that is not supported, such as a function or a `case`.
    fn salvage(&mut self, node: Node<'t>) -> Body {
        self.is_exact = false;
        let is_command = |node: Node| matches!(node.kind(), "command" | "redirected_statement");
        let commands =
            descendants(node, &|node| !is_command(node)).into_iter().filter(|node| is_command(*node));
        let scripts = commands.map(|command| {
            let tokens = self.tokens(&[command], command.byte_range());
            self.script(&tokens)
        });
        Body::Branches(scripts.collect())
    }
}

fn take_operator(tokens: &mut Tokens, operator: &str) -> bool {
    tokens.next_if(|token| matches!(token, Token::Operator(next) if *next == operator)).is_some()
}

fn skip_newlines(tokens: &mut Tokens) {
    while take_operator(tokens, "\n") {}
}
