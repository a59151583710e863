//! Replays single sign-on. A sign-in has no signature that the log could hold, so it is accepted only if it gives
//! the person exactly what the logged mappings give their groups, and only as the principal that they are linked to.

use std::collections::BTreeMap;

use super::changes::{LoggedChange, parse_change};
use super::{PassedProposal, Replay};
use crate::Name;
use crate::api::SsoSpec;
use crate::base::json::parse_body;
use crate::model::{Entry, LoggedSignIn, PrincipalSettings, SsoIdentity, SsoSettings};
use crate::verify::Checked;

#[derive(Default)]
pub(super) struct SsoState {
    settings: Option<SsoSettings>,
    principal_of: BTreeMap<SsoIdentity, Name>,
    identity_of: BTreeMap<Name, SsoIdentity>,
}

impl SsoState {
    /// Replaces the principal's link.
    pub fn set_link(&mut self, name: &Name, identity: Option<SsoIdentity>) {
        if let Some(previous) = self.identity_of.remove(name)
            && self.principal_of.get(&previous) == Some(name)
        {
            self.principal_of.remove(&previous);
        }
        if let Some(identity) = identity {
            self.principal_of.insert(identity.clone(), name.clone());
            self.identity_of.insert(name.clone(), identity);
        }
    }
}

impl Replay {
    /// Replays a `PUT` or a `DELETE` of the settings, whose proposal has this `action`.
    pub(super) fn set_sso(
        &mut self,
        entry: &Entry,
        proposal: Option<PassedProposal>,
        action: &str,
    ) -> Checked {
        let authorization = self.check_admin_authorization(entry, proposal, action);
        self.sso.settings = parse_change::<LoggedChange<_>>(entry)?.after;
        let authorization = authorization?;

        // A body with a client's secret is not logged.
        let Some(settings) = self.sso.settings.as_ref().filter(|settings| !settings.has_client_secret) else {
            return Ok(());
        };
        authorization.check_author_signed("PUT", "/api/v1/sso", |body| {
            let signed = parse_body(body.as_bytes()).ok().and_then(|spec: SsoSpec| spec.into_config().ok());
            signed.is_some_and(|signed| signed.settings == *settings)
        })
    }

    pub(super) fn link_sso(
        &mut self,
        entry: &Entry,
        proposal: Option<PassedProposal>,
        action: &str,
    ) -> Checked {
        let authorized = self.check_admin_authorization(entry, proposal, action).map(drop);
        let LoggedChange { name, after } = parse_change(entry)?;
        self.sso.set_link(&name, after);
        authorized
    }

    pub(super) fn replay_sign_in(&mut self, entry: &Entry) -> Checked {
        let sign_in: LoggedSignIn = parse_change(entry)?;
        let checked = self.check_sign_in(&sign_in);

        let LoggedSignIn { name, identity, after, .. } = sign_in;
        let acts_as = self.principals.get(&name.to_label()).ok().map(|previous| previous.acts_as.clone());
        self.sso.set_link(&name, Some(identity));
        self.principals.set(name, PrincipalSettings { acts_as, ..after });
        checked
    }

    fn check_sign_in(&self, LoggedSignIn { name, identity, token_groups, after }: &LoggedSignIn) -> Checked {
        let Some(settings) = self.sso.settings.as_ref().filter(|settings| settings.issuer == identity.issuer)
        else {
            return Err("its issuer was not the tenant's provider".into());
        };
        let is_own_principal = match self.sso.principal_of.get(identity) {
            Some(linked) => linked == name,
            None => name.is_sso() && self.principals.get(&name.to_label()).is_err(),
        };
        if !is_own_principal {
            return Err(format!("its subject was not linked to {name}"));
        }
        if *after != settings.permissions_for(token_groups) {
            return Err(format!("it gives {name} other roles, namespaces or groups than the mappings do"));
        }
        Ok(())
    }
}
