//! A short hash that stands for the name of a route, a tenant or a target, to keep shared records small.

use xxhash_rust::xxh3::xxh3_64;

pub(crate) type Tag = u32;

pub fn tag(name: &str) -> Tag {
    xxh3_64(name.as_bytes()) as Tag
}
