//! Arithmetic as people expect it of JSON numbers.
//!
//! CEL keeps integers and floats apart, and its integer division drops the remainder, so
//! `amount / 100 > 100` would be false for 10050. Here there is one kind of number. It is exact while it
//! is whole. Otherwise it is rounded to 15 digits, as in a spreadsheet, so that `1.1 * 100` is 110.

use cel::common::ast::operators;
use cel::{ExecutionError, ResolveResult, Value};

const SIGNIFICANT_DIGITS: f64 = 15.0;

#[derive(Clone, Copy)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

fn as_integer(value: &Value) -> Option<i128> {
    match *value {
        Value::Int(number) => Some(number.into()),
        Value::UInt(number) => Some(number.into()),
        Value::Float(number) if number.fract() == 0.0 && number.abs() < 2f64.powi(53) => Some(number as i128),
        _ => None,
    }
}

fn as_float(value: &Value) -> Option<f64> {
    match *value {
        Value::Float(number) => Some(number),
        _ => as_integer(value).map(|number| number as f64),
    }
}

impl Operator {
    pub const ALL: [Self; 5] = [Self::Add, Self::Subtract, Self::Multiply, Self::Divide, Self::Remainder];

    /// The operator's name in CEL's syntax tree.
    fn cel_name(self) -> &'static str {
        match self {
            Self::Add => operators::ADD,
            Self::Subtract => operators::SUBSTRACT,
            Self::Multiply => operators::MULTIPLY,
            Self::Divide => operators::DIVIDE,
            Self::Remainder => operators::MODULO,
        }
    }

    pub fn from_cel_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|operator| operator.cel_name() == name)
    }

    /// The name of our function that replaces the operator.
    pub fn function_name(self) -> &'static str {
        match self {
            Self::Add => "@add",
            Self::Subtract => "@subtract",
            Self::Multiply => "@multiply",
            Self::Divide => "@divide",
            Self::Remainder => "@remainder",
        }
    }

    pub fn apply(self, left: Value, right: Value) -> ResolveResult {
        if let (Some(a), Some(b)) = (as_integer(&left), as_integer(&right))
            && let Some(exact) = self.apply_to_integers(a, b)
        {
            let fitted = i64::try_from(exact).map(Value::Int).or(u64::try_from(exact).map(Value::UInt));
            return fitted.map_err(|_| self.error("the result is beyond 64 bits"));
        }
        if let (Some(a), Some(b)) = (as_float(&left), as_float(&right)) {
            let result = self.apply_to_floats(a, b);
            return result.map(Value::Float).ok_or_else(|| self.error("it divides by zero, or overflows"));
        }
        match (self, &left, &right) {
            (Self::Add, Value::String(_), Value::String(_)) | (Self::Add, Value::List(_), Value::List(_)) => {
                left + right
            }
            _ => {
                Err(self.error(&format!("it takes numbers, not {} and {}", left.type_of(), right.type_of())))
            }
        }
    }

    fn error(self, cause: &str) -> ExecutionError {
        ExecutionError::function_error(self.cel_name().trim_matches('_'), cause)
    }

    /// `None` if the result is not a whole number.
    fn apply_to_integers(self, a: i128, b: i128) -> Option<i128> {
        match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => Some(a.saturating_mul(b)),
            Self::Divide => (a.checked_rem(b)? == 0).then(|| a / b),
            Self::Remainder => a.checked_rem(b),
        }
    }

    /// `None` if the result is not finite.
    fn apply_to_floats(self, a: f64, b: f64) -> Option<f64> {
        let result = match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            Self::Remainder => a % b,
        };
        // A sum is only as precise as its larger operand, however small the result is.
        let magnitude = match self {
            Self::Multiply | Self::Divide => result.abs(),
            Self::Add | Self::Subtract | Self::Remainder => a.abs().max(b.abs()),
        };
        let whole_digits = magnitude.log10().floor() + 1.0;
        let decimals = (SIGNIFICANT_DIGITS - whole_digits).clamp(0.0, 400.0) as usize;
        format!("{result:.decimals$}").parse::<f64>().ok().filter(|rounded| rounded.is_finite())
    }
}

/// Converts the value of a rule's `amount`, which must not be negative, rounding it up to a whole number.
pub(super) fn to_amount(value: &Value) -> Result<u64, String> {
    let Some(number) = as_float(value) else {
        return Err(format!("it gave a {}, not a number", value.type_of()));
    };
    if number < 0.0 || number.is_nan() {
        return Err("it gave a negative number".into());
    }
    let rounded_up = as_integer(value).unwrap_or(number.ceil() as i128);
    u64::try_from(rounded_up).map_err(|_| "it gave a number beyond 64 bits".into())
}
