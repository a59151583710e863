//! Strict JSON, and its canonical form.
//!
//! The canonical form is that of RFC 8785, except that integers within 64 bits keep every digit.
//! Input is refused if two parsers could disagree about it, that is, if it repeats a key or has a
//! longer integer that would lose digits.

mod canonical;

use std::fmt;
use std::sync::Arc;

use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

pub use self::canonical::MAX_NESTING;
use self::canonical::{canonicalize, malformed};
use super::text::shorten;
use super::{Refusal, serde_errors};

/// A JSON value, held as its canonical text. It is cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Json(Arc<str>);

impl Json {
    pub fn parse(text: &[u8]) -> Result<Self, Refusal> {
        Ok(Self(canonicalize(text)?.into()))
    }

    pub fn of(value: &impl Serialize) -> Result<Self, Refusal> {
        Self::parse(&serde_json::to_vec(value).map_err(malformed)?)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The empty object.
impl Default for Json {
    fn default() -> Self {
        Self("{}".into())
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let raw: &RawValue = serde_json::from_str(&self.0).map_err(serde::ser::Error::custom)?;
        raw.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        Self::parse(raw.get().as_bytes()).map_err(de::Error::custom)
    }
}

crate::cbor_as!(Json, str, |json| json.as_str(), |text| Some(Self(text.into())));
crate::named_schema!(Json, { "description": "Any JSON value. Integers must fit in 64 bits" });

/// Parses the body of an API call, which is one strict JSON object. An empty body counts as `{}`.
#[inline(never)]
pub fn parse_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let text = if body.trim_ascii().is_empty() { "{}".to_owned() } else { canonicalize(body)? };
    if !text.starts_with('{') {
        return Err(Refusal::invalid("the body must be a JSON object"));
    }
    // Tracking the path to each field is slow, so only a body that has failed is parsed that way.
    serde_json::from_str(&text).or_else(|_| parse_tracking_path(&text))
}

fn parse_tracking_path<T: DeserializeOwned>(text: &str) -> Result<T, Refusal> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(|error| {
        // The line and column refer to the canonical text, which the caller has never seen.
        let message = error.inner().to_string();
        let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
        let cause = shorten(&serde_errors::reword(cause), 400);

        match error.path().to_string().as_str() {
            "." => Refusal::invalid(cause),
            field => Refusal::invalid(format!("{}: {cause}", shorten(field, 80))),
        }
    })
}

/// `text` as a JSON string, with its quotes.
pub fn string_literal(text: &str) -> String {
    serde_json::to_string(text).expect("any text is a JSON string")
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU64;

    use super::*;

    #[derive(Debug, Deserialize)]
    #[expect(dead_code, reason = "only the errors of parsing it are tested")]
    struct Body {
        ttl: Option<NonZeroU64>,
        items: Option<Vec<Body>>,
    }

    #[test]
    fn a_lone_surrogate_is_named() {
        for text in [r"\ud800", r"\ud800x", r"\ud800\n", r"\ud800\u0041", r"\udc00"] {
            for body in [format!(r#"{{"a": "{text}"}}"#), format!(r#"{{"{text}": 1}}"#)] {
                let message = parse_body::<Body>(body.as_bytes()).unwrap_err().message;
                assert!(message.contains("lone surrogate"), "{body}: {message}");
            }
        }
    }

    #[test]
    fn a_value_of_the_wrong_type_is_refused_in_the_terms_of_json() {
        let cases = [
            (r#"{"ttl": 0}"#, "ttl: ", "expected a whole number from 1 up"),
            (r#"{"items": 1}"#, "items: ", "a list"),
            (r#"{"items": [1]}"#, "items[0]: ", "an object"),
        ];
        for (body, start, end) in cases {
            let message = parse_body::<Body>(body.as_bytes()).unwrap_err().message;
            assert!(message.starts_with(start) && message.ends_with(end), "{message}");
        }
    }
}
