//! Measures a gated Python function beside the same function under `ctrlrun`, a gate that runs in the process.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};
use countersign_core::base::signature::SigningSecret;

use super::node::Node;
use super::process::{run, temp_dir};
use super::rates::{Rate, Rates};

const SCRIPT: &str = include_str!("../../python/gated_function.py");

pub async fn measure(rates: &mut Rates, duration: Duration) -> Result<()> {
    let node = Node::start().await?;
    let tenant = node.create_tenant("acme").await?;
    let SigningSecret::Hmac(secret) = &tenant.approver.secret else { bail!("the approver has no secret") };

    for (rate, gate) in [(Rate::Ctrlrun, "ctrlrun"), (Rate::Python, "countersign")] {
        let dir = temp_dir()?;
        let mut python = Command::new("python3");
        python.args(["-c", SCRIPT, gate, &duration.as_secs_f64().to_string()]).current_dir(&dir);
        python.envs(node.client_environment(&tenant.agent));
        python
            .env("APPROVER_API_KEY", tenant.approver.api_key.expose())
            .env("APPROVER_SECRET", secret.expose());
        rates.record(rate, run(&mut python)?.trim().parse()?);
    }
    Ok(())
}
