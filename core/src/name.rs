//! Names, free-form labels, and the patterns that match them.

use std::fmt;
use std::str::FromStr;

use smol_str::SmolStr;

use crate::{Code, Refusal, Result, spelled};

/// The longest name, label or pattern, in bytes.
pub const NAME_LIMIT: usize = 256;

const PEER_PREFIX: &str = "peer:";

/// Outside text as it may stand in a message: quoted, escaped, and cut short.
pub fn quote(text: &str) -> String {
    format!("{:?}", shorten(text, 80))
}

/// At most `limit` characters of `text`, with a mark if some are left out.
pub fn shorten(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

macro_rules! text_type {
    ($(#[$meta:meta])* $name:ident) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(SmolStr);

        impl $name {
            /// For text that is written in the source, and so needs no check.
            pub const fn fixed(text: &'static str) -> Self {
                Self(SmolStr::new_static(text))
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        spelled!($name: as_str, SmolStr, |text| text.0, |text| Some(Self(text)));
    };
}

text_type! {
    /// The lower-case name of a tenant, principal, webhook or peer.
    Name
}

text_type! {
    /// Any text of 1 to 256 bytes, kept exactly: an action, namespace, session, agent id or rule.
    Label
}

text_type! {
    /// An exact label, `*`, or a prefix followed by `*`.
    Pattern
}

impl Name {
    /// The principal that stands for the peer of this name.
    pub fn as_peer(&self) -> Self {
        Self(smol_str::format_smolstr!("{PEER_PREFIX}{self}"))
    }

    pub fn is_peer(&self) -> bool {
        self.starts_with(PEER_PREFIX)
    }

    /// Reads the name of a principal, which may be `peer:<name>`.
    pub fn parse_principal(text: &str) -> Result<Self> {
        match text.split_at_checked(PEER_PREFIX.len()) {
            Some((prefix, peer)) if prefix.eq_ignore_ascii_case(PEER_PREFIX) => {
                Ok(peer.parse::<Self>()?.as_peer())
            }
            _ => text.parse(),
        }
    }

    pub fn to_label(&self) -> Label {
        Label(self.0.clone())
    }

    pub(crate) fn from_stored(text: &str) -> Self {
        Self(text.into())
    }
}

impl FromStr for Name {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        check_length(text)?;
        let sound = text
            .bytes()
            .enumerate()
            .all(|(at, byte)| byte.is_ascii_alphanumeric() || (at > 0 && b"._@+-".contains(&byte)));
        if !sound {
            return Code::Invalid.refuse(format!(
                "{} is not a name: start with a letter or digit, then use only those and . _ @ + -",
                quote(text)
            ));
        }
        Ok(Self(text.to_ascii_lowercase().into()))
    }
}

impl FromStr for Label {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        check_length(text)?;
        Ok(Self(text.into()))
    }
}

impl Label {
    /// For labels that the node composes, which may pass the limit on those it is given.
    pub fn composed(text: impl Into<SmolStr>) -> Self {
        Self(text.into())
    }
}

impl Pattern {
    pub const ANY: Self = Self::fixed("*");

    /// What a match must start with, unless the pattern is exact.
    pub fn prefix(&self) -> Option<&str> {
        self.0.strip_suffix('*')
    }

    /// Given another pattern's text, this says whether it covers all that the other does.
    pub fn matches(&self, text: &str) -> bool {
        self.prefix().map_or(self.0 == text, |prefix| text.starts_with(prefix))
    }

    /// How agent ids are matched.
    pub fn matches_ignoring_case(&self, text: &str) -> bool {
        self.to_lower_case().matches(&text.to_lowercase())
    }

    pub(crate) fn to_lower_case(&self) -> Self {
        Self(self.to_lowercase().into())
    }

    pub fn to_label(&self) -> Label {
        Label(self.0.clone())
    }
}

impl FromStr for Pattern {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        check_length(text)?;
        // Taken literally, `*.delete` in a deny rule would match nothing, and say nothing.
        if text.strip_suffix('*').unwrap_or(text).contains('*') {
            return Code::Invalid.refuse(format!("{} is not a pattern: `*` may only come last", quote(text)));
        }
        Ok(Self(text.into()))
    }
}

fn check_length(text: &str) -> Result<()> {
    match text.len() {
        1..=NAME_LIMIT => Ok(()),
        length => Code::Invalid.refuse(format!("use 1 to {NAME_LIMIT} bytes, not {length}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_lower_cased_and_cannot_pose_as_peers() {
        assert_eq!("Ops+1@Example.com".parse::<Name>().unwrap().as_str(), "ops+1@example.com");
        for text in ["", "-a", "a b", "peer:acme", "é"] {
            assert!(text.parse::<Name>().is_err(), "{text}");
        }
        assert_eq!(Name::parse_principal("Peer:Acme").unwrap().as_str(), "peer:acme");
    }

    #[test]
    fn a_star_matches_only_at_the_end() {
        let pattern: Pattern = "prod/*".parse().unwrap();
        assert!(pattern.matches("prod/billing") && pattern.matches("prod/eu/*"));
        assert!(!pattern.matches("prod") && !pattern.matches("*"));
        assert!("*.delete".parse::<Pattern>().is_err());
    }
}
