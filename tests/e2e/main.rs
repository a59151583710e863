//! End-to-end tests, which run the real binary. `walkthrough.rs` is the one to read first.

mod a2a;
mod agents;
mod api;
mod audit;
mod backup;
mod cli;
mod cluster;
mod encryption;
mod erasure;
mod evidence;
mod federation;
mod harness;
mod integrity;
mod key_rotation;
mod metrics;
mod recover;
mod upgrade;
mod walkthrough;
mod webhook_receivers;
mod webhooks;
