//! Looks for a text's last words in a reply that comes in pieces, by Knuth-Morris-Pratt.

use std::ops::Range;

use crate::translate::last_words::letters;

pub(super) struct WordSearch {
    words: Vec<char>,
    /// For each start of the words, the length of the longest shorter start that it ends with.
    borders: Vec<usize>,
    matched: usize,
    bytes_read: usize,
    letters_read: usize,
}

impl WordSearch {
    pub(super) fn new(words: &str) -> Self {
        let letters: Vec<char> = letters(words).map(|(_, letter)| letter).collect();
        let mut search = Self { words: letters, borders: vec![0], matched: 0, bytes_read: 0, letters_read: 0 };
        for letter in search.words.clone().into_iter().skip(1) {
            let border = search.step(search.borders.last().copied().unwrap_or(0), letter);
            search.borders.push(border);
        }
        search
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.words.len() * (size_of::<char>() + size_of::<usize>())
    }

    /// In letters.
    pub(super) fn words_len(&self) -> usize {
        self.words.len()
    }

    pub(super) fn letters_read(&self) -> usize {
        self.letters_read
    }

    /// Reads what is new in `written`, and returns where the words first stand in it.
    pub(super) fn read_on(&mut self, written: &str) -> Option<Range<usize>> {
        let from = std::mem::replace(&mut self.bytes_read, written.len());
        let (last, _) = letters(written.get(from..)?).find(|(_, letter)| {
            self.letters_read += 1;
            self.matched = self.step(self.matched, *letter);
            self.matched == self.words.len()
        })?;
        let end = written.ceil_char_boundary(from + last + 1);
        let (start, _) = letters(written.get(..end)?).nth_back(self.words.len() - 1)?;
        Some(start..end)
    }

    fn step(&self, mut matched: usize, letter: char) -> usize {
        while self.words.get(matched) != Some(&letter) {
            let Some(shorter) = matched.checked_sub(1).and_then(|last| self.borders.get(last)) else { return 0 };
            matched = *shorter;
        }
        matched + 1
    }
}
