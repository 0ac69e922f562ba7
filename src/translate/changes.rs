//! The names of what a target is not sent as the client wrote it, for the response's headers and the log.

/// Of a name that a client chose, only this much is repeated.
const LONGEST_NAME: usize = 64;
const MOST_NAMES: usize = 32;

#[derive(Clone, Default)]
pub struct Changes {
    dropped: Vec<String>,
    changed: Vec<String>,
    /// The output's schema is only asked for, so nothing enforces it.
    pub(crate) is_schema_in_words: bool,
}

impl Changes {
    /// The field was left out.
    pub(crate) fn dropped(&mut self, name: &str) {
        let name = safe_name(name);
        self.changed.retain(|changed| *changed != name);
        add(&mut self.dropped, name);
    }

    /// The field was lowered or rewritten, or the gateway does its work.
    pub(crate) fn changed(&mut self, name: &str) {
        add(&mut self.changed, safe_name(name));
    }

    pub fn dropped_names(&self) -> &[String] {
        &self.dropped
    }

    pub fn changed_names(&self) -> &[String] {
        &self.changed
    }
}

/// A name that can stand in a header, a log or a page.
pub(crate) fn safe_name(name: &str) -> String {
    let safe = |letter: char| if letter.is_ascii_alphanumeric() || "_-.".contains(letter) { letter } else { '_' };
    name.chars().take(LONGEST_NAME).map(safe).collect()
}

fn add(names: &mut Vec<String>, name: String) {
    if names.len() < MOST_NAMES && !name.is_empty() && !names.contains(&name) {
        names.push(name);
    }
}
