//! Writes JSON straight into a string. Strings are kept as JSON wrote them, so most are copied and never decoded.

use std::borrow::Cow;

use super::json::{Json, quoted};

/// The text between a JSON string's quotes, with its escapes. Two of these can be joined as they are.
pub(crate) type Escaped<'a> = Cow<'a, str>;

/// `write!` to a `String`, which cannot fail.
macro_rules! put {
    ($out:expr, $($format:tt)*) => {{
        let _ = std::fmt::Write::write_fmt(&mut *$out, format_args!($($format)*));
    }};
}

/// Like `put!`, after a comma unless this is the first item or member.
macro_rules! put_item {
    ($out:expr, $($format:tt)*) => {{
        $crate::syntax::compose::separate(&mut *$out);
        $crate::syntax::compose::put!($out, $($format)*);
    }};
}

pub(crate) use {put, put_item};

pub(crate) fn separate(out: &mut String) {
    if !out.ends_with(['[', '{']) {
        out.push(',');
    }
}

pub(crate) fn escape(text: &str) -> String {
    let mut escaped = quoted(text);
    escaped.pop();
    escaped.remove(0);
    escaped
}

pub(crate) fn unescape(escaped: &str) -> Cow<'_, str> {
    if !escaped.contains('\\') {
        return escaped.into();
    }
    Json::new(&format!("\"{escaped}\"")).text().into_owned().into()
}

pub(crate) fn is_blank(escaped: &str) -> bool {
    let rest = escaped.trim_start();
    rest.is_empty() || (rest.starts_with('\\') && unescape(rest).trim().is_empty())
}

/// The texts that are not empty, with a blank line between them.
pub(crate) fn paragraphs<'a>(texts: impl Iterator<Item = Escaped<'a>>) -> Escaped<'a> {
    let joined =
        texts.filter(|text| !text.is_empty()).reduce(|first, next| (first.into_owned() + "\\n\\n" + &next).into());
    joined.unwrap_or_default()
}

/// The text of a message's content, which is a string or a list of parts.
pub(crate) fn text_of(content: Json) -> Escaped {
    let mut texts = vec![content.escaped().into()];
    content.each(|part| texts.push(part.get("text").escaped().into()));
    paragraphs(texts.into_iter())
}
