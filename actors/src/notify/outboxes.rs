//! Keeps an outbox running for each of a tenant's webhooks and peers, and one for its devices.
//!
//! An outbox has no timer. While a tenant has something to deliver, the [dispatcher](crate::dispatcher) has its
//! outboxes woken on every tick.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::outbox::{Destination, Outbox};
use super::push_outbox::PushOutbox;
use crate::supervisor::{ActorHandle, Scope};
use crate::tenant::TenantContext;

/// Tells an outbox that it may have something to deliver.
pub(super) struct Wake;

/// Whether a [`Wake`] is in an outbox's mailbox. At most one is, so that the mailbox cannot grow while the outbox
/// waits for a slow receiver.
#[derive(Clone, Default)]
pub(super) struct Waker(Arc<AtomicBool>);

impl Waker {
    /// Returns whether the caller is to send the [`Wake`].
    pub fn mark_queued(&self) -> bool {
        !self.0.swap(true, Ordering::SeqCst)
    }

    pub fn mark_received(&self) {
        self.0.store(false, Ordering::SeqCst);
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Recipient {
    Queue(Destination),
    Devices,
}

#[derive(Default)]
pub(crate) struct Outboxes {
    running: BTreeMap<Recipient, (ActorHandle<Wake>, Waker)>,
}

impl Outboxes {
    /// Starts and stops outboxes to match the tenant's recipients, and wakes all of them.
    pub fn reconcile_and_wake(&mut self, tenant: &Arc<TenantContext>) {
        let Ok((record, counters)) = tenant.read(|view| Ok((view.tenant()?, view.counters()?))) else {
            return;
        };
        if counters.is_silent() {
            self.running.clear();
            return;
        }

        let mut recipients = Vec::new();
        for webhook in record.channels {
            recipients
                .push(Recipient::Queue(Destination::Webhook { name: webhook.name, serial: webhook.serial }));
        }
        for name in record.peers {
            recipients.push(Recipient::Queue(Destination::Peer { name }));
        }
        recipients.extend(counters.push.map(|_| Recipient::Devices));

        // An outbox that the supervisor has abandoned is removed here, and so replaced below.
        self.running.retain(|recipient, (actor, _)| recipients.contains(recipient) && !actor.is_abandoned());
        for recipient in recipients {
            let (actor, waker) =
                self.running.entry(recipient).or_insert_with_key(|recipient| start(tenant, recipient));
            if waker.mark_queued() {
                actor.tell(Wake);
            }
        }
    }
}

fn start(tenant: &Arc<TenantContext>, recipient: &Recipient) -> (ActorHandle<Wake>, Waker) {
    let supervisor = &tenant.node().supervisor;
    let waker = Waker::default();
    let actor = match recipient {
        Recipient::Queue(destination @ (Destination::Webhook { name, .. } | Destination::Peer { name })) => {
            let outbox =
                Outbox { tenant: tenant.clone(), destination: destination.clone(), waker: waker.clone() };
            supervisor.supervise(format!("outbox {} {name}", tenant.id), Scope::Tenant, outbox)
        }
        Recipient::Devices => {
            let outbox = PushOutbox { tenant: tenant.clone(), waker: waker.clone() };
            supervisor.supervise(format!("push outbox {}", tenant.id), Scope::Tenant, outbox)
        }
    };
    (actor, waker)
}
