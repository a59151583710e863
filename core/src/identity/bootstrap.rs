//! How a tenant comes to be, and gets the credential that all its others descend from.

use serde::{Deserialize, Serialize};

use super::credential::{self, Lineage};
use super::wire::PrincipalSpec;
use super::{
    CredentialState, Listing, NewCredential, Placement, Presence, Role, Serial, Tenant, Who, directory,
    invite, principal,
};
use crate::audit::{self, AuditEvent, Entry};
use crate::machine::Reply;
use crate::state::{Source, Txn, View, table};
use crate::vault::Concealed;
use crate::{Id, Json, Name, Result, TenantId, Timestamp};

/// The first serial goes to `admin`, so a later principal of that name is never taken for it.
pub(super) const FOUNDER: Serial = Serial(1);

fn founder() -> Who {
    Who { serial: FOUNDER, name: Name::fixed("admin") }
}

fn add_principal(txn: &mut Txn<'_>, name: Name, role: Role) -> Result<Who> {
    let spec = PrincipalSpec { roles: vec![role], namespaces: None, acts_as: None }.filled();
    principal::put(txn, &name, &spec)?;
    let entry = Entry { principal: Some(name.to_label()), ..Entry::new(AuditEvent::PrincipalSet) };
    let change = Json::of(&serde_json::json!({"name": name, "after": spec}))?;
    audit::append(txn, Entry { change: Some(change), ..entry });
    Ok(principal::named(txn.view(), &name)?.who())
}

/// Opens the tenant of `listing`, making it first if this shard has never heard of it. Says
/// whether it is new.
fn open<'a>(source: &'a dyn Source, listing: &Listing, now: Timestamp, seed: Id) -> Result<(Txn<'a>, bool)> {
    let view = View::new(source, listing.id);
    if listing.epoch > 0 || view.get(table::PLACEMENT, &())?.is_some() {
        Placement::serving(view)?;
        return Ok((Txn::open(source, listing.id, now, seed)?, false));
    }
    let mut txn = Txn::create(
        source,
        listing.id,
        now,
        seed,
        Tenant::new(listing.name.clone(), listing.signing_key.clone()),
    );
    txn.put(table::PLACEMENT, &(), &Placement { epoch: 0, presence: Presence::Serving });
    audit::append(&mut txn, Entry::new(AuditEvent::TenantCreated));
    add_principal(&mut txn, founder().name, Role::Owner)?;
    Ok((txn, true))
}

/// Revokes the credential that the node last issued to `admin`, and forgets it: unlike one that
/// was revoked over the API, the operator may issue it again.
fn withdraw_issued(txn: &mut Txn<'_>) -> Result<()> {
    let Some(id) = txn.tenant_mut().issued.take() else { return Ok(()) };
    if txn.view().expect(table::CREDENTIALS, &id)?.state != CredentialState::Revoked {
        credential::revoke(txn, &founder(), id)?;
        txn.remove(table::CREDENTIALS, &id);
    }
    Ok(())
}

/// Brings a tenant's shard in line with its listing. Applying it again changes nothing more.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Provision {
    pub listing: Listing,
    /// Issued to `admin` unless the credential that it was last issued has been used.
    pub owner: Option<NewCredential>,
}

impl Provision {
    pub(crate) fn apply<'a>(
        &self,
        source: &'a dyn Source,
        now: Timestamp,
        seed: Id,
    ) -> Result<(Txn<'a>, Reply)> {
        let (mut txn, _) = open(source, &self.listing, now, seed)?;
        if txn.tenant().revision < self.listing.revision {
            let tenant = txn.tenant_mut();
            tenant.revision = self.listing.revision;
            if std::mem::replace(&mut tenant.settings, self.listing.settings.clone()) != self.listing.settings
            {
                let change = Some(Json::of(&self.listing.settings)?);
                audit::append(&mut txn, Entry { change, ..Entry::new(AuditEvent::SettingsChanged) });
                txn.ledger.expect_chores(now);
            }
        }
        let Some(owner) = self.owner.as_ref().filter(|_| self.listing.id != TenantId::DEFAULT) else {
            return Ok((txn, Reply::Provisioned { owner_issued: false }));
        };
        let last = txn.tenant().issued.map(|id| txn.view().expect(table::CREDENTIALS, &id)).transpose()?;
        let unclaimed = last.is_none_or(|last| last.unused && last.state == CredentialState::Active);
        let owner_issued = unclaimed && !txn.tenant().claimed;
        if owner_issued && txn.tenant().issued != Some(owner.id) {
            withdraw_issued(&mut txn)?;
            let issued = credential::issue(&mut txn, &founder(), owner, Lineage::NODE)?;
            credential::mark_unused(&mut txn, issued);
            txn.tenant_mut().issued = Some(owner.id);
        }
        Ok((txn, Reply::Provisioned { owner_issued }))
    }
}

/// What a node brings to the tenant `default` each time it starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bootstrap {
    pub member: crate::cluster::MemberId,
    /// Used only on the first start.
    pub signing_key: Concealed,
    /// The credential in the config, and a keyed hash of its key and secret.
    pub configured: Option<(NewCredential, Id)>,
    /// For the principal `agent`, which a first start with nothing configured makes.
    pub agent: NewCredential,
    /// The invite for `admin`, should it need one.
    pub invite: Id,
}

impl Bootstrap {
    pub(crate) fn apply<'a>(
        &self,
        source: &'a dyn Source,
        now: Timestamp,
        seed: Id,
    ) -> Result<(Txn<'a>, Reply)> {
        let listing = Listing::new(TenantId::DEFAULT, Name::fixed("default"), self.signing_key.clone(), 0);
        let (mut txn, first) = open(source, &listing, now, seed)?;
        if first {
            directory::store(&mut txn, &listing);
        }
        if first && self.configured.is_none() {
            let agent = add_principal(&mut txn, Name::fixed("agent"), Role::Agent)?;
            credential::issue(&mut txn, &agent, &self.agent, Lineage::NODE)?;
        }
        let has_founder = founder().find(txn.view())?.is_some();
        if has_founder {
            self.configure(&mut txn)?;
        }
        let invited = has_founder && txn.tenant().issued.is_none() && !txn.tenant().claimed;
        if let Some(earlier) =
            std::mem::replace(&mut txn.tenant_mut().welcome, invited.then_some(self.invite))
        {
            invite::withdraw(&mut txn, earlier)?;
        }
        if invited {
            invite::create(&mut txn, self.invite, founder(), None, None);
        }
        let agent_issued = txn.view().get(table::CREDENTIALS, &self.agent.id)?.is_some();
        Ok((txn, Reply::Started { agent_issued, invited }))
    }

    /// Rotates the configured credential if this node's config has changed since it last started.
    fn configure(&self, txn: &mut Txn<'_>) -> Result<()> {
        let fingerprint = self.configured.as_ref().map(|(_, fingerprint)| *fingerprint);
        let last = txn.view().get(table::CONFIGURED, &self.member)?;
        txn.put(table::CONFIGURED, &self.member, &fingerprint);
        // A node that is new to a cluster may carry a key that the others have rotated away.
        let changed = last.map_or(txn.tenant().issued.is_none(), |last| last != fingerprint);
        if !changed {
            return Ok(());
        }
        let Some((new, _)) = &self.configured else { return withdraw_issued(txn) };
        match txn.view().get(table::CREDENTIALS, &new.id)? {
            // Another node of the cluster has made this rotation.
            Some(same) if txn.tenant().issued == Some(new.id) && same.signer == new.signer => return Ok(()),
            _ => withdraw_issued(txn)?,
        }
        if txn.view().get(table::CREDENTIALS, &new.id)?.is_none() {
            credential::issue(txn, &founder(), new, Lineage::NODE)?;
            txn.tenant_mut().issued = Some(new.id);
        }
        // A revoked key stays revoked, and must not turn the next start into a first one.
        let unissued = txn.tenant().issued.is_none();
        txn.tenant_mut().claimed |= unissued;
        Ok(())
    }
}
