//! Creating a tenant on its shard, and issuing the first credential, from which all its others descend.
//!
//! Every tenant starts with one owner, `admin`. For `default`, [`Bootstrap`] gives it the credential in the
//! node's config, or else an invite. For any other tenant, [`Provision`] gives it a new credential.

use minicbor::{Decode, Encode};
use serde_json::json;

use super::directory;
use crate::base::SecretKey;
use crate::commands::identity::{credential, invite, principal};
use crate::commands::{Applied, audit, policy};
use crate::model::{
    AuditEvent, CommandOutput, CredentialState, DirectoryEntry, Entry, FIRST_ADMIN, MemberId, NODE_OPERATOR,
    NewCredential, NewPolicy, Placement, PlacementState, PrincipalRef, PrincipalSettings, Provenance, Role,
    Tenant,
};
use crate::state::{Source, Txn, View, table};
use crate::{Id, Json, Name, Result, TenantId, Timestamp};

/// Whether the shard has never held the tenant. A tenant that has moved is not new on any shard.
fn is_new(view: View<'_>, entry: &DirectoryEntry) -> Result<bool> {
    Ok(entry.placement_epoch == 0 && view.get(table::PLACEMENT, &())?.is_none())
}

/// Starts a transaction on the tenant of `entry`, creating the tenant first if it is new.
fn begin_or_create<'a>(view: View<'a>, entry: &DirectoryEntry, now: Timestamp, seed: Id) -> Result<Txn<'a>> {
    if !is_new(view, entry)? {
        view.serving_epoch()?;
        return Txn::begin(view, now, seed);
    }
    let tenant = Tenant::new(entry.name.clone(), entry.signing_key.clone());
    let mut txn = Txn::for_new_tenant(view, now, seed, tenant);
    txn.put(table::PLACEMENT, &(), &Placement { epoch: 0, state: PlacementState::Serving });
    audit::append(&mut txn, Entry::new(AuditEvent::TenantCreated));
    create_principal(&mut txn, FIRST_ADMIN.name, Role::Owner)?;
    Ok(txn)
}

fn create_principal(txn: &mut Txn<'_>, name: Name, role: Role) -> Result<PrincipalRef> {
    let settings =
        PrincipalSettings { roles: vec![role], namespaces: None, acts_as: None, groups: None }.normalized();
    principal::put(txn, &name, &settings)?;
    let entry = Entry {
        principal: Some(name.to_label()),
        change: Some(Json::of(&json!({"name": name, "after": settings}))?),
        ..Entry::new(AuditEvent::PrincipalSet)
    };
    audit::append(txn, entry);
    Ok(txn.view().principal(&name)?.reference())
}

/// Revokes the credential that the node last issued to `admin`, and removes its row. The operator can
/// therefore issue the same key again, unlike a key that was revoked through the API.
fn withdraw_bootstrap_credential(txn: &mut Txn<'_>) -> Result<()> {
    let Some(id) = txn.tenant_mut().bootstrap_credential.take() else { return Ok(()) };
    if txn.view().require(table::CREDENTIALS, &id)?.state != CredentialState::Revoked {
        credential::revoke(txn, &FIRST_ADMIN, id, &[])?;
        txn.remove(table::CREDENTIALS, &id);
    }
    Ok(())
}

/// Brings a tenant's shard in line with its directory entry. It is safe to repeat.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Provision {
    #[n(0)]
    pub entry: DirectoryEntry,
    /// Replaces the credential of `admin` if that has never been used, as when a response was lost.
    #[n(1)]
    pub owner: Option<NewCredential>,
    /// Is set together with `owner`, so that nobody can use the tenant before it has its policy.
    #[n(2)]
    pub policy: Option<NewPolicy>,
}

impl Provision {
    pub(crate) fn apply(&self, source: &dyn Source, now: Timestamp, seed: Id) -> Result<Applied> {
        let mut txn = begin_or_create(View::new(source, self.entry.id), &self.entry, now, seed)?;
        self.update_settings(&mut txn)?;
        let owner_issued = match &self.owner {
            Some(owner) if self.entry.id != TenantId::DEFAULT => issue_to_unclaimed_admin(&mut txn, owner)?,
            _ => false,
        };

        let mut kept_own_policy = None;
        if let Some(new) = &self.policy
            && !txn.view().has_policy(&new.text)?
        {
            if owner_issued {
                let change = Some(policy::log_form(&new.text, true)?);
                audit::append(
                    &mut txn,
                    Entry { by: Some(NODE_OPERATOR), change, ..Entry::new(AuditEvent::PolicySet) },
                );
                policy::replace(&mut txn, &new.text, &new.summary)?;
            } else {
                kept_own_policy = Some(true);
            }
        }
        Ok(Applied::new(txn, CommandOutput::Provisioned { owner_issued, kept_own_policy }))
    }

    fn update_settings(&self, txn: &mut Txn<'_>) -> Result<()> {
        let DirectoryEntry { revision, settings, .. } = &self.entry;
        if txn.tenant().revision >= *revision {
            return Ok(());
        }
        txn.tenant_mut().revision = *revision;

        if txn.tenant().settings != *settings {
            txn.tenant_mut().settings = settings.clone();
            let change = Some(Json::of(settings)?);
            audit::append(txn, Entry { change, ..Entry::new(AuditEvent::SettingsChanged) });
            // `retain` may have become shorter.
            txn.counters.schedule_prune(txn.now);
        }
        Ok(())
    }
}

/// Issues `owner` to `admin`, unless the tenant is already in use. Returns whether `admin` now has it.
fn issue_to_unclaimed_admin(txn: &mut Txn<'_>, owner: &NewCredential) -> Result<bool> {
    if let Some(id) = txn.tenant().bootstrap_credential {
        let previous = txn.view().require(table::CREDENTIALS, &id)?;
        if !previous.unused || previous.state != CredentialState::Active {
            return Ok(false);
        }
    }
    if txn.tenant().claimed {
        return Ok(false);
    }

    if txn.tenant().bootstrap_credential != Some(owner.id) {
        withdraw_bootstrap_credential(txn)?;
        let mut issued = credential::issue(txn, &FIRST_ADMIN, owner, Provenance::NODE)?;
        issued.unused = true;
        txn.put(table::CREDENTIALS, &issued.id, &issued);
        txn.tenant_mut().bootstrap_credential = Some(owner.id);
    }
    Ok(true)
}

/// What a node applies to the tenant `default` each time it starts.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Bootstrap {
    /// The node's member of shard 0.
    #[n(0)]
    pub member: MemberId,
    /// The seed of the tenant's key. It is used only on the first start.
    #[n(1)]
    pub signing_key: SecretKey,
    #[n(2)]
    pub configured: Option<ConfiguredCredential>,
    /// For the principal `agent`, which is created on a first start without a configured credential.
    #[n(3)]
    pub agent: NewCredential,
    /// The keyed hash of an invite code for `admin`, in case it needs one.
    #[n(4)]
    pub invite: Id,
}

/// The credential in a node's config.
#[derive(Clone, Debug, Encode, Decode)]
pub struct ConfiguredCredential {
    #[n(0)]
    pub credential: NewCredential,
    /// A keyed hash of its API key and secret, which shows whether the config has changed.
    #[n(1)]
    pub fingerprint: Id,
}

impl Bootstrap {
    pub(crate) fn apply(&self, source: &dyn Source, now: Timestamp, seed: Id) -> Result<Applied> {
        let view = View::new(source, TenantId::DEFAULT);
        let entry =
            DirectoryEntry::new(TenantId::DEFAULT, Name::from_static("default"), self.signing_key.clone(), 0);
        let is_first_start = is_new(view, &entry)?;
        let mut txn = begin_or_create(view, &entry, now, seed)?;
        if is_first_start {
            directory::store(&mut txn, &entry);
            if self.configured.is_none() {
                let agent = create_principal(&mut txn, Name::from_static("agent"), Role::Agent)?;
                credential::issue(&mut txn, &agent, &self.agent, Provenance::NODE)?;
            }
        }

        let admin_exists = txn.view().find_principal(&FIRST_ADMIN)?.is_some();
        if admin_exists && self.record_config(&mut txn)? {
            self.rotate_configured_credential(&mut txn)?;
        }

        // Each start replaces the invite that the previous start printed.
        if let Some(previous) = txn.tenant_mut().bootstrap_invite.take() {
            invite::remove(&mut txn, previous)?;
        }
        let invited = admin_exists && txn.tenant().bootstrap_credential.is_none() && !txn.tenant().claimed;
        if invited {
            invite::create(&mut txn, self.invite, FIRST_ADMIN, None, None);
            txn.tenant_mut().bootstrap_invite = Some(self.invite);
        }

        let agent_issued = txn.view().get(table::CREDENTIALS, &self.agent.id)?.is_some();
        Ok(Applied::new(txn, CommandOutput::Bootstrapped { agent_issued, invited }))
    }

    /// Records which credential this node's config has. Returns whether the config should take effect.
    fn record_config(&self, txn: &mut Txn<'_>) -> Result<bool> {
        let fingerprint = self.configured.as_ref().map(|configured| configured.fingerprint);
        let previous = txn.view().get(table::CONFIGURED, &self.member)?;
        txn.put(table::CONFIGURED, &self.member, &fingerprint);
        Ok(match previous {
            Some(previous) => previous != fingerprint,
            // A node that is new to a cluster may have a key that the others have already replaced.
            None => txn.tenant().bootstrap_credential.is_none(),
        })
    }

    fn rotate_configured_credential(&self, txn: &mut Txn<'_>) -> Result<()> {
        let Some(ConfiguredCredential { credential: new, .. }) = &self.configured else {
            return withdraw_bootstrap_credential(txn);
        };
        let another_node_rotated_it = txn.tenant().bootstrap_credential == Some(new.id)
            && txn.view().get(table::CREDENTIALS, &new.id)?.is_some_and(|existing| existing.key == new.key);
        if another_node_rotated_it {
            return Ok(());
        }

        withdraw_bootstrap_credential(txn)?;
        if txn.view().get(table::CREDENTIALS, &new.id)?.is_some() {
            // The key was revoked through the API, and stays revoked. That must not look like a first
            // start, which would print an invite.
            txn.tenant_mut().claimed = true;
            return Ok(());
        }
        credential::issue(txn, &FIRST_ADMIN, new, Provenance::NODE)?;
        txn.tenant_mut().bootstrap_credential = Some(new.id);
        Ok(())
    }
}
