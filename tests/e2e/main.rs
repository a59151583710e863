//! End-to-end tests of the real binary.

mod api;
mod cli;
mod harness;
mod walkthrough;
