//! Notifications: what each channel has to send, and how each delivery fared.
//!
//! A delivery is queued in the step that makes its event, and leaves the queue only when its
//! result is committed. So it is sent at least once, in order, under one id.

mod address;
mod delivery;
mod list;
mod message;
mod webhook;
pub mod wire;

pub use address::is_permitted;
pub use delivery::{Attempted, Channel, Delivery, DeliveryId, DeliveryState, next_queued};
pub(crate) use delivery::{drain, enqueue, forget, retry};
pub use list::list_deliveries;
pub use message::Message;
pub use webhook::{Format, NewWebhook, Webhook, find_webhook, list_webhooks, mint_webhook_secret};
pub(crate) use webhook::{delete_webhook, put_webhook};
