//! Macros for types that are written as strings in JSON and TOML, and compactly in binary formats.

/// Declares an enum whose variants are written as strings.
///
/// Parsing ignores letter case and accepts the aliases that follow `|`. Binary formats store a
/// variant's position, so new variants go last.
#[macro_export]
macro_rules! string_enum {
    ($(#[$meta:meta])* $vis:vis enum $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident = $text:literal $(| $alias:literal)*),+ $(,)?
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis enum $name { $($(#[$variant_meta])* $variant),+ }

        impl $name {
            pub const ALL: &'static [Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text),+ }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Refusal;

            fn from_str(text: &str) -> std::result::Result<Self, $crate::Refusal> {
                $(if [$text $(, $alias)*].iter().any(|known| known.eq_ignore_ascii_case(text)) {
                    return Ok(Self::$variant);
                })+
                let given = $crate::base::text::quote(text);
                let known = [$($text),+].join(", ");
                Err($crate::Refusal::invalid(format!("{given} is not one of: {known}")))
            }
        }

        $crate::serde_as_string!(
            $name: as_str,
            binary: u8,
            |variant| *variant as u8,
            |position| Self::ALL.get(usize::from(position)).copied()
        );

        $crate::cbor_as!(
            $name,
            u8,
            |variant| *variant as u8,
            |position| Self::ALL.get(usize::from(position)).copied()
        );

        $crate::named_schema!($name, { "type": "string", "enum": [$($text),+] });
    };
}

/// Implements serde for a type that has `Display` and `FromStr`.
///
/// JSON and TOML hold the string. postcard holds the `binary` type, and the two closures convert
/// to it and from it. A method name after the type, as in `Name: as_str`, saves formatting the string.
#[macro_export]
macro_rules! serde_as_string {
    (@write $value:ident, $serializer:ident) => { $serializer.collect_str($value) };
    (@write $value:ident, $serializer:ident, $as_str:ident) => { $serializer.serialize_str($value.$as_str()) };
    (
        $name:ty $(: $as_str:ident)?,
        binary: $binary:ty,
        |$value:ident| $to_binary:expr,
        |$stored:ident| $from_binary:expr
    ) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                let $value = self;
                if serializer.is_human_readable() {
                    return $crate::serde_as_string!(@write $value, serializer $(, $as_str)?);
                }
                serde::Serialize::serialize(&$to_binary, serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                if deserializer.is_human_readable() {
                    let text = <String as serde::Deserialize>::deserialize(deserializer)?;
                    return text.parse().map_err(serde::de::Error::custom);
                }
                let $stored = <$binary as serde::Deserialize>::deserialize(deserializer)?;
                $from_binary.ok_or_else(|| serde::de::Error::custom("value out of range"))
            }
        }
    };
}

/// Stores a type as one CBOR primitive, such as `str`, `bytes` or `u64`. The two closures convert to that
/// primitive and from it.
#[macro_export]
macro_rules! cbor_as {
    ($name:ty, $primitive:ident, |$value:ident| $to_primitive:expr, |$stored:ident| $from_primitive:expr) => {
        impl<C> $crate::base::minicbor::Encode<C> for $name {
            fn encode<W: $crate::base::minicbor::encode::Write>(
                &self,
                encoder: &mut $crate::base::minicbor::Encoder<W>,
                _: &mut C,
            ) -> std::result::Result<(), $crate::base::minicbor::encode::Error<W::Error>> {
                let $value = self;
                encoder.$primitive($to_primitive)?.ok()
            }
        }

        impl<C> $crate::base::minicbor::Decode<'_, C> for $name {
            fn decode(
                decoder: &mut $crate::base::minicbor::Decoder<'_>,
                _: &mut C,
            ) -> std::result::Result<Self, $crate::base::minicbor::decode::Error> {
                let $stored = decoder.$primitive()?;
                $from_primitive.ok_or_else(|| $crate::base::minicbor::decode::Error::message("out of range"))
            }
        }
    };
}

/// Lets stored types be part of a message between nodes. The message holds their CBOR, so a node can still
/// read them after they have gained a field.
#[macro_export]
macro_rules! serde_as_cbor {
    ($($name:ty),+) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                serializer.serialize_bytes(&$crate::base::encoding::encode(self))
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                let bytes = <&[u8] as serde::Deserialize>::deserialize(deserializer)?;
                $crate::base::encoding::decode(bytes).map_err(serde::de::Error::custom)
            }
        }
    )+};
}

/// Gives a type a hand-written JSON Schema, which the OpenAPI document lists under the type's name.
#[macro_export]
macro_rules! named_schema {
    ($name:ident, $schema:tt) => {
        impl $crate::base::schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(
                _: &mut $crate::base::schemars::SchemaGenerator,
            ) -> $crate::base::schemars::Schema {
                $crate::base::schemars::json_schema!($schema)
            }
        }
    };
}

/// Runs `$wrong` if the simulation has planted `$bug`. In a release build it expands to nothing.
#[macro_export]
macro_rules! planted {
    ($bug:ident => $wrong:expr) => {
        #[cfg(debug_assertions)]
        if $crate::base::planted::Bug::$bug.is_planted() {
            $wrong;
        }
    };
}
