//! `GET /deliveries`: every announcement of the feed, newest first, and what became of it.

use super::delivery::announcements;
use super::wire::{DeliveryInfo, DeliveryList, DeliveryQuery};
use super::{DeliveryId, DeliveryState};
use crate::approval::{self, Event};
use crate::identity::{Principal, Role, Serial};
use crate::page;
use crate::state::{Order, View, table};
use crate::{Code, Result, Vault};

/// Lists deliveries. While `blocked`, the tenant's records have failed their seals: whatever is
/// queued will not be sent, and what cannot be read is passed over.
pub fn list_deliveries(
    view: View<'_>,
    vault: &Vault,
    reader: &Principal,
    query: &DeliveryQuery,
    blocked: bool,
) -> Result<DeliveryList> {
    reader.need(Role::Operator)?;
    let (tenant, epoch) = (view.tenant_id, view.tenant()?.epoch);
    let cursor = query.cursor.as_ref().map(|text| DeliveryId::read(vault, tenant, text)).transpose();
    let cursor = cursor.map_err(|_| Code::Invalid.because("cursor: use the `next` of the page before"))?;
    let events: Box<dyn Iterator<Item = Result<(u64, Event)>>> = match query.request {
        Some(id) => {
            let numbers = approval::find(view, id)?.map(|request| request.trail.feed).unwrap_or_default();
            Box::new(numbers.into_iter().rev().map(|number| Ok((number, view.expect(table::FEED, &number)?))))
        }
        None => Box::new(
            view.rows(table::FEED)
                .in_order(Order::Newest)
                .after(cursor.map(|cursor| cursor.place / 2 + 1).as_ref()),
        ),
    };
    let rows_of = |row: Result<(u64, Event)>| -> Result<Vec<DeliveryInfo>> {
        let (number, event) = row?;
        let mut rows = Vec::new();
        for (part, kind) in announcements(&event).into_iter().enumerate().rev() {
            let (Some(kind), place) = (kind, 2 * number + part as u64) else { continue };
            let stored = view
                .rows_under(table::DELIVERIES, &place)
                .in_order(Order::Newest)
                .map(|row| row.map(|((_, channel), it)| (channel, Some(it))));
            let mut stored = stored.collect::<Result<Vec<_>>>()?;
            if stored.is_empty() {
                stored.push((Serial::default(), None));
            }
            for (channel, delivery) in stored {
                let (id, delivery) = (DeliveryId { place, channel }, delivery.as_ref());
                let state = match delivery.map_or(DeliveryState::Skipped, |delivery| delivery.state) {
                    DeliveryState::Queued if blocked => DeliveryState::Blocked,
                    state => state,
                };
                if cursor.is_none_or(|cursor| id < cursor) && query.state.is_none_or(|wanted| wanted == state)
                {
                    rows.push(DeliveryInfo {
                        id: id.spell(vault, tenant, epoch),
                        request_id: event.request,
                        event: kind,
                        state,
                        channel: delivery.map(|delivery| delivery.channel.to_label()),
                        destination: delivery.map(|delivery| delivery.destination),
                        attempts: delivery.map_or(0, |delivery| delivery.attempts),
                        error: delivery.and_then(|delivery| delivery.error.clone()),
                        created_at: event.at,
                        last_attempt_at: delivery.and_then(|delivery| delivery.last_attempt_at),
                    });
                }
            }
        }
        let visible = rows.is_empty()
            || reader.covers_all()
            || approval::find(view, event.request)?.is_some_and(|it| it.is_visible_to(reader));
        Ok(if visible { rows } else { Vec::new() })
    };
    let rows = events.flat_map(|row| match rows_of(row) {
        Ok(rows) => rows.into_iter().map(Ok).collect(),
        Err(fault) if blocked && fault.code == Code::IntegrityFailed => Vec::new(),
        Err(fault) => vec![Err(fault)],
    });
    let (deliveries, next) = page::take(rows, page::USUAL.allow(query.limit)?, |row| row.id.clone())?;
    Ok(DeliveryList { deliveries, next })
}
