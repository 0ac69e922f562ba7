//! An account in shared data. Format 2 is format 1, followed by the week's spend.

use serde::{Deserialize, Serialize};

use super::account::Account;
use crate::store::Record;

#[derive(Serialize)]
struct Written<'a>(#[serde(serialize_with = "Account::serialize")] &'a Account);

#[derive(Deserialize)]
struct Read(#[serde(deserialize_with = "Account::deserialize")] Account);

impl Record for Account {
    const FORMAT: u8 = 2;

    fn decode(format: u8, bytes: &[u8]) -> Option<Self> {
        let (Read(mut account), rest) = postcard::take_from_bytes(bytes).ok()?;
        match format {
            1 => account.infer_week(),
            2 => account.week = postcard::from_bytes(rest).ok()?,
            _ => return None,
        }
        Some(account)
    }

    fn encode(&self, bytes: Vec<u8>) -> Option<Vec<u8>> {
        postcard::to_extend(&(Written(self), self.week), bytes).ok()
    }
}
