//! Reads a configuration from its bytes.

use strip_bom::StripBom;

use super::document::Document;
use super::empty_values::refuse_empty_guards;
use super::error::{ConfigError, require};
#[cfg(feature = "filter")]
use super::protobuf;
#[cfg(feature = "filter")]
use super::rendered::RENDER_AGAIN;
use super::resolved::Config;

impl Config {
    /// What Envoy gives a plugin: JSON text, or a `Struct`.
    #[cfg(feature = "filter")]
    pub fn from_envoy(bytes: &[u8]) -> Result<Self, ConfigError> {
        // A filter whose `root_id` names no role of this version is taken for the edge, and comes with nothing.
        if bytes.is_empty() {
            let problem = format!("the configuration is empty; if another version rendered this file, {RENDER_AGAIN}");
            return Err(ConfigError::new("", problem));
        }
        match protobuf::struct_to_json(bytes) {
            Some(json) => Self::parse(json.as_bytes()).and_then(protobuf::check_params),
            None => Self::parse(bytes),
        }
    }

    pub fn parse(json: &[u8]) -> Result<Self, ConfigError> {
        let mut document = Document::parse(json)?;
        document.expand()?;
        let config = Self::resolve(&document)?;
        config.check_rendered()?;
        Ok(config)
    }
}

/// The error names the encoding that the bytes seem to have.
pub fn utf8_text(bytes: &[u8]) -> Result<&str, ConfigError> {
    let refuse = |found: &str| ConfigError::new("", format!("the configuration must be saved as UTF-8, but {found}"));
    // In UTF-16, half the bytes of plain letters are zero.
    if bytes.iter().take(8).filter(|byte| **byte == 0).count() >= 3 {
        return Err(refuse("it seems to be UTF-16"));
    }
    str::from_utf8(bytes).map_err(|error| {
        let line = 1 + bytes.iter().take(error.valid_up_to()).filter(|byte| **byte == b'\n').count();
        refuse(&format!("line {line} is in another encoding, such as Windows-1252"))
    })
}

impl Document {
    fn parse(json: &[u8]) -> Result<Self, ConfigError> {
        let text = utf8_text(json)?.strip_bom();
        require(!text.trim().is_empty(), "", "the configuration is empty")?;
        refuse_empty_guards(text)?;
        let mut reader = serde_json::Deserializer::from_str(text);
        let document =
            serde_path_to_error::deserialize(&mut reader).map_err(|error| ConfigError::from_serde(&error, text))?;
        reader.end().map_err(|error| ConfigError::new("", format!("not valid JSON: {error}")))?;
        Ok(document)
    }
}
