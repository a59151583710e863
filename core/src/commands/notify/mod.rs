//! Configuring webhooks and Web Push, and recording how their deliveries went.

mod delivery;
mod push;
mod webhook;

pub(crate) use self::delivery::retry_delivery;
pub use self::delivery::{DeliveryAttempt, ReceiverAnswer};
pub(crate) use self::push::unsubscribe;
pub use self::push::{RecordPushes, SubscribePush};
pub(crate) use self::webhook::{delete_webhook, put_webhook, rotate_webhook_secret};
pub use self::webhook::{prepare_rotation, prepare_webhook};
