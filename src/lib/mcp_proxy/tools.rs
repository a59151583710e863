//! The definitions of the server's tools, which bind an approval to the tool that it was given for.
//!
//! The proxy asks the server for them itself, since a host need not list a tool before it calls it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use countersign_core::base::text::shorten;
use countersign_core::{Digest, Json};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::envelope::header_value;
use super::message::{METHOD_NOT_FOUND, NOT_RUN_PREFIX};
use super::server::ServerIdentity;

/// For how long a listing is trusted if nothing suggests a change. Not every server announces one.
const MAX_AGE: Duration = Duration::from_secs(60);

const MAX_PAGES: usize = 1000;

/// These keep a context within the node's limit. The hash still covers the whole definition.
const MAX_DESCRIPTION_CHARS: usize = 4000;
const MAX_ANNOTATIONS_BYTES: usize = 8 << 10;

/// The default is a tool that the server does not list.
#[derive(Default)]
pub struct Tool {
    pub hash: Option<Digest>,
    definition: Value,
}

impl Tool {
    fn new(mut definition: Value) -> Self {
        definition.sort_all_objects();
        Self { hash: Some(Digest::of(definition.to_string().as_bytes())), definition }
    }

    /// The `context` of a call to this tool.
    pub fn context(&self, server: &ServerIdentity) -> Result<Json> {
        let description = self.definition["description"].as_str();
        let annotations = Some(&self.definition["annotations"]).filter(|annotations| {
            annotations.is_object() && annotations.to_string().len() <= MAX_ANNOTATIONS_BYTES
        });
        Ok(Json::of(&json!({
            "server": server.name,
            "server_hash": server.hash,
            "tool_hash": self.hash,
            "description": description.map(|text| shorten(text, MAX_DESCRIPTION_CHARS)),
            "annotations": annotations.unwrap_or(&json!({})),
        }))?)
    }

    /// The headers in which a sessionless call repeats the arguments that its schema marks with `x-mcp-header`.
    pub fn argument_headers(&self, arguments: Option<&Json>) -> Vec<(String, String)> {
        let mut marked = Vec::new();
        find_marked_properties(&self.definition["inputSchema"], "", &mut marked);
        let Some(arguments) = arguments.filter(|_| !marked.is_empty()) else { return Vec::new() };
        let arguments: Value = serde_json::from_str(arguments.as_str()).unwrap_or_default();

        let mut headers = Vec::new();
        for MarkedProperty { pointer, header } in marked {
            let text = match arguments.pointer(&pointer) {
                Some(Value::String(text)) => text.clone(),
                Some(scalar @ (Value::Bool(_) | Value::Number(_))) => scalar.to_string(),
                _ => continue,
            };
            headers.push((format!("mcp-param-{header}"), header_value(&text)));
        }
        headers
    }
}

struct MarkedProperty<'a> {
    /// The JSON pointer to its value in the arguments.
    pointer: String,
    header: &'a str,
}

fn find_marked_properties<'a>(schema: &'a Value, pointer: &str, found: &mut Vec<MarkedProperty<'a>>) {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let pointer = format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"));
        find_marked_properties(property, &pointer, found);
        if let Some(header) = property["x-mcp-header"].as_str() {
            found.push(MarkedProperty { pointer, header });
        }
    }
}

/// The result of `tools/list`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolPage {
    tools: Vec<Value>,
    next_cursor: Option<String>,
}

impl ToolPage {
    /// Reads the response to `tools/list`. A server that does not know that method lists nothing.
    pub fn from_response(response: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Response {
            result: Option<ToolPage>,
            error: Option<RpcError>,
        }
        #[derive(Deserialize)]
        struct RpcError {
            code: i32,
            message: String,
        }

        let Response { result, error } = serde_json::from_slice(response)?;
        if let Some(error) = error.filter(|error| error.code != METHOD_NOT_FOUND) {
            bail!("{}", error.message.trim_start_matches(NOT_RUN_PREFIX));
        }
        Ok(result.unwrap_or_default())
    }
}

#[derive(Default)]
pub struct ToolCatalog {
    /// Locked while it is fetched, so that parallel calls share one fetch.
    listing: Mutex<Listing>,
    may_have_changed: AtomicBool,
}

#[derive(Default)]
struct Listing {
    tools: HashMap<String, Arc<Tool>>,
    fetched_at: Option<Instant>,
}

impl ToolCatalog {
    pub fn invalidate(&self) {
        self.may_have_changed.store(true, Ordering::Relaxed);
    }

    /// Returns the tool `name`, after listing the tools again if that is due. `fetch_page` takes a cursor.
    ///
    /// A failure to list them is an error. A call without its tool's annotations could miss a rule that denies it.
    pub async fn find<F>(&self, name: &str, fetch_page: impl Fn(Option<String>) -> F) -> Result<Arc<Tool>>
    where
        F: Future<Output = Result<ToolPage>>,
    {
        let mut listing = self.listing.lock().await;
        if self.may_have_changed.swap(false, Ordering::Relaxed) {
            listing.fetched_at = None;
        }
        if listing.fetched_at.is_none_or(|fetched_at| fetched_at.elapsed() > MAX_AGE) {
            *listing = Listing { tools: fetch_all(fetch_page).await?, fetched_at: Some(Instant::now()) };
        }
        Ok(listing.tools.get(name).cloned().unwrap_or_default())
    }
}

async fn fetch_all<F>(fetch_page: impl Fn(Option<String>) -> F) -> Result<HashMap<String, Arc<Tool>>>
where
    F: Future<Output = Result<ToolPage>>,
{
    let mut tools = HashMap::new();
    let mut cursor = None;
    for _ in 0..MAX_PAGES {
        let page = fetch_page(cursor).await?;
        for definition in page.tools {
            if let Some(name) = definition["name"].as_str() {
                tools.insert(name.to_owned(), Arc::new(Tool::new(definition)));
            }
        }
        cursor = page.next_cursor;
        if cursor.is_none() {
            return Ok(tools);
        }
    }
    bail!("the list has over {MAX_PAGES} pages")
}
