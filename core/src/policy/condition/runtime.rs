//! The CEL environment, the functions that we add to it, and the budget of one evaluation.

use std::cell::Cell;
use std::sync::{Arc, LazyLock};

use cel::common::types::DYN_TYPE;
use cel::common::value::CowVal;
use cel::extractors::This;
use cel::{Context, Env, ExecutionError, IdedExpr, ResolveResult, RuntimeOptions, Value};

use super::number::Operator;
use crate::base::text::shorten;

/// How many iterations the loops of one expression may run in total.
const ITERATION_BUDGET: u64 = 10_000;
/// How many bytes one expression may build, or read inside its loops. Counting iterations is not enough
/// to bound the work, because each one could search a megabyte.
const DATA_BUDGET: usize = 16 << 20;
/// What each use of a regular expression costs from the data budget, since it is compiled every time.
const REGEX_COST: usize = 4 << 10;

/// The functions that we add for authors to call.
pub(super) const STRING_FUNCTIONS: [&str; 2] = ["lowerAscii", "trim"];
/// Charges the size of its argument to the budget, and returns the argument.
pub(super) const CHARGE: &str = "@charge";
/// Charges [`REGEX_COST`] to the budget, and returns its argument.
pub(super) const CHARGE_REGEX: &str = "@regex";

thread_local! {
    /// How much of the data budget the running evaluation has used.
    static BYTES_CHARGED: Cell<usize> = const { Cell::new(0) };
}

pub(super) static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(ITERATION_BUDGET));
    env.add_overload(CHARGE, CHARGE, vec![DYN_TYPE], charge_argument).expect("it is declared once");
    Arc::new(env)
});

/// The outermost scope, which has our functions and no variables.
pub(super) static ROOT_SCOPE: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut scope = Context::with_env(ENV.clone());
    scope.set_interrupt(&is_over_budget);
    let mut results = vec![
        scope.add_function(CHARGE_REGEX, |pattern: Value| charge(REGEX_COST, pattern)),
        scope.add_function("lowerAscii", |This(text): This<Arc<String>>| text.to_ascii_lowercase()),
        scope.add_function("trim", |This(text): This<Arc<String>>| text.trim().to_owned()),
    ];
    for operator in Operator::ALL {
        results.push(scope.add_function(operator.function_name(), move |left: Value, right: Value| {
            let result = operator.apply(left, right)?;
            charge(size_in_bytes(&result), result)
        }));
    }
    assert!(results.iter().all(Result::is_ok), "no function is declared twice");
    scope
});

pub(super) fn evaluate(scope: &Context<'_, '_>, tree: &IdedExpr) -> Result<Value, String> {
    BYTES_CHARGED.set(0);
    let result = scope.resolve(tree);
    if is_over_budget() {
        return Err(format!("it works through more than {} MiB of data", DATA_BUDGET >> 20));
    }
    result.map_err(|error| shorten(&error.to_string(), 200))
}

fn is_over_budget() -> bool {
    BYTES_CHARGED.get() > DATA_BUDGET
}

fn charge(bytes: usize, value: Value) -> ResolveResult {
    BYTES_CHARGED.set(BYTES_CHARGED.get().saturating_add(bytes));
    if is_over_budget() { Err(ExecutionError::Interrupted) } else { Ok(value) }
}

/// Implements [`CHARGE`]. It returns the original argument, because some values change when they are
/// converted to a [`Value`].
fn charge_argument<'b, 'v>(mut arguments: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let argument = arguments.remove(0);
    let value: Value = argument.as_ref().try_into()?;
    charge(size_in_bytes(&value), value)?;
    Ok(argument)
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
