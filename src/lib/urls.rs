//! Validates a node's base URL, by the same rules for the client and the server.

use url::Url;

/// Parses an HTTP or HTTPS URL that has no credentials, query or fragment. A path prefix is allowed.
pub fn parse_base_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    let is_base_url = matches!(url.scheme(), "http" | "https")
        && url.username().is_empty()
        && url.password().is_none()
        && url.query().is_none()
        && url.fragment().is_none();
    is_base_url.then_some(url)
}

/// Formats `url` so that a path which starts with a slash can be appended to it.
pub fn without_trailing_slash(url: &Url) -> String {
    url.as_str().trim_end_matches('/').to_owned()
}
