//! Checks the names in an expression, and routes its arithmetic and its data through our own functions.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators};

use super::number::Operator;
use super::regex::Regexes;
use super::runtime::{
    CHARGE_DATA, CHARGE_SEARCH, CHARGE_WORK, ENV, MATCH_COMPUTED, MATCH_LITERAL, STRING_FUNCTIONS,
};
use super::variables::VARIABLE_NAMES;
use super::{MAX_DEPTH, NAMESPACE_PLACEHOLDER};
use crate::Refusal;

const TYPE_NAMES: [&str; 10] =
    ["int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type"];

/// The operations whose work does not grow with the size of their operands.
const CONSTANT_TIME: [&str; 8] = [
    operators::CONDITIONAL,
    operators::LOGICAL_AND,
    operators::LOGICAL_OR,
    operators::LOGICAL_NOT,
    operators::NOT_STRICTLY_FALSE,
    operators::INDEX,
    "size",
    "type",
];

/// The operations that read no more of one operand than the other has, which is little if that is a literal.
const COMPARISONS: [&str; 8] = [
    operators::EQUALS,
    operators::NOT_EQUALS,
    operators::LESS,
    operators::LESS_EQUALS,
    operators::GREATER,
    operators::GREATER_EQUALS,
    "startsWith",
    "endsWith",
];

pub(super) struct Rewriter<'a> {
    regexes: &'a Regexes,
    /// The variables of the loops around the current node.
    loop_variables: Vec<String>,
    /// Set once a loop or a regular expression is found.
    pub is_costly: bool,
}

impl<'a> Rewriter<'a> {
    pub fn new(regexes: &'a Regexes) -> Self {
        Self { regexes, loop_variables: Vec::new(), is_costly: false }
    }

    pub fn rewrite(&mut self, node: &mut IdedExpr, depth: usize) -> Result<(), Refusal> {
        if depth > MAX_DEPTH {
            let message = format!("it nests deeper than {MAX_DEPTH} levels: split it over several rules");
            return Err(Refusal::invalid(message));
        }
        match &mut node.expr {
            Expr::Literal(_) => {}
            Expr::Ident(name) => self.resolve_name(name)?,
            Expr::Select(select) => self.rewrite(&mut select.operand, depth + 1)?,
            Expr::Call(call) => self.rewrite_call(call, depth + 1)?,
            Expr::Comprehension(comprehension) => self.rewrite_loop(comprehension, depth + 1)?,
            Expr::List(list) => {
                for element in &mut list.elements {
                    self.rewrite_and_charge(element, depth + 1)?;
                }
            }
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    let EntryExpr::MapEntry(entry) = &mut entry.expr else { return Err(no_messages()) };
                    self.rewrite_and_charge(&mut entry.key, depth + 1)?;
                    self.rewrite_and_charge(&mut entry.value, depth + 1)?;
                }
            }
            Expr::Struct(_) | Expr::Unspecified => return Err(no_messages()),
        }
        Ok(())
    }

    fn resolve_name(&self, name: &mut String) -> Result<(), Refusal> {
        if self.loop_variables.contains(name) {
            return Ok(());
        }
        if name == NAMESPACE_PLACEHOLDER {
            name.make_ascii_lowercase();
        }
        if VARIABLE_NAMES.iter().chain(&TYPE_NAMES).any(|known| known == name) {
            return Ok(());
        }
        Err(Refusal::invalid(format!("there is no variable `{name}`: use {}", VARIABLE_NAMES.join(", "))))
    }

    fn rewrite_loop(&mut self, comprehension: &mut ComprehensionExpr, depth: usize) -> Result<(), Refusal> {
        self.is_costly = true;
        self.rewrite_operand(&mut comprehension.iter_range, CHARGE_SEARCH, depth)?;

        let outer_count = self.loop_variables.len();
        self.loop_variables.push(comprehension.iter_var.clone());
        self.loop_variables.push(comprehension.accu_var.clone());
        self.loop_variables.extend(comprehension.iter_var2.clone());
        let ComprehensionExpr { accu_init, loop_cond, loop_step, result, .. } = comprehension;
        for part in [accu_init, loop_cond, loop_step, result] {
            self.rewrite(part, depth)?;
        }
        self.loop_variables.truncate(outer_count);
        Ok(())
    }

    fn rewrite_call(&mut self, call: &mut CallExpr, depth: usize) -> Result<(), Refusal> {
        let name = call.func_name.as_str();
        let is_operator = !name.chars().all(|letter| letter.is_alphanumeric() || "_.".contains(letter));
        let is_regex = name == "matches";
        if !is_operator && !is_regex && ENV.function(name).is_none() && !STRING_FUNCTIONS.contains(&name) {
            return Err(Refusal::invalid(format!("there is no function `{name}`")));
        }

        // The `map` and `filter` macros expand to `@result + [element]`. The element is already charged,
        // and charging the whole result each time would make the cost quadratic.
        let appends_to_result = name == operators::ADD
            && matches!(&call.args[0].expr, Expr::Ident(variable) if variable.starts_with('@'));
        let charge_as = if name == operators::IN { CHARGE_SEARCH } else { CHARGE_WORK };
        let compares_with_literal = COMPARISONS.contains(&name) && call.args.iter().any(is_literal);
        let is_constant_time = appends_to_result || compares_with_literal || CONSTANT_TIME.contains(&name);
        if !appends_to_result && let Some(operator) = Operator::from_cel_name(name) {
            call.func_name = operator.function_name().to_owned();
        }

        for operand in call.target.as_deref_mut().into_iter().chain(&mut call.args) {
            if is_constant_time {
                self.rewrite(operand, depth)?;
            } else {
                self.rewrite_operand(operand, charge_as, depth)?;
            }
        }
        if is_regex {
            self.rewrite_match(call)?;
        }
        Ok(())
    }

    /// Replaces `text.matches(pattern)` and `matches(text, pattern)` with one of our own functions.
    fn rewrite_match(&mut self, call: &mut CallExpr) -> Result<(), Refusal> {
        self.is_costly = true;
        if let Some(text) = call.target.take() {
            call.args.insert(0, *text);
        }
        let [_, pattern] = call.args.as_slice() else {
            return Err(Refusal::invalid("`matches` takes one pattern, as in action.matches('^db[.]')"));
        };
        call.func_name = match &pattern.expr {
            Expr::Literal(LiteralValue::String(pattern)) => {
                self.regexes.check(pattern).map_err(Refusal::invalid)?;
                MATCH_LITERAL.into()
            }
            _ => MATCH_COMPUTED.into(),
        };
        Ok(())
    }

    /// An operand counts as the expression's data only inside a loop, where it is read in each iteration.
    /// Elsewhere it goes through the function `charge_as`.
    fn rewrite_operand(
        &mut self,
        operand: &mut IdedExpr,
        charge_as: &str,
        depth: usize,
    ) -> Result<(), Refusal> {
        self.rewrite(operand, depth)?;
        charge(operand, if self.loop_variables.is_empty() { charge_as } else { CHARGE_DATA });
        Ok(())
    }

    fn rewrite_and_charge(&mut self, node: &mut IdedExpr, depth: usize) -> Result<(), Refusal> {
        self.rewrite(node, depth)?;
        charge(node, CHARGE_DATA);
        Ok(())
    }
}

fn no_messages() -> Refusal {
    Refusal::invalid("messages cannot be built here")
}

fn is_literal(node: &IdedExpr) -> bool {
    matches!(node.expr, Expr::Literal(_))
}

/// Passes the value of `node` through the charging `function`, unless it is a literal.
fn charge(node: &mut IdedExpr, function: &str) {
    if !is_literal(node) {
        let args = vec![IdedExpr { id: node.id, expr: std::mem::take(&mut node.expr) }];
        node.expr = Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args });
    }
}
