//! Arithmetic as people expect it of JSON numbers.
//!
//! CEL keeps integers and floats apart, and its integer division drops the remainder, so that
//! `amount / 100 > 100` would be false of 10050. Here there is one kind of number: exact while it
//! is whole, and otherwise kept to 15 digits, as in a spreadsheet, so that `1.1 * 100` is 110.

use cel::common::ast::operators;
use cel::{ExecutionError, ResolveResult, Value};

#[derive(Clone, Copy)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

fn whole(value: &Value) -> Option<i128> {
    match *value {
        Value::Int(number) => Some(number.into()),
        Value::UInt(number) => Some(number.into()),
        Value::Float(number) if number.fract() == 0.0 && number.abs() < 2f64.powi(53) => Some(number as i128),
        _ => None,
    }
}

fn real(value: &Value) -> Option<f64> {
    if let Value::Float(number) = *value { Some(number) } else { whole(value).map(|number| number as f64) }
}

impl Operator {
    pub const ALL: [Self; 5] = [Self::Add, Self::Subtract, Self::Multiply, Self::Divide, Self::Remainder];

    /// Its name in CEL's tree, and that of the function that takes its place.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Add => (operators::ADD, "@add"),
            Self::Subtract => (operators::SUBSTRACT, "@subtract"),
            Self::Multiply => (operators::MULTIPLY, "@multiply"),
            Self::Divide => (operators::DIVIDE, "@divide"),
            Self::Remainder => (operators::MODULO, "@remainder"),
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|operator| operator.names().0 == name)
    }

    pub fn function(self) -> &'static str {
        self.names().1
    }

    pub fn apply(self, left: Value, right: Value) -> ResolveResult {
        let fault = |cause: String| ExecutionError::function_error(self.names().0.trim_matches('_'), cause);
        if let Some(exact) = whole(&left).zip(whole(&right)).and_then(|(a, b)| self.exactly(a, b)) {
            let fitted = i64::try_from(exact).map(Value::Int).or(u64::try_from(exact).map(Value::UInt));
            return fitted.map_err(|_| fault("the result is beyond 64 bits".into()));
        }
        let (Some(a), Some(b)) = (real(&left), real(&right)) else {
            return match (self, &left, &right) {
                (Self::Add, Value::String(_), Value::String(_))
                | (Self::Add, Value::List(_), Value::List(_)) => left + right,
                _ => Err(fault(format!("it takes numbers, not {} and {}", left.type_of(), right.type_of()))),
            };
        };
        let result = match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            Self::Remainder => a % b,
        };
        // A sum is only as precise as its larger part, however small the result.
        let scale =
            if matches!(self, Self::Multiply | Self::Divide) { result.abs() } else { a.abs().max(b.abs()) };
        let decimals = (14.0 - scale.log10().floor()).clamp(0.0, 400.0) as usize;
        let rounded =
            format!("{result:.decimals$}").parse::<f64>().ok().filter(|rounded| rounded.is_finite());
        rounded.map(Value::Float).ok_or_else(|| fault("it divides by zero, or overflows".into()))
    }

    fn exactly(self, a: i128, b: i128) -> Option<i128> {
        match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => Some(a.saturating_mul(b)),
            Self::Divide => (a.checked_rem(b)? == 0).then(|| a / b),
            Self::Remainder => a.checked_rem(b),
        }
    }
}

/// The value of a rule's `amount`: not negative, and rounded up to a whole number.
pub(super) fn amount(value: &Value) -> Result<u64, String> {
    let Some(number) = real(value) else {
        return Err(format!("it gave a {}, not a number", value.type_of()));
    };
    if number < 0.0 || number.is_nan() {
        return Err("it gave a negative number".into());
    }
    u64::try_from(whole(value).unwrap_or(number.ceil() as i128))
        .map_err(|_| "it gave a number beyond 64 bits".into())
}
