//! The audit log: its tree against outside implementations, its routes, and the offline verifier.

mod export;
mod forgery;
mod gate;
mod reads;
mod story;
mod tree;
