//! A rule's `when` and `amount`: CEL, checked when the policy is set and run under a budget.

use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, EntryExpr, Expr, operators};
use cel::common::types::DYN_TYPE;
use cel::common::value::CowVal;
use cel::extractors::This;
use cel::objects::Key;
use cel::{Context, Env, ExecutionError, IdedExpr, ResolveResult, RuntimeOptions, Value};
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::number::{self, Operator};
use crate::approval::Call;
use crate::name::shorten;
use crate::{Code, Json, Result};

/// The longest expression in bytes, and how deep its tree may be.
const SOURCE_LIMIT: usize = 4096;
const DEPTH_LIMIT: usize = 64;
/// How many turns the loops of one expression may take in all.
const ITERATION_BUDGET: u64 = 10_000;
/// How many bytes one expression may build, or go over inside its loops. Turns alone do not bound
/// the work: each could search a megabyte.
const DATA_BUDGET: usize = 16 << 20;
/// What each use of a regular expression counts for, since it is compiled every time.
const REGEX_COST: usize = 4 << 10;

const VARIABLES: [&str; 7] =
    ["action", "arguments", "namespace", "agent_id", "requested_by", "mode", "origin"];
/// CEL reserves the word `namespace`, so the parser is given this in its place.
const NAMESPACE_STAND_IN: &str = "Namespace";
const TYPES: [&str; 10] =
    ["int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type"];
const TEXT_FUNCTIONS: [&str; 2] = ["lowerAscii", "trim"];
const CHARGE: &str = "@charge";
const CHARGE_REGEX: &str = "@regex";
/// Calls whose work does not grow with their operands.
const UNCHARGED: [&str; 8] = [
    operators::CONDITIONAL,
    operators::LOGICAL_AND,
    operators::LOGICAL_OR,
    operators::LOGICAL_NOT,
    operators::NOT_STRICTLY_FALSE,
    operators::INDEX,
    "size",
    "type",
];

thread_local! {
    /// How much of its data budget the running expression has used.
    static SPENT: Cell<usize> = const { Cell::new(0) };
}

fn is_overspent() -> bool {
    SPENT.get() > DATA_BUDGET
}

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(ITERATION_BUDGET));
    env.add_overload(CHARGE, CHARGE, vec![DYN_TYPE], charge_in_passing).expect("it is declared once");
    Arc::new(env)
});

static FUNCTIONS: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut context = Context::with_env(ENV.clone());
    context.set_interrupt(&is_overspent);
    let mut added = vec![
        context.add_function(CHARGE_REGEX, |pattern: Value| spend(REGEX_COST, pattern)),
        context.add_function("lowerAscii", |This(text): This<Arc<String>>| text.to_ascii_lowercase()),
        context.add_function("trim", |This(text): This<Arc<String>>| text.trim().to_owned()),
    ];
    for operator in Operator::ALL {
        added.push(context.add_function(operator.function(), move |left: Value, right: Value| {
            charge(operator.apply(left, right)?)
        }));
    }
    assert!(added.iter().all(Result::is_ok), "no function is declared twice");
    context
});

/// Gives back the very value that it was given: not all survive being made a [`Value`].
fn charge_in_passing<'b, 'v>(mut values: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let value = values.remove(0);
    charge(value.as_ref().try_into()?).map(|_| value)
}

fn charge(value: Value) -> ResolveResult {
    fn size(value: &Value) -> usize {
        size_of::<Value>()
            + match value {
                Value::String(text) => text.len(),
                Value::Bytes(bytes) => bytes.len(),
                Value::List(items) => items.iter().map(size).sum(),
                Value::Map(map) => map.map.iter().map(|(key, value)| size(&key.into()) + size(value)).sum(),
                _ => 0,
            }
    }
    spend(size(&value), value)
}

fn spend(bytes: usize, value: Value) -> ResolveResult {
    SPENT.set(SPENT.get().saturating_add(bytes));
    if is_overspent() { Err(ExecutionError::Interrupted) } else { Ok(value) }
}

/// One call as CEL's variables, converted when a condition first needs them.
pub(super) struct Facts<'a> {
    call: &'a Call,
    scope: OnceCell<Context<'static, 'static>>,
}

impl<'a> Facts<'a> {
    pub fn new(call: &'a Call) -> Self {
        Self { call, scope: OnceCell::new() }
    }

    fn scope(&self) -> &Context<'static, 'static> {
        self.scope.get_or_init(|| {
            let Call { action, arguments, namespace, agent_id, requested_by, mode, origin } = self.call;
            let text = |text: &str| Value::from(text);
            let origin = origin.as_ref().map_or(Value::Null, value_of);
            let values = [
                text(action),
                value_of(arguments),
                text(namespace),
                text(agent_id),
                text(requested_by),
                text(mode.as_str()),
                origin,
            ];
            let mut scope = FUNCTIONS.new_inner_scope();
            VARIABLES
                .into_iter()
                .zip(values)
                .for_each(|(name, value)| scope.add_variable_from_value(name, value));
            scope
        })
    }
}

fn parse(source: &str) -> Result<IdedExpr> {
    let mut lines: Vec<Vec<char>> = source.split('\n').map(|line| line.chars().collect()).collect();
    loop {
        let text = lines.iter().map(String::from_iter).collect::<Vec<_>>().join("\n");
        let errors = match ENV.parser().max_recursion_depth(DEPTH_LIMIT as u16).parse(&text) {
            Ok(tree) => return Ok(tree),
            Err(failed) => failed.errors,
        };
        // Only the parser can tell the variable from a field, or from a word in a string.
        let mut replaced = false;
        for error in errors.iter().filter(|error| error.msg == "reserved identifier: namespace") {
            let [line, column] = [error.pos.0, error.pos.1].map(|from_one| (from_one - 1) as usize);
            if let Some(initial @ 'n') = lines.get_mut(line).and_then(|line| line.get_mut(column)) {
                (*initial, replaced) = ('N', true);
            }
        }
        if !replaced {
            let cause = errors.first().map_or("", |error| &error.msg);
            return Code::Invalid.refuse(format!("this is not CEL: {cause}"));
        }
    }
}

fn evaluate(scope: &Context<'_, '_>, tree: &IdedExpr) -> Result<Value, String> {
    SPENT.set(0);
    match scope.resolve(tree) {
        _ if is_overspent() => Err(format!("it works through more than {} MiB of data", DATA_BUDGET >> 20)),
        result => result.map_err(|error| shorten(&error.to_string(), 200)),
    }
}

pub(super) struct Condition {
    source: String,
    tree: IdedExpr,
    costly: bool,
}

impl Condition {
    pub fn compile(source: &str) -> Result<Self> {
        if source.len() > SOURCE_LIMIT {
            return Code::Invalid.refuse(format!("use at most {SOURCE_LIMIT} bytes of CEL"));
        }
        let source = source.trim().to_owned();
        let mut tree = parse(&source)?;
        let mut walk = Walk { bound: Vec::new(), costly: false };
        walk.prepare(&mut tree, 0)?;
        Ok(Self { source, tree, costly: walk.costly })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// Whether it loops, or compiles a regular expression.
    pub fn is_costly(&self) -> bool {
        self.costly
    }

    fn run(&self, facts: &Facts<'_>) -> Result<Value, String> {
        evaluate(facts.scope(), &self.tree)
    }

    pub fn holds(&self, facts: &Facts<'_>) -> Result<bool, String> {
        match self.run(facts)? {
            Value::Bool(holds) => Ok(holds),
            other => Err(format!("it gave a {}, not true or false", other.type_of())),
        }
    }

    pub fn amount(&self, facts: &Facts<'_>) -> Result<u64, String> {
        number::amount(&self.run(facts)?)
    }
}

/// Checks an expression's names, and routes its arithmetic and allocation through our functions.
struct Walk {
    /// The variables of the loops that the walk is inside.
    bound: Vec<String>,
    costly: bool,
}

impl Walk {
    fn prepare(&mut self, node: &mut IdedExpr, depth: usize) -> Result<()> {
        if depth > DEPTH_LIMIT {
            return Code::Invalid
                .refuse(format!("it nests deeper than {DEPTH_LIMIT} levels: split it over several rules"));
        }
        match &mut node.expr {
            Expr::Ident(name) if name == NAMESPACE_STAND_IN && !self.bound.contains(name) => {
                name.make_ascii_lowercase();
                Ok(())
            }
            Expr::Ident(name)
                if !self.bound.contains(name)
                    && !VARIABLES.iter().chain(&TYPES).any(|known| known == name) =>
            {
                Code::Invalid.refuse(format!("there is no variable `{name}`: use {}", VARIABLES.join(", ")))
            }
            Expr::Ident(_) | Expr::Literal(_) => Ok(()),
            Expr::Select(select) => self.prepare(&mut select.operand, depth + 1),
            Expr::Call(call) => self.prepare_call(call, depth),
            Expr::List(list) => {
                list.elements.iter_mut().try_for_each(|item| self.prepare_member(item, depth))
            }
            Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => self
                    .prepare_member(&mut entry.key, depth)
                    .and(self.prepare_member(&mut entry.value, depth)),
                EntryExpr::StructField(_) => Code::Invalid.refuse("messages cannot be built here"),
            }),
            Expr::Comprehension(each) => {
                self.costly = true;
                self.prepare_operand(&mut each.iter_range, depth)?;
                let outer = self.bound.len();
                self.bound.extend(
                    [each.iter_var.clone(), each.accu_var.clone()].into_iter().chain(each.iter_var2.clone()),
                );
                for part in [&mut each.accu_init, &mut each.loop_cond, &mut each.loop_step, &mut each.result]
                {
                    self.prepare(part, depth + 1)?;
                }
                self.bound.truncate(outer);
                Ok(())
            }
            Expr::Struct(_) | Expr::Unspecified => Code::Invalid.refuse("messages cannot be built here"),
        }
    }

    fn prepare_call(&mut self, call: &mut CallExpr, depth: usize) -> Result<()> {
        let name = call.func_name.as_str();
        let is_operator = !name.chars().all(|letter| letter.is_alphanumeric() || "_.".contains(letter));
        if !is_operator && ENV.function(name).is_none() && !TEXT_FUNCTIONS.contains(&name) {
            return Code::Invalid.refuse(format!("there is no function `{name}`"));
        }
        // The `map` and `filter` macros append to their result, whose members are charged as such.
        let appends = name == operators::ADD
            && matches!(&call.args[0].expr, Expr::Ident(name) if name.starts_with('@'));
        let (is_free, is_regex) = (appends || UNCHARGED.contains(&name), name == "matches");
        if let Some(operator) = Operator::named(name).filter(|_| !appends) {
            call.func_name = operator.function().to_owned();
        }
        for part in call.target.as_deref_mut().into_iter().chain(&mut call.args) {
            if is_free { self.prepare(part, depth + 1) } else { self.prepare_operand(part, depth) }?;
        }
        if let Some(pattern) = call.args.last_mut().filter(|_| is_regex) {
            self.costly = true;
            check_regex(pattern)?;
            wrap(pattern, CHARGE_REGEX);
        }
        Ok(())
    }

    /// Inside a loop, what a call goes over is charged on every turn.
    fn prepare_operand(&mut self, operand: &mut IdedExpr, depth: usize) -> Result<()> {
        if self.bound.is_empty() {
            self.prepare(operand, depth + 1)
        } else {
            self.prepare_member(operand, depth)
        }
    }

    fn prepare_member(&mut self, member: &mut IdedExpr, depth: usize) -> Result<()> {
        self.prepare(member, depth + 1)?;
        if !matches!(member.expr, Expr::Literal(_)) {
            wrap(member, CHARGE);
        }
        Ok(())
    }
}

fn wrap(node: &mut IdedExpr, function: &str) {
    let args = vec![IdedExpr { id: node.id, expr: std::mem::take(&mut node.expr) }];
    node.expr = Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args });
}

/// Refuses a literal that is no regular expression now, before it denies every call.
fn check_regex(pattern: &IdedExpr) -> Result<()> {
    if !matches!(pattern.expr, Expr::Literal(_)) {
        return Ok(());
    }
    let trial = CallExpr { func_name: "matches".into(), target: None, args: vec![pattern.clone(); 2] };
    let trial = IdedExpr { id: pattern.id, expr: Expr::Call(trial) };
    evaluate(&FUNCTIONS, &trial).map(drop).map_err(|cause| Code::Invalid.because(cause.replace('\n', " ")))
}

/// Canonical JSON as a CEL value. Every whole number that fits is an `int`, however it was written.
fn value_of(json: &Json) -> Value {
    ToValue.deserialize(&mut serde_json::Deserializer::from_str(json.as_str())).unwrap_or(Value::Null)
}

struct ToValue;

impl<'de> DeserializeSeed<'de> for ToValue {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Value, D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ToValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Bool(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(i64::try_from(value).map_or(Value::UInt(value), Value::Int))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(Value::Int(value))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(Value::Float(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let items = std::iter::from_fn(|| items.next_element_seed(Self).transpose());
        Ok(items.collect::<Result<Vec<Value>, _>>()?.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let mut map = HashMap::<Key, Value>::new();
        while let Some(key) = members.next_key::<String>()? {
            map.insert(key.into(), members.next_value_seed(Self)?);
        }
        Ok(map.into())
    }
}
