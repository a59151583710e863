//! End-to-end tests of the real binary.

mod api;
mod harness;
mod walkthrough;
