//! The node's log, on standard error.

use std::io::IsTerminal as _;

use anyhow::{Context as _, Result};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::config::LogFormat;

/// The libraries log what the node handles, and then says in its own words.
const DEFAULT_FILTER: &str = "countersign=info";

pub fn start(format: LogFormat) -> Result<()> {
    let filter = std::env::var("COUNTERSIGN_LOG").ok().filter(|filter| !filter.is_empty());
    let filter = filter.as_deref().unwrap_or(DEFAULT_FILTER);
    // A mistyped level would be taken for the name of a module, and silence all the others.
    let plain = filter.split(',').all(|part| part.contains('=') || part.parse::<LevelFilter>().is_ok());
    let filter: Option<Targets> = filter.parse().ok().filter(|_| plain);
    let filter = filter.context("COUNTERSIGN_LOG: write it like countersign=debug,openraft=info")?;
    // A log that cannot be written, as on a full disk, must not take the node with it.
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .with_target(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    Ok(tracing_subscriber::registry().with(filter).with(lines).try_init()?)
}
