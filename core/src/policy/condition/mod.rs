//! The CEL expressions in a rule's `when`, `amount` and `remember_by`.
//!
//! An expression is parsed and checked when the policy is set. Its syntax tree is then rewritten
//! (`rewrite`), so that arithmetic follows the rules in `number`, and so that the data that it handles is
//! charged to a budget (`runtime`). A tenant's expression therefore cannot use unbounded time or memory.

mod hash;
mod number;
mod regex;
mod rewrite;
mod runtime;
mod variables;

use std::sync::Arc;

use cel::{IdedExpr, Value};

pub(super) use self::regex::Regexes;
pub(super) use self::variables::Variables;
use crate::{Digest, Refusal};

/// The longest expression, in bytes.
const MAX_SOURCE_LENGTH: usize = 4096;
/// How deep an expression's syntax tree may be.
const MAX_DEPTH: usize = 64;

/// CEL reserves the word `namespace`, so the parser is given this word in its place.
const NAMESPACE_PLACEHOLDER: &str = "Namespace";

pub(super) struct Expression {
    source: String,
    tree: IdedExpr,
    is_costly: bool,
    /// Shared by all the expressions of a policy.
    regexes: Arc<Regexes>,
}

impl Expression {
    pub fn compile(source: &str, regexes: &Arc<Regexes>) -> Result<Self, Refusal> {
        if source.len() > MAX_SOURCE_LENGTH {
            return Err(Refusal::invalid(format!("use at most {MAX_SOURCE_LENGTH} bytes of CEL")));
        }
        let source = source.trim().to_owned();
        let mut tree = parse(&source)?;
        let mut rewriter = rewrite::Rewriter::new(regexes);
        rewriter.rewrite(&mut tree, 0)?;
        Ok(Self { source, tree, is_costly: rewriter.is_costly, regexes: regexes.clone() })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// Whether it has a loop or a regular expression.
    pub fn is_costly(&self) -> bool {
        self.is_costly
    }

    /// Evaluates a `when`. The error says why that failed.
    pub fn is_true(&self, variables: &Variables<'_>) -> Result<bool, String> {
        match runtime::evaluate(self, variables)? {
            Value::Bool(result) => Ok(result),
            other => Err(format!("it gave a {}, not true or false", other.type_of())),
        }
    }

    /// Evaluates an `amount`. The error says why that failed.
    pub fn amount(&self, variables: &Variables<'_>) -> Result<u64, String> {
        number::to_amount(&runtime::evaluate(self, variables)?)
    }

    /// Evaluates a `remember_by`, and hashes its value. Returns `None` if that fails.
    pub fn hash(&self, variables: &Variables<'_>) -> Option<Digest> {
        hash::hash_value(&runtime::evaluate(self, variables).ok()?)
    }
}

/// Parses `source`, with [`NAMESPACE_PLACEHOLDER`] in place of each use of the variable `namespace`.
///
/// Only the parser can tell that variable from a field or from a word in a string. So this parses,
/// replaces the words that the parser complains about, and parses again.
fn parse(source: &str) -> Result<IdedExpr, Refusal> {
    let mut lines: Vec<Vec<char>> = source.split('\n').map(|line| line.chars().collect()).collect();
    loop {
        let text = lines.iter().map(String::from_iter).collect::<Vec<_>>().join("\n");
        let errors = match runtime::ENV.parser().max_recursion_depth(MAX_DEPTH as u16).parse(&text) {
            Ok(tree) => return Ok(tree),
            Err(failure) => failure.errors,
        };

        let mut replaced_any = false;
        for error in errors.iter().filter(|error| error.msg == "reserved identifier: namespace") {
            let line = (error.pos.0 - 1) as usize;
            let column = (error.pos.1 - 1) as usize;
            if let Some(initial @ 'n') = lines.get_mut(line).and_then(|line| line.get_mut(column)) {
                *initial = 'N';
                replaced_any = true;
            }
        }
        if !replaced_any {
            let cause = errors.first().map_or("", |error| &error.msg);
            return Err(Refusal::invalid(format!("this is not CEL: {cause}")));
        }
    }
}
