//! The fields of a call as CEL variables.

use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::fmt;

use cel::objects::Key;
use cel::{Context, Value};
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::runtime::ROOT_SCOPE;
use crate::Json;
use crate::model::Call;

pub(super) const VARIABLE_NAMES: [&str; 8] =
    ["action", "arguments", "namespace", "agent_id", "requested_by", "mode", "origin", "context"];

/// Converts the call only when an expression first needs it, since many calls reach no expression.
pub(in crate::policy) struct Variables<'a> {
    call: &'a Call,
    scope: OnceCell<Context<'static, 'static>>,
    /// How much of the call's budget its expressions have used.
    pub(super) work_done: Cell<usize>,
}

impl<'a> Variables<'a> {
    pub fn new(call: &'a Call) -> Self {
        Self { call, scope: OnceCell::new(), work_done: Cell::new(0) }
    }

    pub(super) fn scope(&self) -> &Context<'static, 'static> {
        self.scope.get_or_init(|| {
            let call = self.call;
            let values = [
                Value::from(call.action.as_str()),
                to_cel(&call.arguments),
                Value::from(call.namespace.as_str()),
                Value::from(call.agent_id.as_str()),
                Value::from(call.requested_by.as_str()),
                Value::from(call.mode.as_str()),
                call.origin.as_ref().map_or(Value::Null, to_cel),
                call.context.as_ref().map_or(Value::Null, to_cel),
            ];
            let mut scope = ROOT_SCOPE.new_inner_scope();
            for (name, value) in VARIABLE_NAMES.into_iter().zip(values) {
                scope.add_variable_from_value(name, value);
            }
            scope
        })
    }
}

/// The JSON is canonical, so every whole number that fits becomes an `int`, however the agent wrote it.
fn to_cel(json: &Json) -> Value {
    ToCel.deserialize(&mut serde_json::Deserializer::from_str(json.as_str())).unwrap_or(Value::Null)
}

struct ToCel;

impl<'de> DeserializeSeed<'de> for ToCel {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ToCel {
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
