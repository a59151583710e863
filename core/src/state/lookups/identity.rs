//! Looking up principals, credentials and invites.

use crate::model::{
    Caller, Credential, CredentialRef, CredentialState, ISSUED_BY_SSO, Invite, Principal, PrincipalRef, Role,
    Roster, StoredSso, VerificationKey, Vote,
};
use crate::state::{View, table};
use crate::{Error, Id, Name, Result, Serial, Timestamp};

impl View<'_> {
    /// The caller whose API key has the keyed hash `credential_id`.
    pub fn authenticate(self, credential_id: Id, now: Timestamp) -> Result<Caller> {
        let credential = self
            .get_cached(table::CREDENTIALS, &credential_id)?
            .filter(|credential| credential.is_active(now))
            .ok_or_else(Caller::unauthenticated)?;
        let principal = self.find_principal(&credential.holder)?.ok_or_else(Caller::unauthenticated)?;
        Ok(Caller { credential, principal })
    }

    /// Returns `id` if it belongs to a credential with a public key, which is the only kind that may sign in
    /// by a signature alone. The holder of an HMAC secret must also have the API key.
    pub fn device_id(self, id: Id) -> Result<Id> {
        let public_key =
            self.get(table::CREDENTIALS, &id)?.and_then(|credential| credential.key.public_key());
        public_key.map(|_| id).ok_or_else(Caller::unauthenticated)
    }

    pub fn principal(self, name: &Name) -> Result<Principal> {
        self.get(table::PRINCIPALS, name)?
            .ok_or_else(|| Error::not_found(format!("there is no principal {name}: create it first")))
    }

    /// `None` if the principal was deleted, even if another one now has its name.
    pub fn find_principal(self, wanted: &PrincipalRef) -> Result<Option<Principal>> {
        Ok(self.get_cached(table::PRINCIPALS, &wanted.name)?.filter(|found| found.serial == wanted.serial))
    }

    /// `None` if the credential was revoked.
    pub fn find_credential(self, wanted: CredentialRef) -> Result<Option<Credential>> {
        let find_unrevoked = |wanted: CredentialRef| -> Result<Option<Credential>> {
            let found = self.get_cached(table::CREDENTIALS, &wanted.id)?;
            Ok(found.filter(|found| found.serial == wanted.serial && found.state != CredentialState::Revoked))
        };
        let Some(credential) = find_unrevoked(wanted)? else { return Ok(None) };

        // A revocation does not reach retired descendants, so they look at their ancestors.
        let mut ancestor = None;
        loop {
            let current: &Credential = ancestor.as_ref().unwrap_or(&credential);
            let Some(retired) = current.retired else { return Ok(Some(credential)) };
            let Some(parent) = retired.parent else {
                let was_unlinked =
                    current.provenance.issued_by == ISSUED_BY_SSO && !self.is_linked(current)?;
                return Ok((!was_unlinked).then_some(credential));
            };
            let Some(parent) = find_unrevoked(parent)? else { return Ok(None) };
            ancestor = Some(parent);
        }
    }

    /// Whether the person who enrolled `device` by single sign-on is still linked to its holder.
    fn is_linked(self, device: &Credential) -> Result<bool> {
        let Some(identity) = self.find_principal(&device.holder)?.and_then(|holder| holder.sso) else {
            return Ok(false);
        };
        Ok(self.get(table::SSO_LINKS, &identity.hash())?.is_some_and(|link| link.since < device.serial))
    }

    /// The credentials of a principal that are neither revoked nor retired, oldest first.
    pub(crate) fn credentials_of(self, holder: Serial) -> Result<Vec<Credential>> {
        let mut credentials = Vec::new();
        for key in self.rows_with_prefix(table::CREDENTIALS_BY_HOLDER, &holder).keys() {
            let (_, id) = key?;
            credentials.push(self.require(table::CREDENTIALS, &id)?);
        }
        credentials.sort_by_key(|credential| credential.serial);
        Ok(credentials)
    }

    pub fn sso(self) -> Result<StoredSso> {
        self.get(table::SSO, &())?.ok_or_else(|| Error::not_found("this tenant has no single sign-on"))
    }

    pub fn roster(self) -> Result<Roster> {
        let mut viewers = Vec::new();
        for principal in self.rows(table::PRINCIPALS).values() {
            let principal = principal?;
            if principal.has_role(Role::Viewer) {
                viewers.push(principal);
            }
        }
        Ok(Roster(viewers))
    }

    /// The voter as they are now, unless the vote has lapsed or its credential was revoked.
    pub(crate) fn find_voter(self, vote: &Vote, now: Timestamp) -> Result<Option<Principal>> {
        if vote.has_lapsed(now) || self.find_credential(vote.credential)?.is_none() {
            return Ok(None);
        }
        self.find_principal(&vote.by)
    }

    /// Refuses an invite that does not exist yet, because its proposal still needs votes.
    pub fn require_invite_not_proposed(self, id: Id) -> Result<()> {
        if let Some(request) = self.get(table::PROPOSED_INVITES, &id)?
            && self.get(table::OPEN, &request)?.is_some()
        {
            return Err(Error::not_found(
                "this invite waits for approval: use it again once it has been approved",
            ));
        }
        Ok(())
    }

    /// The active device that the invite `id` was exchanged for, if it has this key.
    pub fn redeemed_device(
        self,
        id: Id,
        key: &VerificationKey,
        now: Timestamp,
    ) -> Result<Option<Credential>> {
        let Some(public_key) = key.public_key() else { return Ok(None) };
        let Some(holder) = self.get(table::PUBLIC_KEYS, &public_key.short_hash())? else { return Ok(None) };
        let is_match = |held: &Credential| held.invite == Some(id) && held.key == *key && held.is_active(now);
        Ok(self.credentials_of(holder.serial)?.into_iter().find(is_match))
    }

    /// The invite whose code has the keyed hash `id`, if it can be redeemed now.
    pub fn redeemable_invite(self, id: Id, now: Timestamp) -> Result<Invite> {
        let invite = self.get(table::INVITES, &id)?.ok_or_else(Invite::not_found)?;
        // A new device needs its parent in the index, or revoking an ancestor would miss it.
        let is_lost_parent =
            |issuer: Credential| invite.provenance.parent.is_some() && issuer.retired.is_some();
        let issuer_is_gone = match invite.issuer {
            Some(issuer) => self.find_credential(issuer)?.is_none_or(is_lost_parent),
            None => false,
        };
        if invite.expires_at <= now || issuer_is_gone || self.find_principal(&invite.holder)?.is_none() {
            return Err(Invite::not_found());
        }
        Ok(invite)
    }
}
