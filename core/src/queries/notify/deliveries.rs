//! `GET /deliveries`: every notification of the feed, newest first, and what became of it.

use crate::api::{DeliveryInfo, DeliveryList, DeliveryQuery, PageSize};
use crate::model::{
    AuditEvent, Delivery, DeliveryId, DeliveryState, Event, Notification, Principal, Role, Tenant,
};
use crate::state::{Direction, View, table};
use crate::{Error, Id, IdKey, Result, Serial};

/// A page ends after about this many rows have been read, even if few of them match.
const MAX_ROWS_READ: usize = 10_000;

/// Lists deliveries. If `integrity_failed`, queued deliveries are shown as blocked, and rows that cannot be
/// read are skipped.
pub fn list_deliveries(
    view: View<'_>,
    id_key: &IdKey,
    reader: &Principal,
    query: &DeliveryQuery,
    integrity_failed: bool,
) -> Result<DeliveryList> {
    reader.require_role(Role::Operator)?;
    let tenant = &view.tenant()?;
    let cursor = query.cursor.as_ref().map(|text| DeliveryId::from_opaque(id_key, view.tenant_id, text));
    let cursor =
        cursor.transpose().map_err(|_| Error::invalid("cursor: use the `next` of the page before"))?;
    let lister = Lister { view, id_key, reader, tenant, cursor, query, integrity_failed };

    let limit = PageSize::STANDARD.resolve(query.limit)?;
    let mut deliveries = Vec::<DeliveryInfo>::new();
    let mut rows_read = 0;
    for event in lister.events(query.request)? {
        if let Ok((number, _)) = &event
            && rows_read >= MAX_ROWS_READ
        {
            let [position, _] = Notification::positions_of(number + 1);
            let cursor = DeliveryId { position, channel: Serial::default() };
            let next = Some(cursor.to_opaque(id_key, view.tenant_id, tenant.restore_epoch));
            return Ok(DeliveryList { deliveries, next });
        }

        match event.and_then(|(number, event)| lister.rows_of_event(number, &event, &mut rows_read)) {
            Ok(rows) => deliveries.extend(rows),
            Err(error) if integrity_failed && error.is_integrity_fault() => {}
            Err(error) => return Err(error),
        }
        if deliveries.len() > limit {
            deliveries.truncate(limit);
            return Ok(DeliveryList { next: deliveries.last().map(|last| last.id.clone()), deliveries });
        }
    }
    Ok(DeliveryList { deliveries, next: None })
}

#[derive(Clone, Copy)]
struct Lister<'a> {
    view: View<'a>,
    id_key: &'a IdKey,
    reader: &'a Principal,
    tenant: &'a Tenant,
    cursor: Option<DeliveryId>,
    query: &'a DeliveryQuery,
    integrity_failed: bool,
}

/// Feed events with their numbers.
type Events<'a> = Box<dyn Iterator<Item = Result<(u64, Event)>> + 'a>;

impl<'a> Lister<'a> {
    /// The events of one request or of all, newest first.
    fn events(self, request: Option<Id>) -> Result<Events<'a>> {
        let view = self.view;
        let Some(request) = request else {
            // The cursor's own event may have more rows, so the scan includes it.
            let end = self.cursor.map(|cursor| cursor.event_number() + 1);
            return Ok(Box::new(
                view.rows(table::FEED).in_direction(Direction::Descending).after(end.as_ref()),
            ));
        };
        let numbers = view.find_request(request)?.map(|request| request.trail.feed).unwrap_or_default();
        Ok(Box::new(
            numbers.into_iter().rev().map(move |number| Ok((number, view.require(table::FEED, &number)?))),
        ))
    }

    fn rows_of_event(self, number: u64, event: &Event, rows_read: &mut usize) -> Result<Vec<DeliveryInfo>> {
        let mut rows = Vec::new();
        for Notification { position, kind } in Notification::all_of(number, event).rev() {
            let stored =
                self.view.rows_with_prefix(table::DELIVERIES, &position).in_direction(Direction::Descending);
            let stored = stored.collect::<Result<Vec<_>>>()?;
            *rows_read += 1 + stored.len();
            if stored.is_empty() {
                rows.extend(self.row(DeliveryId { position, channel: Serial::default() }, None, event, kind));
            }
            for (id, delivery) in stored {
                rows.extend(self.row(id, Some(&delivery), event, kind));
            }
        }

        if !rows.is_empty() && !self.may_see(event.request)? {
            rows.clear();
        }
        Ok(rows)
    }

    fn may_see(self, request: Id) -> Result<bool> {
        if self.reader.covers_all_namespaces() {
            return Ok(true);
        }
        Ok(self.view.find_request(request)?.is_some_and(|request| request.is_visible_to(self.reader)))
    }

    /// The row for a delivery, or for a notification that has none, unless the query excludes it.
    fn row(
        self,
        id: DeliveryId,
        delivery: Option<&Delivery>,
        event: &Event,
        kind: AuditEvent,
    ) -> Option<DeliveryInfo> {
        let state = match delivery.map(|delivery| delivery.state) {
            None => DeliveryState::Skipped,
            Some(DeliveryState::Queued) if self.integrity_failed => DeliveryState::Blocked,
            Some(state) => state,
        };
        let is_failing = delivery.is_some_and(|delivery| delivery.error.is_some());
        if self.cursor.is_some_and(|cursor| id >= cursor)
            || self.query.state.is_some_and(|wanted| wanted != state)
            || self.query.failing.is_some_and(|wanted| wanted != is_failing)
        {
            return None;
        }
        Some(DeliveryInfo {
            id: id.to_opaque(self.id_key, self.view.tenant_id, self.tenant.restore_epoch),
            request_id: event.request,
            event: kind,
            state,
            channel: delivery.map(|delivery| delivery.channel.to_label()),
            destination: delivery.map(|delivery| delivery.destination),
            attempts: delivery.map_or(0, |delivery| delivery.attempts),
            error: delivery.and_then(|delivery| delivery.error.clone()),
            created_at: event.at,
            last_attempt_at: delivery.and_then(|delivery| delivery.last_attempt_at),
            can_retry: self.tenant.channels.iter().any(|channel| channel.serial == id.channel),
        })
    }
}
