//! Fuzz targets. Each takes any bytes, and panics if a parser does or if what it made of them is wrong.

mod export;
mod frame;
mod json;
mod signature;

/// Says whether the input was accepted.
pub type Target = fn(&[u8]) -> bool;

pub const TARGETS: [(&str, Target); 4] =
    [("json", json::fuzz), ("frame", frame::fuzz), ("signature", signature::fuzz), ("export", export::fuzz)];
