//! Tells whether the host starts the server of an MCP tool behind `countersign mcp-proxy`.
//!
//! The proxy gates such a call itself, so the starter policy does not ask about it a second time.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::command_line::CommandLine;
use super::host::path_from_env;
use super::{Host, settings};

/// How a host starts a server. A remote server has no command.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct McpServer {
    command: String,
    args: Vec<String>,
}

impl McpServer {
    pub fn is_behind_proxy(&self) -> bool {
        CommandLine { program: self.command.clone(), arguments: self.args.clone() }.runs("mcp-proxy")
    }
}

/// Looks up the server of `tool` in the host's settings. Several files may define a server of that name, and
/// all of them must put it behind the proxy.
pub(super) fn is_behind_proxy(host: Host, tool: &str, start_dir: Option<&Path>) -> bool {
    let (Some(name_and_tool), Some(start_dir)) = (tool.strip_prefix("mcp__"), start_dir) else {
        return false;
    };
    let Some(tables) = server_tables(host, start_dir) else { return false };

    let name_and_tool = normalize(name_and_tool);
    let mut definitions = Vec::new();
    for table in tables {
        let Ok(servers) = Option::<BTreeMap<String, McpServer>>::deserialize(table) else { return false };
        let is_of_tool =
            |(name, _): &(String, _)| name_and_tool.starts_with(&format!("{}__", normalize(name)));
        definitions.extend(servers.into_iter().flatten().filter(is_of_tool));
    }
    !definitions.is_empty() && definitions.iter().all(|(_, server)| server.is_behind_proxy())
}

/// The tables of servers that apply in `start_dir`, or `None` if a file that may have one cannot be read.
fn server_tables(host: Host, start_dir: &Path) -> Option<Vec<Value>> {
    let mut tables = Vec::new();
    match host {
        Host::Claude => {
            let dir = path_from_env("CLAUDE_CONFIG_DIR").or_else(dirs::home_dir)?;
            let user_file = settings::read_json(host, &dir.join(".claude.json")).ok()?;
            tables.push(user_file["mcpServers"].clone());
            for dir in start_dir.ancestors() {
                tables.push(user_file["projects"][dir.to_str()?]["mcpServers"].clone());
                tables.push(settings::read_json(host, &dir.join(".mcp.json")).ok()?["mcpServers"].clone());
            }
        }
        Host::Codex => {
            let project_dirs = start_dir.ancestors().map(|dir| dir.join(".codex"));
            for dir in project_dirs.chain([host.user_dir().ok()?]) {
                tables.push(settings::read_toml(&dir.join("config.toml")).ok()?["mcp_servers"].clone());
            }
        }
        Host::Gemini | Host::Cursor => {}
    }
    Some(tables)
}

/// Hosts replace the punctuation in a server's name when they build the names of its tools.
fn normalize(name: &str) -> String {
    name.replace(|character: char| !character.is_ascii_alphanumeric(), "_")
}
