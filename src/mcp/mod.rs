//! The Model Context Protocol on standard input and output: a server for operators, and a proxy for agents.

pub mod operator;
pub mod proxy;
