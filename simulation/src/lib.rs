//! Simulations, the history checker and the benchmark.

pub mod bench;
