//! The client headers that go on to providers.

use crate::config::error::{ConfigError, require};
use crate::config::values::checks;

pub(crate) fn forward_headers(written: &[String]) -> Result<Vec<String>, ConfigError> {
    const CREDENTIALS: [&str; 6] =
        ["authorization", "proxy-authorization", "x-api-key", "api-key", "x-goog-api-key", "cookie"];
    let header = |(position, name): (usize, &String)| {
        let field = format!("forward_headers[{position}]");
        let name = checks::upstream_header_name(&field, name)?;
        require(!CREDENTIALS.contains(&name.as_str()), &field, "a client's credentials never go to a provider")?;
        Ok(name)
    };
    written.iter().enumerate().map(header).collect()
}
