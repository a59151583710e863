//! Rewrites JSON text in canonical form in one pass, without building a tree.

use std::borrow::Cow;
use std::fmt;
use std::io::Write as _;
use std::ops::Range;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::base::Refusal;
use crate::base::text::{quote, shorten};

/// How deeply arrays and objects may nest.
pub const MAX_NESTING: usize = 64;

/// `serde_json` gives keys with this prefix a special meaning, and cannot write them as plain keys.
const RESERVED_KEY_PREFIX: &str = "$serde_json::private::";

/// Every integer with fewer characters than this fits in 64 bits.
const LONG_INTEGER_LENGTH: usize = 20;

pub(super) fn malformed(error: serde_json::Error) -> Refusal {
    // These are `serde_json`'s messages for a lone leading surrogate and a lone trailing one.
    let mut cause = error.to_string();
    for message in ["unexpected end of hex escape", "lone leading surrogate in hex escape"] {
        cause =
            cause.replace(message, r"a string has a lone surrogate (\ud800 to \udfff), which is not text,");
    }
    Refusal::invalid(format!("the JSON cannot be read: {cause}"))
}

pub(super) fn canonicalize(text: &[u8]) -> Result<String, Refusal> {
    let mut output = Vec::with_capacity(text.len());
    let mut saw_huge_number = false;

    let mut input = serde_json::Deserializer::from_slice(text);
    let writer = Writer { output: &mut output, saw_huge_number: &mut saw_huge_number, depth: 0 };
    writer.deserialize(&mut input).map_err(malformed)?;
    input.end().map_err(malformed)?;

    if saw_huge_number {
        check_long_integers(text)?;
    }
    String::from_utf8(output).map_err(|error| Refusal::invalid(error.to_string()))
}

/// The parser reports an integer beyond 64 bits as a float, so such integers have to be found in the
/// text. The text is known to be well formed by now.
fn check_long_integers(text: &[u8]) -> Result<(), Refusal> {
    let mut position = 0;
    while let Some(&byte) = text.get(position) {
        let start = position;
        position += 1;
        if byte == b'"' {
            while text.get(position).is_some_and(|&byte| byte != b'"') {
                position += if text[position] == b'\\' { 2 } else { 1 };
            }
            position += 1;
        } else if byte == b'-' || byte.is_ascii_digit() {
            let is_part_of_number = |byte: &&u8| byte.is_ascii_digit() || b".eE+-".contains(byte);
            position += text[position..].iter().take_while(is_part_of_number).count();
            if position - start >= LONG_INTEGER_LENGTH {
                check_no_digit_is_lost(&String::from_utf8_lossy(&text[start..position]))?;
            }
        }
    }
    Ok(())
}

fn check_no_digit_is_lost(number: &str) -> Result<(), Refusal> {
    let digits = number.trim_start_matches('-');
    let is_integer = digits.bytes().all(|byte| byte.is_ascii_digit());
    let fits_in_64_bits = number.parse::<u64>().is_ok() || number.parse::<i64>().is_ok();
    // A float displays as its shortest digits padded with zeros, which is what RFC 8785 would keep.
    let survives_as_float = digits.parse::<f64>().is_ok_and(|float| float.to_string() == digits);
    if !is_integer || fits_in_64_bits || survives_as_float {
        return Ok(());
    }
    Err(Refusal::invalid(format!(
        "the integer {} is beyond 64 bits and would lose digits: send it as a string",
        shorten(number, 40)
    )))
}

/// A serde visitor that appends the value that it visits to `output`.
struct Writer<'a> {
    output: &'a mut Vec<u8>,
    /// Set by a float so large that the input may have written it as an integer.
    saw_huge_number: &'a mut bool,
    depth: usize,
}

/// An object's key, which is borrowed from the input unless it has escapes.
#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// A member of an object that has been written in the order of the input.
struct Member<'a> {
    key: Cow<'a, str>,
    /// Where the member and its comma are, counted from the start of the object's contents.
    span: Range<usize>,
}

impl Writer<'_> {
    fn nested(&mut self) -> Writer<'_> {
        Writer { output: self.output, saw_huge_number: self.saw_huge_number, depth: self.depth + 1 }
    }

    /// Starts an array or object, and returns the position at which its contents start.
    fn open<E: de::Error>(&mut self, bracket: u8) -> Result<usize, E> {
        if self.depth == MAX_NESTING {
            return Err(E::custom(format!("it nests deeper than {MAX_NESTING} levels")));
        }
        self.output.push(bracket);
        Ok(self.output.len())
    }

    /// Ends an array or object. Every member was written with a comma, so this removes the last comma.
    fn close(self, start: usize, bracket: u8) {
        if self.output.len() > start {
            self.output.pop();
        }
        self.output.push(bracket);
    }

    fn write<E: de::Error>(self, value: impl fmt::Display) -> Result<(), E> {
        write!(self.output, "{value}").map_err(E::custom)
    }
}

impl<'de> DeserializeSeed<'de> for Writer<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Writer<'_> {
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
        *self.saw_huge_number |= value.abs() >= i64::MAX as f64;
        self.write(ryu_js::Buffer::new().format_finite(value))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<(), E> {
        serde_json::to_writer(self.output, value).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        let start = self.open(b'[')?;
        while items.next_element_seed(self.nested())?.is_some() {
            self.output.push(b',');
        }
        self.close(start, b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        let start = self.open(b'{')?;
        let mut members = Vec::new();
        while let Some(Key(key)) = map.next_key()? {
            if key.starts_with(RESERVED_KEY_PREFIX) {
                return Err(de::Error::custom(format!("the key {} is reserved", quote(&key))));
            }
            let member_start = self.output.len() - start;
            self.nested().visit_str(&key)?;
            self.output.push(b':');
            map.next_value_seed(self.nested())?;
            self.output.push(b',');
            members.push(Member { key, span: member_start..self.output.len() - start });
        }

        // RFC 8785 sorts keys by their UTF-16 code units.
        members.sort_by(|a, b| a.key.encode_utf16().cmp(b.key.encode_utf16()));
        if let Some(pair) = members.windows(2).find(|pair| pair[0].key == pair[1].key) {
            return Err(de::Error::custom(format!("the key {} is repeated", quote(&pair[0].key))));
        }
        if !members.is_sorted_by_key(|member| member.span.start) {
            let unsorted = self.output.split_off(start);
            for member in members {
                self.output.extend_from_slice(&unsorted[member.span]);
            }
        }
        self.close(start, b'}');
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical(text: &str) -> Result<String, Refusal> {
        canonicalize(text.as_bytes())
    }

    #[test]
    fn keys_are_sorted_and_numbers_have_one_form() {
        let text = r#" {"b": [5.0, 1e21, -0, {}], "a": {"y": null, "x": "\u00e9\n"}} "#;
        assert_eq!(canonical(text).unwrap(), r#"{"a":{"x":"é\n","y":null},"b":[5,1e+21,0,{}]}"#);
    }

    #[test]
    fn integers_keep_every_digit_or_are_refused() {
        let kept = "[9007199254740993,18446744073709551615,-9223372036854775808,100000000000000000000]";
        assert_eq!(canonical(kept).unwrap(), kept);
        for lossy in ["18446744073709551617", "[-9223372036854775809]", "18446744073709551616"] {
            assert!(canonical(lossy).unwrap_err().message.contains("lose digits"), "{lossy}");
        }
        assert!(canonical(r#"["\"18446744073709551617", 0.18446744073709551617, 1e30]"#).is_ok());
    }

    #[test]
    fn a_repeated_key_is_refused_at_any_depth_and_in_any_spelling() {
        let refusal = canonical(r#"[{"a": {"k": 1, "z": 0, "\u006b": 2}}]"#).unwrap_err();
        assert!(refusal.message.contains(r#""k" is repeated"#), "{refusal}");
    }

    #[test]
    fn a_key_that_could_not_be_written_out_again_is_refused() {
        let refusal = canonical(r#"[{"z": 0, "\u0024serde_json::private::RawValue": "1"}]"#).unwrap_err();
        assert!(refusal.message.contains("is reserved"), "{refusal}");
    }

    #[test]
    fn nesting_stops_at_the_limit() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(canonical(&nested(MAX_NESTING)).is_ok());
        assert!(canonical(&nested(MAX_NESTING + 1)).unwrap_err().message.contains("deeper than 64"));
    }
}
