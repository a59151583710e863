//! The JSON of the routes for single sign-on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::base::PublicKey;
use crate::base::network::is_secure_url;
use crate::base::text::quote;
use crate::base::time::{DAY, HOUR, MINUTE};
use crate::model::{GroupMapping, MAX_GROUPS, MAX_PATTERNS, Role, SsoConfig, SsoIdentity, SsoSettings};
use crate::{Error, Label, Name, Pattern, Result, Secret};

const DEFAULT_LIFETIME: u64 = 12 * HOUR;
const MAX_LIFETIME: u64 = 90 * DAY;
const MAX_MAPPINGS: usize = 100;
const MAX_SCOPES: usize = 20;
const MAX_SECRET_LENGTH: usize = 4096;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SsoSpec {
    /// The provider's issuer URL, exactly as its tokens have it.
    pub issuer: Label,
    pub client_id: Label,
    /// Leave it out for a public client.
    pub client_secret: Option<Secret>,
    /// For how many seconds a sign-in lasts. The default is 12 hours, and the most is 90 days.
    pub lifetime: Option<u64>,
    /// The claim of the ID token that lists a person's groups. The default is `groups`.
    pub groups_claim: Option<Label>,
    /// The scopes to ask for besides `openid`. The default is `email` and `profile`.
    pub scopes: Option<Vec<Label>>,
    pub mappings: Vec<SsoMapping>,
}

impl SsoSpec {
    /// Validates the settings, and separates the secret from them.
    pub fn into_config(self) -> Result<SsoConfig> {
        let is_issuer = |url: Url| is_secure_url(&url) && url.query().is_none() && url.fragment().is_none();
        if !Url::parse(&self.issuer).is_ok_and(is_issuer) || self.issuer.contains(char::is_whitespace) {
            return Err(Error::invalid("issuer: use the provider's https URL, without a query or spaces"));
        }
        if self
            .client_secret
            .as_ref()
            .is_some_and(|secret| !(1..=MAX_SECRET_LENGTH).contains(&secret.expose().len()))
        {
            return Err(Error::invalid(format!(
                "client_secret: use 1 to {MAX_SECRET_LENGTH} bytes, or leave it out"
            )));
        }
        let lifetime = self.lifetime.unwrap_or(DEFAULT_LIFETIME);
        if !(MINUTE..=MAX_LIFETIME).contains(&lifetime) {
            return Err(Error::invalid(format!(
                "lifetime: use {MINUTE} to {MAX_LIFETIME} seconds (90 days)"
            )));
        }
        let scopes = self.scopes.unwrap_or_else(|| ["email", "profile"].map(Label::from_static).into());
        if scopes.len() > MAX_SCOPES
            || scopes.iter().any(|scope| !scope.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Err(Error::invalid(format!("scopes: list at most {MAX_SCOPES}, each without spaces")));
        }
        let mappings: Vec<GroupMapping> = self.mappings.into_iter().map(Into::into).collect();
        check_mappings(&mappings)?;

        let settings = SsoSettings {
            issuer: self.issuer,
            client_id: self.client_id,
            has_client_secret: self.client_secret.is_some(),
            lifetime,
            groups_claim: self.groups_claim.unwrap_or(Label::from_static("groups")),
            scopes,
            mappings,
        };
        Ok(SsoConfig { settings, client_secret: self.client_secret })
    }
}

/// The limits are on the totals, so that the principal of a person in every group is still valid.
fn check_mappings(mappings: &[GroupMapping]) -> Result<()> {
    let total = |count: fn(&GroupMapping) -> usize| mappings.iter().map(count).sum::<usize>();
    if mappings.len() > MAX_MAPPINGS
        || total(|mapping| mapping.namespaces.len()) > MAX_PATTERNS
        || total(|mapping| mapping.groups.len()) > MAX_GROUPS
    {
        return Err(Error::invalid(format!(
            "mappings: use at most {MAX_MAPPINGS}, with {MAX_PATTERNS} namespaces and {MAX_GROUPS} groups in all"
        )));
    }
    if total(|mapping| mapping.roles.len()) == 0 {
        return Err(Error::invalid("mappings: give at least one group a role, or nobody could sign in"));
    }
    for mapping in mappings {
        if mapping.namespaces.is_empty() || (mapping.roles.is_empty() && mapping.groups.is_empty()) {
            let group = quote(&mapping.group);
            return Err(Error::invalid(format!(
                "mappings: {group} needs a namespace, and a role or a group"
            )));
        }
        mapping.groups.iter().try_for_each(Name::require_unprefixed)?;
    }
    Ok(())
}

/// What the members of one of the provider's groups get.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SsoMapping {
    /// A value of the token's groups claim.
    pub group: Label,
    pub roles: Option<Vec<Role>>,
    /// The default is every namespace.
    pub namespaces: Option<Vec<Pattern>>,
    /// The groups that rules can name as `group:<name>`.
    pub groups: Option<Vec<Name>>,
}

impl From<SsoMapping> for GroupMapping {
    fn from(SsoMapping { group, roles, namespaces, groups }: SsoMapping) -> Self {
        Self {
            group,
            roles: roles.unwrap_or_default(),
            namespaces: namespaces.unwrap_or_else(|| vec![Pattern::ANY]),
            groups: groups.unwrap_or_default(),
        }
    }
}

impl From<GroupMapping> for SsoMapping {
    fn from(GroupMapping { group, roles, namespaces, groups }: GroupMapping) -> Self {
        Self { group, roles: Some(roles), namespaces: Some(namespaces), groups: Some(groups) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SsoInfo {
    pub issuer: Label,
    pub client_id: Label,
    pub has_client_secret: bool,
    pub lifetime: u64,
    pub groups_claim: Label,
    pub scopes: Vec<Label>,
    pub mappings: Vec<SsoMapping>,
    /// The URL to register with the provider.
    pub redirect_uri: String,
    /// The first 1,000 principals who could vote and are not linked to a subject of this issuer. Any of them who
    /// also signs in becomes a second voter, unless they are linked first.
    pub unlinked_voters: Vec<Name>,
}

impl SsoInfo {
    pub fn new(settings: SsoSettings, redirect_uri: String, unlinked_voters: Vec<Name>) -> Self {
        let SsoSettings { issuer, client_id, has_client_secret, lifetime, groups_claim, scopes, mappings } =
            settings;
        Self {
            issuer,
            client_id,
            has_client_secret,
            lifetime,
            groups_claim,
            scopes,
            mappings: mappings.into_iter().map(Into::into).collect(),
            redirect_uri,
            unlinked_voters,
        }
    }
}

/// The console's page to which the provider sends a browser back.
pub fn sso_redirect_uri(public_url: &str, tenant: &Name) -> String {
    format!("{public_url}/w/{tenant}/console/sso")
}

/// What a browser needs in order to start the code flow.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SsoProvider {
    pub issuer: Label,
    pub authorization_endpoint: String,
    pub client_id: Label,
    /// The scopes, separated by spaces.
    pub scope: String,
    pub redirect_uri: String,
}

/// Send either `id_token`, or `code` with `code_verifier`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SsoEnrolBody {
    pub id_token: Option<Secret>,
    pub code: Option<Secret>,
    pub code_verifier: Option<Secret>,
    /// The key to enrol. The token's `nonce` must commit to it.
    pub public_key: PublicKey,
    pub label: Option<Label>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SsoLinkBody {
    /// The `sub` of the person's ID tokens.
    pub subject: Label,
    /// The provider's URL. It defaults to the tenant's, and lets links be made before anyone can sign in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issuer: Option<Label>,
}

/// The person who signs in as a principal.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SsoSubject {
    pub issuer: Label,
    pub subject: Label,
}

impl From<SsoIdentity> for SsoSubject {
    fn from(SsoIdentity { issuer, subject }: SsoIdentity) -> Self {
        Self { issuer, subject }
    }
}
