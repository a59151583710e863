//! Simulations, the history checker and the benchmark.

pub mod bench;
pub mod check;
pub mod faults;
pub mod history;
pub mod scenario;
pub mod seed;
pub mod workload;
pub mod world;
