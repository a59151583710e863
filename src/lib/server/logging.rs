//! Sets up the node's log, which goes to standard error and is filtered by `COUNTERSIGN_LOG`.

use std::io::IsTerminal as _;

use anyhow::{Context as _, Result};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::config::LogFormat;

/// Libraries are silent by default, because they log errors that the node handles and reports itself.
const DEFAULT_FILTER: &str = "countersign=info";

pub fn init(format: LogFormat) -> Result<()> {
    let filter_text = std::env::var("COUNTERSIGN_LOG").ok().filter(|text| !text.is_empty());
    let filter = parse_filter(filter_text.as_deref().unwrap_or(DEFAULT_FILTER))
        .context("COUNTERSIGN_LOG: write it like countersign=debug,openraft=info")?;

    // Internal errors are ignored so that a log that cannot be written, as on a full disk, does not crash
    // the node.
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .with_target(false);
    let layer = match format {
        LogFormat::Text => layer.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };

    tracing_subscriber::registry().with(filter).with(layer).try_init()?;
    Ok(())
}

fn parse_filter(text: &str) -> Option<Targets> {
    // `Targets` would read a mistyped level as the name of a module, and silence every other module.
    let is_valid = |directive: &str| directive.contains('=') || directive.parse::<LevelFilter>().is_ok();
    if !text.split(',').all(is_valid) {
        return None;
    }
    text.parse().ok()
}
