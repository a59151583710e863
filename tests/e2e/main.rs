//! End-to-end tests of the real binary.

mod agents;
mod api;
mod audit;
mod cli;
mod harness;
mod integrity;
mod walkthrough;
mod webhooks;
