//! The kinds of work, other than text, for which there are models of their own.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Transcriptions,
    Speech,
    Images,
    Rerank,
    Moderations,
}

impl Task {
    pub const ALL: [Self; 5] = [Self::Transcriptions, Self::Speech, Self::Images, Self::Rerank, Self::Moderations];
}
