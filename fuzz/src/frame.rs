//! What crosses the wire: a peer's note in JSON, and between nodes a command or its answer.
//! Whatever is read can be written again, and then reads the same.

use countersign_core::federation::wire::Note;
use countersign_core::json::read_body;
use countersign_core::machine::{Answer, Command};
use countersign_core::state::{decode, encode};

fn binary<T: serde::Serialize + serde::de::DeserializeOwned>(input: &[u8]) -> bool {
    let Ok(bytes) = decode::<T>(input).map(|value| encode(&value)) else { return false };
    assert_eq!(encode(&decode::<T>(&bytes).unwrap()), bytes);
    true
}

fn note(input: &[u8]) -> bool {
    let Ok(text) = read_body::<Note>(input).map(|note| serde_json::to_vec(&note).unwrap()) else {
        return false;
    };
    assert_eq!(serde_json::to_vec(&read_body::<Note>(&text).unwrap()).unwrap(), text);
    true
}

pub fn fuzz(input: &[u8]) -> bool {
    match input {
        [b'c', command @ ..] => binary::<Command>(command),
        [b'a', answer @ ..] => binary::<Answer>(answer),
        _ => note(input),
    }
}
