//! End-to-end tests of the real binary.

mod a2a;
mod agents;
mod api;
mod audit;
mod cli;
mod cluster;
mod federation;
mod harness;
mod integrity;
mod operations;
mod upgrade;
mod walkthrough;
mod webhooks;
