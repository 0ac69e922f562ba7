//! A configuration given to Envoy as a `google.protobuf.Struct`, which Envoy hands over in protobuf's own encoding.

use prost::Message;
use prost_types::Struct;
use prost_types::value::Kind;
use serde_json::Value;

use super::error::{ConfigError, require};
use super::resolved::Config;
use super::values::units::number;

/// Every whole number up to this is exact in a double.
const LARGEST_EXACT: f64 = (1_u64 << 53) as f64;

/// `None` if the bytes are no `Struct`, as JSON text never is.
pub(crate) fn struct_to_json(bytes: &[u8]) -> Option<String> {
    let decoded = Struct::decode(bytes).ok().filter(|decoded| !decoded.fields.is_empty())?;
    Some(json(Some(Kind::StructValue(decoded))).to_string())
}

/// These values go to a provider as they are, and nothing says whether "0.5" was written as a number or as text.
pub(crate) fn check_params(config: Config) -> Result<Config, ConfigError> {
    for target in config.targets.values() {
        for (section, fields) in [("set", &target.params.set), ("default", &target.params.default)] {
            for (name, value) in fields {
                require(
                    !value.is_string() || number(value).is_none(),
                    &format!("targets.{}.params.{section}.{name}", target.name),
                    "Envoy may have made text of this number; give it the configuration as a StringValue, not a Struct",
                )?;
            }
        }
    }
    Ok(config)
}

/// The decoder bounds the depth.
fn json(kind: Option<Kind>) -> Value {
    match kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(flag)) => flag.into(),
        Some(Kind::StringValue(text)) => text.into(),
        // It has only doubles, and `params.set` must not send 100.0 where a provider wants 100.
        Some(Kind::NumberValue(number)) if number.fract() == 0.0 && number.abs() <= LARGEST_EXACT => {
            (number as i64).into()
        }
        Some(Kind::NumberValue(number)) => number.into(),
        Some(Kind::ListValue(list)) => list.values.into_iter().map(|item| json(item.kind)).collect(),
        Some(Kind::StructValue(object)) => {
            object.fields.into_iter().map(|(name, field)| (name, json(field.kind))).collect()
        }
    }
}
