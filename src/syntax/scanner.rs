//! Finds where JSON values end, and checks them on the way. It accepts just what `serde_json` does.
//!
//! Most of a prompt and of an event is strings that the gateway only passes over, and this takes 16 bytes of one at a
//! time. The libraries that do so in WebAssembly build a tree or change the text.

use wide::u8x16;

const BLOCK_BYTES: usize = 16;

pub(super) struct Scanner<'a> {
    text: &'a str,
    at: usize,
    /// The most arrays and objects that have been open at once inside a value.
    pub deepest: usize,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, at: 0, deepest: 0 }
    }

    /// Visits each key and value. `None` at the first fault, or if anything follows the object.
    pub(super) fn object(&mut self, mut visit: impl FnMut(&'a str, &'a str)) -> Option<()> {
        self.list(b'{', b'}', |scanner| {
            let key = scanner.key()?;
            scanner.value().map(|value| visit(key, value))
        })
    }

    pub(super) fn array(&mut self, mut visit: impl FnMut(&'a str)) -> Option<()> {
        self.list(b'[', b']', |scanner| scanner.value().map(&mut visit))
    }

    fn list(&mut self, open: u8, close: u8, mut read_entry: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.take(open).then_some(())?;
        if !self.take(close) {
            read_entry(self)?;
            while self.take(b',') {
                read_entry(self)?;
            }
            self.take(close).then_some(())?;
        }
        self.peek().is_none().then_some(())
    }

    /// The next byte after any whitespace.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                b' ' | b'\n' | b'\t' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, wanted: u8) -> bool {
        let is_next = self.peek() == Some(wanted);
        self.at += usize::from(is_next);
        is_next
    }

    /// Also passes its colon.
    fn key(&mut self) -> Option<&'a str> {
        self.take(b'"').then_some(())?;
        let start = self.at - 1;
        self.at = string_end(self.text.as_bytes(), self.at)?;
        self.text.get(start..self.at).filter(|_| self.take(b':'))
    }

    fn value(&mut self) -> Option<&'a str> {
        self.peek()?;
        let start = self.at;
        let mut open = OpenBrackets::default();
        loop {
            let first = self.peek()?;
            if let b'{' | b'[' = first {
                self.at += 1;
                open.push(first == b'{');
                self.deepest = self.deepest.max(open.depth);
            } else {
                self.at = scalar_end(self.text.as_bytes(), self.at)?;
            }
            let mut is_just_opened = matches!(first, b'{' | b'[');
            while open.depth > 0 && self.take(if open.is_in_object() { b'}' } else { b']' }) {
                open.pop();
                is_just_opened = false;
            }
            if open.depth == 0 {
                return self.text.get(start..self.at);
            }
            (is_just_opened || self.take(b',')).then_some(())?;
            if open.is_in_object() {
                self.key()?;
            }
        }
    }
}

/// A stack of one bit each, set for an object. Only a very deep one allocates.
#[derive(Default)]
struct OpenBrackets {
    depth: usize,
    inner: u64,
    outer: Vec<u64>,
}

impl OpenBrackets {
    fn is_word_full(&self) -> bool {
        self.depth > 0 && self.depth.is_multiple_of(u64::BITS as usize)
    }

    fn push(&mut self, is_object: bool) {
        if self.is_word_full() {
            self.outer.push(self.inner);
        }
        self.inner = self.inner << 1 | u64::from(is_object);
        self.depth += 1;
    }

    fn pop(&mut self) {
        self.depth -= 1;
        self.inner = if self.is_word_full() { self.outer.pop().unwrap_or(0) } else { self.inner >> 1 };
    }

    fn is_in_object(&self) -> bool {
        self.inner & 1 == 1
    }
}

fn scalar_end(bytes: &[u8], at: usize) -> Option<usize> {
    match bytes.get(at..)? {
        [b'"', ..] => string_end(bytes, at + 1),
        [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => Some(at + 4),
        [b'f', b'a', b'l', b's', b'e', ..] => Some(at + 5),
        [b'-', ..] => number_end(bytes, at + 1),
        _ => number_end(bytes, at),
    }
}

/// `start` is after any sign.
fn number_end(bytes: &[u8], start: usize) -> Option<usize> {
    let digits_end = |from: usize| {
        let count = bytes.get(from..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(from + count)
    };
    let mut end = digits_end(start).filter(|end| end - start == 1 || bytes.get(start) != Some(&b'0'))?;
    if bytes.get(end) == Some(&b'.') {
        end = digits_end(end + 1)?;
    }
    match bytes.get(end..)? {
        [b'e' | b'E', b'+' | b'-', ..] => digits_end(end + 2),
        [b'e' | b'E', ..] => digits_end(end + 1),
        _ => Some(end),
    }
}

/// The position after a string's closing quote. `at` is after its opening one.
fn string_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        if !follows_backslash(bytes, at) {
            at = usual_text_end(bytes, at);
        }
        at += match bytes.get(at..)? {
            [b'"', ..] => return Some(at + 1),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit) => 6,
            [] | [b'\\' | ..b' ', ..] => return None,
            _ => 1,
        };
    }
}

fn follows_backslash(bytes: &[u8], at: usize) -> bool {
    bytes.get(at - 1) == Some(&b'\\')
}

/// Passes over whole blocks of a string. Code and prose are full of escaped quotes and line ends, so those do not stop it.
#[inline(always)]
fn usual_text_end(bytes: &[u8], mut at: usize) -> usize {
    let is = |block: u8x16, byte: u8| block.simd_eq(u8x16::splat(byte));
    while let Some(window) = bytes.get(at - 1..).and_then(<[u8]>::first_chunk::<{ BLOCK_BYTES + 1 }>) {
        let ([before @ .., _], [_, block @ ..]) = (window, window);
        let block = u8x16::from_array(*block);
        let escaped = is(u8x16::from_array(*before), b'\\');
        let controls = is(block.saturating_sub(u8x16::splat(0x1f)), 0);
        let stops = ((is(block, b'"') ^ escaped) & !is(block, b'n') | controls).to_bitmask();
        if stops != 0 {
            at += stops.trailing_zeros() as usize;
            break;
        }
        at += BLOCK_BYTES;
    }
    at - usize::from(follows_backslash(bytes, at))
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::value::RawValue;

    use super::*;

    #[rustfmt::skip]
    const IN_STRINGS: &[&str] = &[
        "a", "n", "u", "a longer run of text", "é", "😀", "\u{7f}", "{", "]", r"\\", r"\\\\", r#"\""#, r"\n", r"\t", r"\r", r"\/",
        r"\b", r"\f", r"\u00e9", r"\uD83d",
    ];
    const SCALARS: &[&str] = &["null", "true", "false", "0", "-0", "10", "-1.50", "2e9", "0.1E-07", "3e+1"];
    const DAMAGE: &str = "\"\\{}[],:\0\u{1f}\n\u{c} 0-+.eEuxé";

    fn string(rng: &mut Rng) -> String {
        let pieces: String = (0..rng.usize(..20)).filter_map(|_| rng.choice(IN_STRINGS).copied()).collect();
        format!("\"{pieces}\"")
    }

    fn value(rng: &mut Rng, depth: usize) -> String {
        let space = rng.choice(["", "", " ", "\r\n\t"]).unwrap();
        let count = rng.usize(..4);
        let text = match rng.u8(..if depth == 0 { 2 } else { 4 }) {
            0 => rng.choice(SCALARS).unwrap().to_string(),
            1 => string(rng),
            2 => format!("[{space}{}]", Vec::from_iter((0..count).map(|_| value(rng, depth - 1))).join(",")),
            _ => {
                let members = (0..count).map(|_| format!("{}{space}:{}", string(rng), value(rng, depth - 1)));
                format!("{{{space}{}}}", Vec::from_iter(members).join(","))
            }
        };
        format!("{space}{text}{space}")
    }

    fn items(text: &str) -> Option<Vec<&str>> {
        let mut found = Vec::new();
        Scanner::new(text).array(|item| found.push(item)).map(|()| found)
    }

    #[test]
    fn it_agrees_with_serde_json_on_sound_and_damaged_text() {
        let rng = &mut Rng::with_seed(1);
        let mut sound = 0;
        for _ in 0..40_000 {
            let mut letters = Vec::from_iter(format!("[{},{}]", value(rng, 3), value(rng, 1)).chars());
            for _ in 0..rng.u8(..3) {
                let at = rng.usize(..letters.len() - 1);
                let added = rng.choice(Vec::from_iter(DAMAGE.chars())).filter(|_| rng.bool());
                letters.splice(at..at + rng.usize(..2), added);
            }
            let text = String::from_iter(letters);
            let expected = serde_json::from_str::<Vec<&RawValue>>(&text).ok();
            sound += usize::from(expected.is_some());
            assert_eq!(items(&text), expected.map(|items| items.iter().map(|item| item.get()).collect()), "{text}");
        }
        assert!((10_000..35_000).contains(&sound), "{sound}");
    }

    #[test]
    fn no_start_of_a_text_passes_for_the_whole() {
        let text = r#"{"a":[1.5e3,{"b\\":"a string that is longer than one block \u00e9\""}],"c":null}"#;
        for end in 0..=text.len() {
            let result = Scanner::new(text.get(..end).unwrap()).object(|_, _| {});
            assert_eq!(result.is_some(), end == text.len(), "{end}");
        }
    }

    #[test]
    fn brackets_must_match_at_any_depth() {
        let (opening, closing) = (r#"[[{"a":"#.repeat(100), "}]]".repeat(100));
        let text = format!("[{opening}1{closing}]");
        let mut scanner = Scanner::new(&text);
        assert_eq!((scanner.array(drop), scanner.deepest), (Some(()), 300));
        for at in 0..closing.len() {
            let mut swapped = closing.clone();
            swapped.replace_range(at..=at, if at % 3 == 0 { "]" } else { "}" });
            assert_eq!(items(&format!("[{opening}1{swapped}]")), None, "{at}");
        }
    }
}
