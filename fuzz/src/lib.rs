//! Fuzz targets. Each accepts arbitrary bytes, and panics if a parser panics or produces a wrong result.

mod export;
mod frame;
mod json;
mod shell;
mod signature;

pub struct Target {
    /// Also the name of the target's directory in `fuzz/corpus`.
    pub name: &'static str,
    /// Runs the target on one input, and returns whether the parser accepted it.
    pub run: fn(&[u8]) -> bool,
}

pub const TARGETS: &[Target] = &[
    Target { name: "json", run: json::fuzz },
    Target { name: "frame", run: frame::fuzz },
    Target { name: "signature", run: signature::fuzz },
    Target { name: "export", run: export::fuzz },
    Target { name: "shell", run: shell::fuzz },
];
