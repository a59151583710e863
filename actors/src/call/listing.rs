//! The API calls that list requests or subscribe to their changes.

use countersign_core::Result;
use countersign_core::api::{ApprovalList, Integrity, ListQuery, PendingList, PendingQuery};
use countersign_core::model::Status;
use countersign_core::queries::approval::RequestReader;

use super::CallContext;
use crate::Subscription;
use crate::tenant::{TenantContext, WorkKind};

impl CallContext {
    /// Returns one page of requests, encoded by `encode`.
    pub async fn list<U: Send + 'static>(
        &self,
        query: ListQuery,
        encode: fn(&ApprovalList) -> U,
    ) -> Result<U> {
        let filters = query.normalized()?;
        let kind = self.kind_of_list(query.status == Some(Status::Pending) && query.text.is_none());
        let empty_page = |integrity| ApprovalList::empty(filters, integrity);
        self.encoded_page(kind, move |reader| reader.list(&query), empty_page, encode).await
    }

    /// Returns one page of pending requests, encoded by `encode`.
    pub async fn list_pending<U: Send + 'static>(
        &self,
        query: PendingQuery,
        encode: fn(&PendingList) -> U,
    ) -> Result<U> {
        let empty_page = |integrity| PendingList { count: 0, next: None, pending: Vec::new(), integrity };
        let kind = self.kind_of_list(query.status.is_none_or(|status| status == Status::Pending));
        self.encoded_page(kind, move |reader| reader.list_pending(&query), empty_page, encode).await
    }

    pub fn subscribe(&self, last_event_id: Option<&str>) -> Result<Subscription> {
        let credential = self.caller.credential.reference();
        Subscription::open(self.actors.clone(), credential, &self.tenant, last_event_id)
    }

    /// The inbox never waits for a search of the history.
    fn kind_of_list(&self, is_inbox: bool) -> WorkKind<'_> {
        if is_inbox { WorkKind::Inbox(self.lane()) } else { WorkKind::Scan }
    }

    /// Reads a page and encodes it. After an integrity failure, the result is an empty page that gives
    /// the reason.
    async fn encoded_page<T: 'static, U: Send + 'static>(
        &self,
        kind: WorkKind<'_>,
        read_page: impl FnOnce(RequestReader<'_>) -> Result<T> + Send + 'static,
        empty_page: impl FnOnce(Integrity) -> T,
        encode: fn(&T) -> U,
    ) -> Result<U> {
        // One job both reads and encodes, so that pages cannot pile up in memory between the two steps.
        let principal = self.caller.principal.clone();
        let job = move |context: &TenantContext| {
            let page = context.read(|view| {
                let tenant = view.tenant()?;
                let roster = context.roster(view)?;
                read_page(RequestReader { view, tenant: &tenant, roster: &roster, principal: &principal })
            })?;
            Ok(encode(&page))
        };

        let result = match self.catch_up().await {
            Ok(()) => self.tenant_context().run_blocking(kind, job).await,
            Err(error) => Err(error),
        };

        match result {
            Err(error) if error.is_integrity_fault() => {
                let integrity = Integrity { ok: false, reasons: vec![error.to_string()] };
                Ok(encode(&empty_page(integrity)))
            }
            result => result,
        }
    }
}
