//! Deterministic simulation of whole nodes, a checker for the histories that it records, and the benchmark.
//!
//! A simulated run has four parts, which [`seed`] puts together:
//!
//! - [`world`] runs real nodes over a simulated network, clock and disk.
//! - [`workload`] plays agents, voters and subscribers, and records what they were told as a [`history`].
//! - [`faults`] breaks machines and links while the workload runs.
//! - [`check`] verifies the history afterwards.
//!
//! [`scripted`] replaces the random workload and faults with fixed steps, and [`scenario`] measures a
//! cluster under load. [`bench`] is separate from all of these: it measures real processes.

pub mod bench;
pub mod check;
pub mod faults;
pub mod history;
mod maintenance;
pub mod random;
pub mod scenario;
pub mod scripted;
pub mod seed;
pub mod workload;
pub mod world;
