//! Configuring webhooks, and recording how their deliveries went.

mod delivery;
mod webhook;

pub use self::delivery::DeliveryAttempt;
pub(crate) use self::delivery::retry_delivery;
pub use self::webhook::prepare_webhook;
pub(crate) use self::webhook::{delete_webhook, put_webhook};
