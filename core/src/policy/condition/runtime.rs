//! The CEL environment, the functions that we add to it, and the budgets that bound an evaluation.
//!
//! Each expression has its own limits on iterations and on data. All the expressions that one call reaches
//! also share a budget of *work*, counted in bytes, so that many rules cannot add up to an unbounded time.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, LazyLock};

use cel::common::types::{CelBool, CelMap, CelString, DYN_TYPE, STRING_TYPE};
use cel::common::value::CowVal;
use cel::extractors::This;
use cel::{Context, Env, ExecutionError, RuntimeOptions, Value};

use super::number::Operator;
use super::regex::{self, Outcome, Regexes};
use super::{Expression, Variables};
use crate::base::text::shorten;

/// How many iterations the loops of one expression may run in total.
const ITERATION_BUDGET: u64 = 10_000;
/// How many bytes one expression may build, or read inside its loops. Counting iterations is not enough
/// to bound the work, because each one could search a megabyte.
const DATA_BUDGET: usize = 16 << 20;
/// How much work all the expressions for one call may do.
const CALL_BUDGET: usize = 256 << 20;
const WORK_PER_ITERATION: usize = 1 << 10;

/// The functions that we add for authors to call.
pub(super) const STRING_FUNCTIONS: [&str; 2] = ["lowerAscii", "trim"];
/// Charges the size of its argument as data and as work, and returns the argument.
pub(super) const CHARGE_DATA: &str = "@data";
/// Charges the size of its argument as work only, and returns the argument.
pub(super) const CHARGE_WORK: &str = "@work";
/// Like [`CHARGE_WORK`], for the container in `x in container`. A lookup in a map is free.
pub(super) const CHARGE_SEARCH: &str = "@search";
/// These two replace `matches`, for a literal pattern and for any other.
pub(super) const MATCH_LITERAL: &str = "@match_literal";
pub(super) const MATCH_COMPUTED: &str = "@match_computed";

// CEL passes no state to a function, so the running evaluation keeps its state here.
thread_local! {
    static DATA_USED: Cell<usize> = const { Cell::new(0) };
    static WORK_DONE: Cell<usize> = const { Cell::new(0) };
    static REGEXES: RefCell<Option<Arc<Regexes>>> = const { RefCell::new(None) };
}

type Arguments<'b, 'v> = Vec<CowVal<'b, 'v>>;
type Returned<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

pub(super) static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(ITERATION_BUDGET));
    let results = [
        env.add_overload(CHARGE_DATA, CHARGE_DATA, vec![DYN_TYPE], charge_argument_as_data),
        env.add_overload(CHARGE_WORK, CHARGE_WORK, vec![DYN_TYPE], charge_argument_as_work),
        env.add_overload(CHARGE_SEARCH, CHARGE_SEARCH, vec![DYN_TYPE], charge_argument_unless_map),
        env.add_overload(MATCH_LITERAL, MATCH_LITERAL, vec![DYN_TYPE, STRING_TYPE], match_literal),
        env.add_overload(MATCH_COMPUTED, MATCH_COMPUTED, vec![DYN_TYPE, DYN_TYPE], match_computed),
    ];
    assert!(results.iter().all(Result::is_ok), "no function is declared twice");
    Arc::new(env)
});

/// The outermost scope, which has our functions and no variables.
pub(super) static ROOT_SCOPE: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut scope = Context::with_env(ENV.clone());
    // CEL asks this once in each iteration.
    scope.set_interrupt(&|| charge_work(WORK_PER_ITERATION).is_err());
    let mut results = vec![
        scope.add_function("lowerAscii", |This(text): This<Arc<String>>| text.to_ascii_lowercase()),
        scope.add_function("trim", |This(text): This<Arc<String>>| text.trim().to_owned()),
    ];
    for operator in Operator::ALL {
        results.push(scope.add_function(operator.function_name(), move |left: Value, right: Value| {
            let result = operator.apply(left, right)?;
            charge_data(size_in_bytes(&result)).map(|()| result)
        }));
    }
    assert!(results.iter().all(Result::is_ok), "no function is declared twice");
    scope
});

pub(super) fn evaluate(expression: &Expression, variables: &Variables<'_>) -> Result<Value, String> {
    DATA_USED.set(0);
    WORK_DONE.set(variables.work_done.get());
    REGEXES.set(Some(expression.regexes.clone()));
    let result = variables.scope().resolve(&expression.tree);
    REGEXES.set(None);
    variables.work_done.set(WORK_DONE.get());

    if DATA_USED.get() > DATA_BUDGET {
        return Err(format!("it works through more than {} MiB of data", DATA_BUDGET >> 20));
    }
    if WORK_DONE.get() > CALL_BUDGET {
        return Err("the rules for this call take too much work together: narrow their `action`".into());
    }
    result.map_err(|error| shorten(&error.to_string(), 200))
}

fn charge_work(bytes: usize) -> Result<(), ExecutionError> {
    WORK_DONE.set(WORK_DONE.get().saturating_add(bytes));
    let is_over_budget = WORK_DONE.get() > CALL_BUDGET || DATA_USED.get() > DATA_BUDGET;
    if is_over_budget { Err(ExecutionError::Interrupted) } else { Ok(()) }
}

fn charge_data(bytes: usize) -> Result<(), ExecutionError> {
    DATA_USED.set(DATA_USED.get().saturating_add(bytes));
    charge_work(bytes)
}

fn charge_argument_as_data<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    charge_argument(arguments, charge_data)
}

fn charge_argument_as_work<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    charge_argument(arguments, charge_work)
}

fn charge_argument_unless_map<'b, 'v>(mut arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    if arguments[0].downcast_ref::<CelMap<'_>>().is_some() {
        return Ok(arguments.remove(0));
    }
    charge_argument(arguments, charge_work)
}

/// Returns the original argument, because some values change when they are converted to a [`Value`].
fn charge_argument<'b, 'v>(
    mut arguments: Arguments<'b, 'v>,
    charge: fn(usize) -> Result<(), ExecutionError>,
) -> Returned<'b, 'v> {
    // Measuring takes time too, so it stops with the budget.
    charge(0)?;
    let argument = arguments.remove(0);
    let size = match argument.downcast_ref::<CelString<'_>>() {
        Some(text) => size_of::<Value>() + text.len(),
        None => size_in_bytes(&argument.as_ref().try_into()?),
    };
    charge(size)?;
    Ok(argument)
}

fn match_literal<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let regexes = REGEXES.with_borrow(|regexes| regexes.clone().unwrap_or_default());
    match_with(&arguments, |pattern, text| regexes.match_literal(pattern, text))
}

fn match_computed<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    match_with(&arguments, regex::match_computed)
}

fn match_with<'b, 'v>(
    arguments: &Arguments<'b, 'v>,
    run: impl FnOnce(&str, &str) -> Outcome,
) -> Returned<'b, 'v> {
    let string_at = |index: usize| arguments[index].downcast_ref::<CelString<'_>>();
    let (Some(text), Some(pattern)) = (string_at(0), string_at(1)) else {
        return Err(ExecutionError::function_error("matches", "it takes a string and a pattern"));
    };
    charge_work(0)?;
    let Outcome { is_match, work } = run(pattern, text);
    charge_work(work)?;
    let is_match = is_match.map_err(|cause| ExecutionError::function_error("matches", cause))?;
    Ok(CowVal::owned(CelBool::from(is_match)))
}

fn size_in_bytes(value: &Value) -> usize {
    let contents = match value {
        Value::String(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::List(items) => items.iter().map(size_in_bytes).sum(),
        Value::Map(map) => {
            map.map.iter().map(|(key, value)| size_in_bytes(&key.into()) + size_in_bytes(value)).sum()
        }
        _ => 0,
    };
    size_of::<Value>() + contents
}
