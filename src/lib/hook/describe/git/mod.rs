//! Reads a git repository, to learn what a git command would run and which files it would show.

pub mod config;
mod index;
pub mod query;
pub mod repository;
