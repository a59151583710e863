//! The agent card, which describes this node to A2A clients. It is the same for every tenant, and names none.

use std::sync::Arc;

use countersign_core::Result;
use hyper::header;
use serde_json::json;

use super::VERSION;
use crate::server::api::{Api, HttpRequest, HttpResponse};

pub async fn agent_card(api: Arc<Api>, _: HttpRequest) -> Result<HttpResponse> {
    let url = format!("{}/a2a", api.node.context.settings.public_url);
    let card = json!({
        "name": "countersign",
        "description": env!("CARGO_PKG_DESCRIPTION"),
        "version": env!("CARGO_PKG_VERSION"),
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": VERSION}],
        "capabilities": {"streaming": true, "pushNotifications": false, "extendedAgentCard": false},
        "securitySchemes": {
            "apiKey": {"apiKeySecurityScheme": {"location": "header", "name": "X-API-Key"}},
            "bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}},
        },
        "securityRequirements": [{"schemes": {"apiKey": {"list": []}}}, {"schemes": {"bearer": {"list": []}}}],
        "defaultInputModes": ["application/json"],
        "defaultOutputModes": ["application/json"],
        "skills": [{
            "id": "request-approval",
            "name": "Request approval",
            "description": "Asks whether one exact call may run. Send one data part with `action`, and optionally \
                `arguments`, `namespace` and `summary`. Add a random `attempt` to get the receipt as an artifact \
                once it is approved. Run the call only with that receipt, and only once.",
            "tags": ["approval", "authorization", "human-in-the-loop"],
            "examples": [r#"{"action": "stripe.refund", "arguments": {"amount": 4200}, "attempt": "7f3c9a1e"}"#],
        }],
    });
    Ok(HttpResponse::json(&card).with_header(header::CACHE_CONTROL, "max-age=300"))
}
