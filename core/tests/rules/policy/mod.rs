//! Compiling policies and judging calls, without any state.

mod conditions;
mod documents;
mod examples;
mod index;
mod matching;

use countersign_core::Json;
use countersign_core::model::{Call, Mode};

fn call(action: &str, namespace: &str, agent_id: &str, arguments: &str) -> Call {
    Call {
        action: action.parse().unwrap(),
        arguments: Json::parse(arguments.as_bytes()).unwrap(),
        namespace: namespace.parse().unwrap(),
        agent_id: agent_id.parse().unwrap(),
        requested_by: "bot".parse().unwrap(),
        mode: Mode::Execute,
        origin: None,
        context: None,
    }
}
