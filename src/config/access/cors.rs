//! The origins whose pages may call the API.

use crate::config::WILDCARD;
use crate::config::document::Document;
use crate::config::error::{ConfigError, require};
use crate::config::values::endpoint::Endpoint;

/// Each as a browser writes it in `origin`, or `*`.
pub(crate) fn origins(document: &Document) -> Result<Vec<String>, ConfigError> {
    let written = &document.cors.origins;
    let problem = "needs tenants, or any visitor of those pages could spend your money; `fusebox key` makes a key";
    require(written.is_empty() || !document.tenants.0.is_empty(), "cors.origins", problem)?;
    let checked = |(position, text): (usize, &String)| {
        let problem = "write \"*\", or a scheme and a host with no path, such as https://app.example.com";
        origin(text.trim()).ok_or_else(|| ConfigError::new(format!("cors.origins[{position}]"), problem))
    };
    written.iter().enumerate().map(checked).collect()
}

fn origin(text: &str) -> Option<String> {
    if text == WILDCARD {
        return Some(text.to_owned());
    }
    let endpoint = Endpoint::parse(text).ok().filter(|it| it.path_and_query() == "/" && !it.host.contains('*'))?;
    let origin = endpoint.origin();
    Some(origin.strip_suffix(if endpoint.tls { ":443" } else { ":80" }).unwrap_or(&origin).to_owned())
}
