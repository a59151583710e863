//! Fuzzes the messages that arrive over QUIC: peer messages in JSON, and the commands and answers that
//! nodes exchange in binary. Any message that parses must survive a round trip unchanged.

use countersign_core::api::PeerMessage;
use countersign_core::base::encoding::{Decodable, Encodable, decode, encode};
use countersign_core::base::json::parse_body;
use countersign_core::machine::Command;
use countersign_core::model::CommandResult;

/// The first byte selects the type of message.
pub fn fuzz(input: &[u8]) -> bool {
    match input {
        [b'c', command @ ..] => round_trip_binary::<Command>(command),
        [b'a', answer @ ..] => round_trip_binary::<CommandResult>(answer),
        _ => round_trip_peer_message(input),
    }
}

fn round_trip_binary<T: Encodable + Decodable>(input: &[u8]) -> bool {
    let Ok(value) = decode::<T>(input) else { return false };

    let encoded = encode(&value);
    let decoded: T = decode(&encoded).unwrap();
    assert_eq!(encode(&decoded), encoded);
    true
}

fn round_trip_peer_message(input: &[u8]) -> bool {
    let Ok(message) = parse_body::<PeerMessage>(input) else { return false };

    let encoded = serde_json::to_vec(&message).unwrap();
    let decoded: PeerMessage = parse_body(&encoded).unwrap();
    assert_eq!(serde_json::to_vec(&decoded).unwrap(), encoded);
    true
}
