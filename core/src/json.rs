//! Strict JSON, and its canonical form.
//!
//! The canonical form is RFC 8785's, except that integers within 64 bits keep every digit. Input
//! is refused if two readers could disagree about it: a repeated key, or a longer integer that
//! would lose digits.

use std::borrow::Cow;
use std::fmt;
use std::io::Write as _;
use std::sync::Arc;

use serde::de::{self, DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::name::{quote, shorten};
use crate::plain::plainly;
use crate::{Code, Refusal, Result};

/// How deep arrays and objects may nest.
pub const NESTING_LIMIT: usize = 64;

/// `serde_json` gives keys under this prefix a meaning of its own, and cannot write them out as text.
const RESERVED_KEYS: &str = "$serde_json::private::";

/// A JSON value, held as its canonical text. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Json(Arc<str>);

impl Json {
    pub fn parse(text: &[u8]) -> Result<Self> {
        Ok(Self(canonical(text)?.into()))
    }

    /// The canonical form of a value that the program built.
    pub fn of(value: &impl Serialize) -> Result<Self> {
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
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if !out.is_human_readable() {
            return self.0.serialize(out);
        }
        let raw: &RawValue = serde_json::from_str(&self.0).map_err(serde::ser::Error::custom)?;
        raw.serialize(out)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        if !input.is_human_readable() {
            return Arc::deserialize(input).map(Self);
        }
        let raw = Box::<RawValue>::deserialize(input)?;
        Self::parse(raw.get().as_bytes()).map_err(de::Error::custom)
    }
}

/// Reads the body of a call: one strict JSON object. An empty body is `{}`.
pub fn read_body<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let text = if body.trim_ascii().is_empty() { "{}".to_owned() } else { canonical(body)? };
    if !text.starts_with('{') {
        return Code::Invalid.refuse("the body must be a JSON object");
    }
    // Keeping track of the path is costly, so it takes a second reading to say where a fault is.
    let again = |_| serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&text));
    serde_json::from_str(&text).or_else(again).map_err(|error| {
        // The position is one in the canonical text, which the caller has never seen.
        let cause = error.inner().to_string();
        let cause = shorten(&plainly(cause.rsplit_once(" at line ").map_or(&cause, |(cause, _)| cause)), 400);
        Code::Invalid.because(match error.path().to_string().as_str() {
            "." => cause,
            field => format!("{}: {cause}", shorten(field, 80)),
        })
    })
}

/// `text` as a JSON string.
pub fn string(text: &str) -> String {
    serde_json::to_string(text).expect("any text is a JSON string")
}

fn malformed(error: serde_json::Error) -> Refusal {
    Code::Invalid.because(format!("the JSON cannot be read: {error}"))
}

fn canonical(text: &[u8]) -> Result<String> {
    let (mut out, mut vast) = (Vec::with_capacity(text.len()), false);
    let mut input = serde_json::Deserializer::from_slice(text);
    Canonical { out: &mut out, vast: &mut vast, depth: 0 }.deserialize(&mut input).map_err(malformed)?;
    input.end().map_err(malformed)?;
    if vast {
        check_long_integers(text)?;
    }
    String::from_utf8(out).map_err(|error| Code::Invalid.because(error.to_string()))
}

/// The parser hands over an integer beyond 64 bits as a float, so these are found in the text,
/// which is known by now to be well formed.
fn check_long_integers(text: &[u8]) -> Result<()> {
    let mut at = 0;
    while let Some(&byte) = text.get(at) {
        let start = at;
        at += 1;
        if byte == b'"' {
            while text.get(at).is_some_and(|&byte| byte != b'"') {
                at += if text[at] == b'\\' { 2 } else { 1 };
            }
            at += 1;
        } else if byte == b'-' || byte.is_ascii_digit() {
            let in_number = |byte: &&u8| byte.is_ascii_digit() || b".eE+-".contains(byte);
            at += text[at..].iter().take_while(in_number).count();
            if at - start >= 20 {
                check_digits_survive(&String::from_utf8_lossy(&text[start..at]))?;
            }
        }
    }
    Ok(())
}

fn check_digits_survive(number: &str) -> Result<()> {
    let digits = number.trim_start_matches('-');
    let is_integer = digits.bytes().all(|byte| byte.is_ascii_digit());
    let fits = number.parse::<u64>().is_ok() || number.parse::<i64>().is_ok();
    // A float displays as its shortest digits padded with zeros, as RFC 8785 would keep it.
    if !is_integer || fits || digits.parse::<f64>().is_ok_and(|float| float.to_string() == digits) {
        return Ok(());
    }
    Code::Invalid.refuse(format!(
        "the integer {} is beyond 64 bits and would lose digits: send it as a string",
        shorten(number, 40)
    ))
}

/// Writes the value that it visits to `out` in canonical form, without building a tree.
struct Canonical<'a> {
    out: &'a mut Vec<u8>,
    /// Set by a float so large that it may have been written as an integer.
    vast: &'a mut bool,
    depth: usize,
}

impl Canonical<'_> {
    fn inner(&mut self) -> Canonical<'_> {
        Canonical { out: self.out, vast: self.vast, depth: self.depth + 1 }
    }

    fn open<E: de::Error>(&mut self, bracket: u8) -> Result<usize, E> {
        if self.depth == NESTING_LIMIT {
            return Err(E::custom(format!("it nests deeper than {NESTING_LIMIT} levels")));
        }
        self.out.push(bracket);
        Ok(self.out.len())
    }

    /// Every member is written with a comma after it, and the last has one too many.
    fn close(self, start: usize, bracket: u8) {
        if self.out.len() > start {
            self.out.pop();
        }
        self.out.push(bracket);
    }

    fn write<E: de::Error>(self, value: impl fmt::Display) -> Result<(), E> {
        write!(self.out, "{value}").map_err(E::custom)
    }
}

impl<'de> DeserializeSeed<'de> for Canonical<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for Canonical<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.write("null")
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        self.write(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.write(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.write(value)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        *self.vast |= value.abs() >= i64::MAX as f64;
        self.write(ryu_js::Buffer::new().format_finite(value))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<(), E> {
        serde_json::to_writer(self.out, value).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        let start = self.open(b'[')?;
        while items.next_element_seed(self.inner())?.is_some() {
            self.out.push(b',');
        }
        self.close(start, b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        let start = self.open(b'{')?;
        let mut members = Vec::new();
        while let Some(Key(key)) = map.next_key()? {
            if key.starts_with(RESERVED_KEYS) {
                return Err(de::Error::custom(format!("the key {} is reserved", quote(&key))));
            }
            let from = self.out.len() - start;
            self.inner().visit_str(&key)?;
            self.out.push(b':');
            map.next_value_seed(self.inner())?;
            self.out.push(b',');
            members.push((key, from..self.out.len() - start));
        }
        members.sort_by(|(a, _), (b, _)| a.encode_utf16().cmp(b.encode_utf16()));
        if let Some(pair) = members.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(de::Error::custom(format!("the key {} is repeated", quote(&pair[0].0))));
        }
        if !members.is_sorted_by_key(|(_, span)| span.start) {
            let written = self.out.split_off(start);
            members.into_iter().for_each(|(_, span)| self.out.extend_from_slice(&written[span]));
        }
        self.close(start, b'}');
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn form(text: &str) -> Result<String> {
        canonical(text.as_bytes())
    }

    #[test]
    fn keys_are_sorted_and_numbers_take_one_spelling() {
        let text = r#" {"b": [5.0, 1e21, -0, {}], "a": {"y": null, "x": "\u00e9\n"}} "#;
        assert_eq!(form(text).unwrap(), r#"{"a":{"x":"é\n","y":null},"b":[5,1e+21,0,{}]}"#);
    }

    #[test]
    fn a_value_of_the_wrong_type_is_refused_in_the_words_of_json() {
        use crate::approval::wire::{BatchBody, SubmitBody};
        let ttl = read_body::<SubmitBody>(br#"{"action": "a", "ttl": 0}"#).err().unwrap().message;
        assert!(ttl.starts_with("ttl: ") && ttl.ends_with("expected a whole number from 1 up"), "{ttl}");
        for (body, wanted) in [(r#"{"decisions": 1}"#, "a list"), (r#"{"decisions": [1]}"#, "an object")] {
            let message = read_body::<BatchBody>(body.as_bytes()).err().unwrap().message;
            assert!(message.ends_with(wanted), "{message}");
        }
    }

    #[test]
    fn integers_keep_every_digit_or_are_refused() {
        let kept = "[9007199254740993,18446744073709551615,-9223372036854775808,100000000000000000000]";
        assert_eq!(form(kept).unwrap(), kept);
        for lossy in ["18446744073709551617", "[-9223372036854775809]", "18446744073709551616"] {
            assert!(form(lossy).unwrap_err().message.contains("lose digits"), "{lossy}");
        }
        assert!(form(r#"["\"18446744073709551617", 0.18446744073709551617, 1e30]"#).is_ok());
    }

    #[test]
    fn a_repeated_key_is_refused_at_any_depth_and_in_any_spelling() {
        let refusal = form(r#"[{"a": {"k": 1, "z": 0, "\u006b": 2}}]"#).unwrap_err();
        assert!(refusal.message.contains(r#""k" is repeated"#), "{refusal}");
    }

    #[test]
    fn a_key_that_could_not_be_written_out_again_is_refused() {
        let refusal = form(r#"[{"z": 0, "\u0024serde_json::private::RawValue": "1"}]"#).unwrap_err();
        assert!(refusal.message.contains("is reserved"), "{refusal}");
    }

    #[test]
    fn nesting_stops_at_the_limit() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(form(&nested(NESTING_LIMIT)).is_ok());
        assert!(form(&nested(NESTING_LIMIT + 1)).unwrap_err().message.contains("deeper than 64"));
    }
}
