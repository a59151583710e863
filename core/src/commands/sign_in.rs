//! A person exchanges their provider's ID token for a credential.
//!
//! The node checks the token's signature, because that needs the provider's keys. [`SignIn::prepare`] checks its
//! claims, and applying the command spends the token, sets the person's roles and enrols their key.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use minicbor::{Decode, Encode};
use serde_json::{Map, Value};

use super::admin::lockout;
use super::approval::quotas;
use super::audit;
use super::identity::{credential, principal, spend_nonce};
use crate::base::PublicKey;
use crate::base::signature::{MAX_CLOCK_LEAD, MAX_SIGNATURE_AGE, check_fresh};
use crate::base::text::quote;
use crate::model::{
    AuditEvent, CommandOutput, Entry, ISSUED_BY_SSO, LoggedSignIn, NewCredential, Nonce, Principal,
    PrincipalSettings, Provenance, Role, SsoIdentity, SsoLink, SsoSettings, StoredSso,
};
use crate::state::{Txn, View, table};
use crate::{Digest, Error, Json, Label, Name, RefusalCode, Result, Serial, Timestamp};

/// The most people who can be linked before first sign-ins are refused. Some changes read every principal.
const MAX_PEOPLE: usize = 10_000;

/// The `nonce` that a token must have in order to enrol `key` in `tenant`.
pub fn nonce_for(tenant: &Name, key: PublicKey) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Digest::of(format!("countersign sso v1\n{tenant}\n{key}").as_bytes()).0)
}

/// The refusal of a token, where `flaw` continues the sentence.
pub fn bad_token(flaw: impl std::fmt::Display) -> Error {
    Error::refused(RefusalCode::Unauthenticated, format!("the ID token {flaw}"))
}

/// An ID token whose signature has been verified with the keys of the tenant's provider.
pub struct VerifiedToken {
    pub claims: Map<String, Value>,
    /// A hash of its header and payload. The signature is left out, because ECDSA allows a second valid one.
    pub hash: Digest,
}

impl VerifiedToken {
    fn text(&self, claim: &str) -> Option<&str> {
        self.claims.get(claim)?.as_str()
    }

    /// The strings in a claim that is a list or a single string.
    fn texts(&self, claim: &str) -> Vec<&str> {
        match self.claims.get(claim) {
            Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
            other => other.and_then(Value::as_str).into_iter().collect(),
        }
    }

    fn seconds(&self, claim: &str) -> Option<u64> {
        self.claims.get(claim)?.as_f64().map(|seconds| seconds.min(u32::MAX.into()) as u64)
    }

    /// Checks that the token was issued to this tenant's client, for `expected_nonce`.
    fn check_recipient(&self, settings: &SsoSettings, expected_nonce: &str) -> Result<()> {
        if self.text("iss") != Some(&settings.issuer) {
            return Err(bad_token(format!("is not from the issuer {}", quote(&settings.issuer))));
        }
        let client_id = settings.client_id.as_str();
        let audiences = self.texts("aud");
        let is_ours = match self.text("azp") {
            Some(party) => party == client_id && audiences.contains(&client_id),
            None => audiences == [client_id],
        };
        if !is_ours {
            return Err(bad_token(format!("is not for the client {}", quote(client_id))));
        }
        if self.text("nonce") != Some(expected_nonce) {
            return Err(bad_token("has a nonce that does not commit to this public key and tenant"));
        }
        Ok(())
    }

    /// Checks that the token is valid at `now`, and returns when it was issued.
    fn check_times(&self, now: Timestamp) -> Result<u64> {
        let (Some(issued_at), Some(expires_at)) = (self.seconds("iat"), self.seconds("exp")) else {
            return Err(bad_token("lacks iat or exp"));
        };
        if expires_at <= now.seconds() {
            return Err(bad_token("has expired: sign in again"));
        }
        let starts_later = self.seconds("nbf").is_some_and(|start| start > now.seconds() + MAX_CLOCK_LEAD);
        if starts_later || check_fresh(issued_at, now).is_err() {
            return Err(bad_token(format!(
                "was not issued in the last {MAX_SIGNATURE_AGE} s by this node's clock ({now}): sign in again"
            )));
        }
        Ok(issued_at)
    }

    /// The person's address, if the provider has verified it and it can be part of a name.
    fn verified_email(&self) -> Option<Name> {
        // Amazon Cognito sends the flag as a string.
        let is_verified =
            self.claims.get("email_verified").is_some_and(|flag| flag == true || flag == "true");
        let email: Name =
            self.text("email").filter(|email| is_verified && email.contains('@'))?.parse().ok()?;
        email.require_unprefixed().ok()?;
        email.as_sso().parse::<Name>().ok().map(|_| email)
    }
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct SignIn {
    /// The serial of the settings under which the token was checked.
    #[n(0)]
    settings: Serial,
    #[n(1)]
    subject: Label,
    #[n(2)]
    verified_email: Option<Name>,
    /// The token's groups that have a mapping.
    #[n(3)]
    token_groups: Vec<Label>,
    /// A token is spent like a signature, under the time at which it was issued.
    #[n(4)]
    token: Nonce,
    #[n(5)]
    pub credential: NewCredential,
}

impl SignIn {
    /// Checks the claims of a token that was verified under `sso`.
    pub fn prepare(
        view: View<'_>,
        sso: &StoredSso,
        token: &VerifiedToken,
        credential: NewCredential,
        now: Timestamp,
    ) -> Result<Self> {
        let settings = &sso.config.settings;
        let public_key =
            credential.key.public_key().ok_or_else(|| Error::invalid("public_key: it is missing"))?;
        token.check_recipient(settings, &nonce_for(&view.tenant()?.name, public_key))?;
        let issued_at = token.check_times(now)?;
        let subject = token.text("sub").and_then(|subject| subject.parse().ok());

        let claimed = token.texts(&settings.groups_claim);
        let mut token_groups: Vec<_> =
            settings.mappings.iter().map(|mapping| mapping.group.clone()).collect();
        token_groups.retain(|group| claimed.contains(&group.as_str()));

        let sign_in = Self {
            settings: sso.serial,
            subject: subject.ok_or_else(|| bad_token("lacks a subject of up to 256 bytes"))?,
            verified_email: token.verified_email(),
            token_groups,
            token: Nonce { timestamp: issued_at, hash: token.hash.truncate() },
            credential,
        };
        // Anyone with an account at the provider can get this far, so a refusal must cost no write.
        let name = sign_in.find_name(view, settings).map_err(|error| {
            if error.is(RefusalCode::Forbidden) && !token.claims.contains_key(settings.groups_claim.as_str())
            {
                let claim = quote(&settings.groups_claim);
                return Error::forbidden(format!(
                    "your ID token has no {claim} claim, so you get no role: ask an owner"
                ));
            }
            error
        })?;
        if view.get(table::PRINCIPALS, &name)?.is_none() {
            quotas::check_storage(view.counters()?.stored_bytes, &view.tenant()?.settings.quotas)?;
        }
        if view.get(table::NONCES, &sign_in.token)?.is_some() {
            return Err(already_used());
        }
        Ok(sign_in)
    }

    fn identity(&self, settings: &SsoSettings) -> SsoIdentity {
        SsoIdentity { issuer: settings.issuer.clone(), subject: self.subject.clone() }
    }

    /// The name of the principal that the person is linked to, or of the one to create for them.
    fn find_name(&self, view: View<'_>, settings: &SsoSettings) -> Result<Name> {
        let identity = self.identity(settings);
        let has_mapping = !settings.permissions_for(&self.token_groups).roles.is_empty();
        if let Some(link) = view.get(table::SSO_LINKS, &identity.hash())? {
            if self.token.timestamp < link.newest_token {
                return Err(bad_token("is older than one that has been used: sign in again"));
            }
            if !has_mapping && view.principal(&link.principal.name)?.roles.is_empty() {
                return Err(no_mapping(settings));
            }
            return Ok(link.principal.name);
        }
        if !has_mapping {
            return Err(no_mapping(settings));
        }
        if view.rows(table::SSO_LINKS).keys().nth(MAX_PEOPLE - 1).is_some() {
            return Err(Error::conflict(format!(
                "{MAX_PEOPLE} people have signed in to this tenant: ask an owner to delete those who have left"
            )));
        }

        let Some(email) = &self.verified_email else {
            return Ok(Name::unchecked(hex::encode(identity.hash().0)).as_sso());
        };
        for name in [email.clone(), email.as_sso()] {
            if view
                .get(table::PRINCIPALS, &name)?
                .is_some_and(|it| name.is_sso() || it.has_role(Role::Viewer))
            {
                return Err(Error::conflict(format!(
                    "{name} already exists, and one person must not be two voters: \
                     ask an owner to link it to the subject {:?}",
                    self.subject.as_str()
                )));
            }
        }
        Ok(email.as_sso())
    }

    pub(crate) fn apply(&self, txn: &mut Txn<'_>) -> Result<CommandOutput> {
        let Some(sso) = txn.view().get(table::SSO, &())?.filter(|sso| sso.serial == self.settings) else {
            return Err(Error::conflict("single sign-on has just been changed: sign in again"));
        };
        let settings = &sso.config.settings;
        spend_nonce(txn, self.token).map_err(|error| match error {
            Error::Refused(_) => already_used(),
            other => other,
        })?;
        let name = self.find_name(txn.view(), settings)?;

        let has_roles = txn.atomically(|txn| {
            let principal = self.follow_token(txn, &name, settings)?;
            if principal.roles.is_empty() {
                return Ok(false);
            }
            let expires_at = Some(txn.now.plus_seconds(settings.lifetime));
            let provenance = Provenance { issued_by: ISSUED_BY_SSO, parent: None, expires_at };
            credential::issue(txn, &principal.reference(), &self.credential, provenance)?;
            credential::retire_ended(txn, &principal.reference())?;
            Ok(true)
        })?;
        // The removal of the roles is kept, although the sign-in is refused.
        if !has_roles {
            return Err(no_mapping(settings));
        }
        Ok(CommandOutput::Redeemed { principal: name })
    }

    /// Logs the sign-in, and gives the principal `name` what the token's groups are mapped to.
    fn follow_token(&self, txn: &mut Txn<'_>, name: &Name, settings: &SsoSettings) -> Result<Principal> {
        let identity = self.identity(settings);
        let previous = txn.view().get(table::PRINCIPALS, name)?;
        let mapped = settings.permissions_for(&self.token_groups);

        let logged = LoggedSignIn {
            name: name.clone(),
            identity: identity.clone(),
            token_groups: self.token_groups.clone(),
            after: mapped.clone(),
        };
        let change = Some(Json::of(&logged)?);
        audit::append(txn, Entry { by: Some(name.to_label()), change, ..Entry::new(AuditEvent::SsoSignIn) });

        let acts_as = previous.as_ref().map(|previous| previous.acts_as.clone());
        let wanted = PrincipalSettings { acts_as, ..mapped }.normalized();
        let principal = match previous {
            Some(previous) if previous.settings() == wanted => previous,
            Some(previous) => change_permissions(txn, &previous, &wanted)?,
            None => {
                let created = wanted.into_principal(txn.next_serial(), name.clone());
                let created = Principal { sso: Some(identity.clone()), ..created };
                txn.put(table::PRINCIPALS, name, &created);
                txn.counters.identity_version += 1;
                created
            }
        };
        let since =
            txn.view().get(table::SSO_LINKS, &identity.hash())?.map_or(principal.serial, |link| link.since);
        let link = SsoLink { principal: principal.reference(), newest_token: self.token.timestamp, since };
        txn.put(table::SSO_LINKS, &identity.hash(), &link);
        Ok(principal)
    }
}

/// A mistake at the provider must not leave a tenant that nobody can administer.
fn change_permissions(
    txn: &mut Txn<'_>,
    previous: &Principal,
    wanted: &PrincipalSettings,
) -> Result<Principal> {
    let is_admin_voter = txn.tenant().admin_terms.as_ref().is_some_and(|terms| terms.admits(previous));
    let must_keep_quorum_reachable = is_admin_voter && lockout::is_admin_quorum_reachable(txn)?;
    principal::put(txn, &previous.name, wanted)?;
    if must_keep_quorum_reachable {
        lockout::require_admin_quorum_reachable(txn)?;
    }
    txn.view().principal(&previous.name)
}

fn already_used() -> Error {
    bad_token("has been used, and is good only once: sign in again")
}

fn no_mapping(settings: &SsoSettings) -> Error {
    Error::forbidden(format!(
        "no group in the {} claim of your ID token is mapped to a role: ask an owner",
        quote(&settings.groups_claim)
    ))
}
