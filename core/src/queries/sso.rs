//! Reading a tenant's single sign-on settings.

use crate::api::{SsoInfo, SsoSubject, sso_redirect_uri};
use crate::model::{Principal, Role, SsoSettings};
use crate::state::View;
use crate::{Error, Name, Result, Timestamp};

const MAX_UNLINKED_LISTED: usize = 1000;

pub fn get(view: View<'_>, reader: &Principal, public_url: &str) -> Result<SsoInfo> {
    reader.require_role_everywhere(Role::Owner)?;
    render(view, view.sso()?.config.settings, public_url)
}

/// `settings` need not be in force, so that a proposal can be shown too.
pub fn render(view: View<'_>, settings: SsoSettings, public_url: &str) -> Result<SsoInfo> {
    let voters = view.roster()?.0.into_iter();
    let unlinked = voters.filter(|voter| !voter.name.is_peer() && !voter.signs_in_with(&settings));
    let unlinked = unlinked.map(|voter| voter.name).take(MAX_UNLINKED_LISTED).collect();
    Ok(SsoInfo::new(settings, sso_redirect_uri(public_url, &view.tenant()?.name), unlinked))
}

pub fn get_link(view: View<'_>, reader: &Principal, name: &Name) -> Result<SsoSubject> {
    let link = super::identity::get_principal(view, reader, name, Timestamp::default())?.sso;
    link.ok_or_else(|| Error::not_found(format!("{name} is not linked to a subject of the provider")))
}
