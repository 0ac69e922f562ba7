//! Follows the brackets of JSON that comes in pieces, to tell when it is whole.

#[derive(Clone, Default)]
pub(crate) struct Brackets {
    depth: usize,
    in_string: bool,
    after_backslash: bool,
    is_whole: bool,
    /// A second value has begun after the first.
    is_doubled: bool,
    /// Whether the text opens as an object. A custom tool's input may be bare text, with any brackets.
    is_object: Option<bool>,
}

impl Brackets {
    pub(crate) fn of(text: &str) -> Self {
        let mut brackets = Self::default();
        brackets.follow(text);
        brackets
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.is_object.is_none()
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// Whether it began as an object, and is not just one whole object.
    pub(crate) fn is_half(&self) -> bool {
        self.is_object == Some(true) && (self.depth > 0 || self.is_doubled)
    }

    pub(crate) fn is_in_string(&self) -> bool {
        self.in_string
    }

    pub(crate) fn follow(&mut self, piece: &str) {
        for byte in piece.bytes() {
            if self.is_object.is_none() && !byte.is_ascii_whitespace() {
                self.is_object = Some(byte == b'{');
            }
            match byte {
                _ if self.after_backslash => self.after_backslash = false,
                b'\\' => self.after_backslash = self.in_string,
                b'"' => self.in_string = !self.in_string,
                b'{' | b'[' if !self.in_string => {
                    self.depth += 1;
                    self.is_doubled |= self.is_whole;
                    self.is_whole = false;
                }
                b'}' | b']' if !self.in_string => {
                    self.depth = self.depth.saturating_sub(1);
                    self.is_whole = self.depth == 0;
                }
                _ => {}
            }
        }
    }
}
