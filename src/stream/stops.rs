//! Finds a stop sequence in a text that comes in pieces, for a model that takes none.

pub(crate) struct StopFinder {
    sequences: Vec<String>,
    /// The end of the text, which may be the start of a sequence.
    held: String,
    found: Option<String>,
}

impl StopFinder {
    /// `None` without any sequence.
    pub(crate) fn new(sequences: &[String]) -> Option<Self> {
        (!sequences.is_empty()).then(|| Self { sequences: sequences.to_vec(), held: String::new(), found: None })
    }

    pub(crate) fn found(&self) -> Option<&str> {
        self.found.as_deref()
    }

    /// Returns the text that is now known to come before any sequence.
    pub(crate) fn push(&mut self, piece: &str) -> String {
        self.held.push_str(piece);
        let matches = self.sequences.iter().filter_map(|sequence| Some((self.held.find(sequence)?, sequence)));
        // A model would stop at the one that it finishes first.
        if let Some((start, sequence)) = matches.min_by_key(|(start, sequence)| (start + sequence.len(), *start)) {
            self.found = Some(sequence.clone());
            self.held.truncate(start);
            return self.flush();
        }
        let begun_of = |sequence: &String| {
            let starts = sequence.char_indices().rev().filter_map(|(end, _)| sequence.get(..end));
            starts.into_iter().find(|start| self.held.ends_with(start)).map_or(0, str::len)
        };
        let begun = self.sequences.iter().map(begun_of).max().unwrap_or(0);
        let rest = self.held.split_off(self.held.len() - begun);
        std::mem::replace(&mut self.held, rest)
    }

    /// The text has ended, so what was held is no sequence.
    pub(crate) fn flush(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}
