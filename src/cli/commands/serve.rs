//! `countersign serve`: runs a node.

use std::path::Path;

use anyhow::Result;
use countersign::server;
use countersign::server::config::{Config, LogFormat};

use crate::cli::exit::{FAILURE, SilentExit};

pub async fn run(config_path: Option<&Path>) -> Result<()> {
    let config = Config::load(config_path, std::env::vars_os())?;
    let logs_json = config.log_format == LogFormat::Json;

    match server::serve(config).await {
        // A program that parses the log as JSON should get the fatal error as JSON too.
        Err(error) if logs_json && tracing::enabled!(tracing::Level::ERROR) => {
            tracing::error!("{error:#}");
            Err(SilentExit(FAILURE).into())
        }
        result => result,
    }
}
