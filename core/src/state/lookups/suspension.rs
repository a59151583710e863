//! Looking up suspensions. Each lookup takes the tenant's record, because a transaction has a newer one than
//! its view.

use crate::model::{Suspension, Tenant};
use crate::state::{View, table};
use crate::{Error, Name, RefusalCode, Result};

impl View<'_> {
    /// The suspension of one principal by name or, without a `principal`, that of the whole tenant.
    pub fn suspension_of(self, tenant: &Tenant, principal: Option<&Name>) -> Result<Option<Suspension>> {
        match principal {
            None => Ok(tenant.suspension.clone()),
            Some(_) if tenant.has_suspended_principals.is_none() => Ok(None),
            Some(name) => self.get(table::SUSPENSIONS, name),
        }
    }

    pub fn is_suspended(self, tenant: &Tenant, principal: &Name) -> Result<bool> {
        crate::planted!(IgnoreSuspension => return Ok(false));
        Ok(tenant.suspension.is_some() || self.suspension_of(tenant, Some(principal))?.is_some())
    }

    pub fn require_not_suspended(self, tenant: &Tenant, principal: &Name) -> Result<()> {
        if !self.is_suspended(tenant, principal)? {
            return Ok(());
        }
        let subject =
            if tenant.suspension.is_some() { "every agent of this tenant" } else { principal.as_str() };
        let message = format!("{subject} is suspended, so this call must not run: an owner can resume it");
        Err(Error::refused(RefusalCode::Suspended, message))
    }
}
