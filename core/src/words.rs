//! Enumerations that are spelled as words, and values that are spelled as text.

/// Declares an enum whose variants are words: read in any letter case, with optional aliases,
/// and written as the first spelling. Binary formats hold the variant's position, so new variants
/// go last.
#[macro_export]
macro_rules! words {
    ($(#[$meta:meta])* $vis:vis enum $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident = $word:literal $(| $alias:literal)*),+ $(,)?
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis enum $name { $($(#[$variant_meta])* $variant),+ }

        impl $name {
            pub const ALL: &'static [Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Refusal;

            fn from_str(text: &str) -> Result<Self, $crate::Refusal> {
                $(if [$word $(, $alias)*].iter().any(|word| word.eq_ignore_ascii_case(text)) {
                    return Ok(Self::$variant);
                })+
                let (text, known) = ($crate::name::quote(text), [$($word),+].join(", "));
                $crate::Code::Invalid.refuse(format!("{text} is not one of: {known}"))
            }
        }

        $crate::spelled!($name: as_str, u8, |word| *word as u8, |at| Self::ALL.get(usize::from(at)).copied());
    };
}

/// Implements serde for a type that has `Display` and `FromStr`: as that text in JSON and TOML,
/// and as `$raw` in the store and between nodes. `$text` names a method that has the text ready.
#[macro_export]
macro_rules! spelled {
    (@write $value:ident, $out:ident) => { $out.collect_str($value) };
    (@write $value:ident, $out:ident, $text:ident) => { $out.serialize_str($value.$text()) };
    ($name:ty $(: $text:ident)?, $raw:ty, |$value:ident| $to_raw:expr, |$stored:ident| $from_raw:expr) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                let $value = self;
                if out.is_human_readable() {
                    return $crate::spelled!(@write $value, out $(, $text)?);
                }
                serde::Serialize::serialize(&$to_raw, out)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                if input.is_human_readable() {
                    let text = <String as serde::Deserialize>::deserialize(input)?;
                    return text.parse().map_err(serde::de::Error::custom);
                }
                let $stored = <$raw as serde::Deserialize>::deserialize(input)?;
                $from_raw.ok_or_else(|| serde::de::Error::custom("value out of range"))
            }
        }
    };
}
