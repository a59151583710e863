//! The durable queues of what a tenant has to send. A command queues a message in the same transaction
//! as the change that the message reports, and the node's outbox sends it afterwards.

pub(crate) mod peers;
pub(crate) mod webhooks;
