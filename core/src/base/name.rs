//! Names, free-form labels, and the patterns that match labels.

use std::fmt;
use std::str::FromStr;

use smol_str::SmolStr;

use super::Refusal;
use super::text::quote;
use crate::{cbor_as, named_schema, serde_as_string};

/// The longest name, label or pattern, in bytes.
pub const MAX_NAME_LENGTH: usize = 256;

pub(crate) const PEER_PREFIX: &str = "peer:";
const GROUP_PREFIX: &str = "group:";
const SSO_PREFIX: &str = "sso:";

macro_rules! string_type {
    ($(#[$meta:meta])* $name:ident) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(SmolStr);

        impl $name {
            /// For a literal in the source code, which needs no validation.
            pub const fn from_static(text: &'static str) -> Self {
                Self(SmolStr::new_static(text))
            }

            /// For text that the node composed or stored. It may break the limits that apply to input.
            pub fn unchecked(text: impl Into<SmolStr>) -> Self {
                Self(text.into())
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

        serde_as_string!($name: as_str, binary: SmolStr, |text| text.0, |text| Some(Self(text)));
        cbor_as!($name, str, |text| text.as_str(), |text| Some(Self(text.into())));
    };
}

string_type! {
    /// The lowercase name of a tenant, principal, group, webhook or peer.
    Name
}

string_type! {
    /// Any text of 1 to 256 bytes, kept exactly as given: an action, namespace, session, agent id or rule.
    Label
}

string_type! {
    /// An exact label, `*`, or a prefix followed by `*`.
    Pattern
}

named_schema!(Name, { "type": "string", "pattern": "^(sso:)?[A-Za-z0-9][A-Za-z0-9._@+-]*$", "maxLength": 256 });
named_schema!(Label, { "type": "string", "minLength": 1, "maxLength": 256, "description": "Up to 256 bytes" });
named_schema!(Pattern, {
    "type": "string", "minLength": 1, "maxLength": 256, "description": "An exact name, or a prefix and *"
});

impl Name {
    /// The name of the principal that represents the peer with this name.
    pub fn as_peer(&self) -> Self {
        Self(smol_str::format_smolstr!("{PEER_PREFIX}{self}"))
    }

    pub fn is_peer(&self) -> bool {
        self.starts_with(PEER_PREFIX)
    }

    /// The name of the principal that a first single sign-on creates.
    pub(crate) fn as_sso(&self) -> Self {
        Self(smol_str::format_smolstr!("{SSO_PREFIX}{self}"))
    }

    pub fn is_sso(&self) -> bool {
        self.starts_with(SSO_PREFIX)
    }

    /// Refuses a name that someone chose, if it has the prefix that only single sign-on gives.
    pub fn require_unprefixed(&self) -> Result<(), Refusal> {
        if self.is_sso() {
            return Err(Refusal::invalid(format!(
                "{self}: only a sign-in gives a name the prefix {SSO_PREFIX}"
            )));
        }
        Ok(())
    }

    /// The group that a rule means by `group:<name>`.
    pub fn group(&self) -> Option<&str> {
        self.strip_prefix(GROUP_PREFIX)
    }

    /// Parses the name of a principal, which may be `peer:<name>`.
    pub fn parse_principal(text: &str) -> Result<Self, Refusal> {
        Self::parse_with_prefix(text, PEER_PREFIX)
    }

    /// Parses a voter in a rule, which is a principal or `group:<name>`.
    pub(crate) fn parse_voter(text: &str) -> Result<Self, Refusal> {
        let is_group = strip_prefix_ignoring_case(text, GROUP_PREFIX).is_some();
        Self::parse_with_prefix(text, if is_group { GROUP_PREFIX } else { PEER_PREFIX })
    }

    fn parse_with_prefix(text: &str, prefix: &str) -> Result<Self, Refusal> {
        let Some(rest) = strip_prefix_ignoring_case(text, prefix) else { return text.parse() };
        let name: Self = rest.parse()?;
        name.require_unprefixed()?;
        Ok(Self(smol_str::format_smolstr!("{prefix}{name}")))
    }

    pub fn to_label(&self) -> Label {
        Label(self.0.clone())
    }
}

impl FromStr for Name {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        check_length(text)?;
        let unprefixed = strip_prefix_ignoring_case(text, SSO_PREFIX).unwrap_or(text);
        let starts_well = unprefixed.starts_with(|first: char| first.is_ascii_alphanumeric());
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._@+-".contains(&byte);
        if !starts_well || !unprefixed.bytes().all(is_allowed) {
            return Err(Refusal::invalid(format!(
                "{} is not a name: start with a letter or digit, then use only those and . _ @ + -",
                quote(text)
            )));
        }
        Ok(Self(text.to_ascii_lowercase().into()))
    }
}

impl FromStr for Label {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        check_length(text)?;
        Ok(Self(text.into()))
    }
}

impl Pattern {
    pub const ANY: Self = Self::from_static("*");

    /// The text before the `*`, or `None` for an exact pattern.
    pub fn prefix(&self) -> Option<&str> {
        self.0.strip_suffix('*')
    }

    /// If `text` is another pattern, this says whether this pattern matches everything that one does.
    pub fn matches(&self, text: &str) -> bool {
        match self.prefix() {
            Some(prefix) => text.starts_with(prefix),
            None => self.0 == text,
        }
    }

    /// Agent ids are matched this way.
    pub fn matches_ignoring_case(&self, text: &str) -> bool {
        self.lowercased().matches(&text.to_lowercase())
    }

    pub(crate) fn folded(&self) -> Self {
        Self(super::text::fold_case(self).into())
    }

    pub(crate) fn lowercased(&self) -> Self {
        Self(self.to_lowercase().into())
    }

    pub fn to_label(&self) -> Label {
        Label(self.0.clone())
    }
}

impl FromStr for Pattern {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        check_length(text)?;
        // If the `*` were taken literally, a deny rule for `*.delete` would silently match nothing.
        if text.strip_suffix('*').unwrap_or(text).contains('*') {
            return Err(Refusal::invalid(format!(
                "{} is not a pattern: `*` may only come last",
                quote(text)
            )));
        }
        Ok(Self(text.into()))
    }
}

fn strip_prefix_ignoring_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

fn check_length(text: &str) -> Result<(), Refusal> {
    match text.len() {
        1..=MAX_NAME_LENGTH => Ok(()),
        length => Err(Refusal::invalid(format!("use 1 to {MAX_NAME_LENGTH} bytes, not {length}"))),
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
