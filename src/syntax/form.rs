//! A `multipart/form-data` body, as a JSON object of its fields and the files that those refer to.
//!
//! A form is always written anew, with a boundary that its client cannot know. A provider whose parser is more lenient
//! than ours therefore cannot find a second `model` inside a file.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use multer::{Field, Multipart};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::draft::Draft;
use super::fields::Fields;
use super::json::{Json, quoted};

pub const MOST_PARTS: usize = 1000;
/// For a part's name, its file name and its type.
const LONGEST_LABEL: usize = 1024;
/// A longer text is carried like a file, so that escaping it cannot multiply its size.
const LONGEST_FIELD: usize = 4096;
/// The one key of the object that stands for a file.
const FILE_NUMBER: &str = "$file";
/// Some parsers look for parameters even inside quotation marks.
const IN_FILE_NAMES: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b';').add(b'=');
const IN_NAMES: &AsciiSet = &IN_FILE_NAMES.add(b' ');

/// Has no `Debug`, so that a file cannot end up in a log.
#[derive(Default)]
pub struct Form {
    files: Vec<File>,
}

/// A part that is passed on unread.
pub(crate) struct File {
    /// `None` for a field that is long, or is not text.
    pub name: Option<String>,
    pub content_type: Option<Vec<u8>>,
    pub data: Bytes,
}

impl Form {
    /// Returns the fields too. A name that is repeated stays so. The error is the message of a 400.
    pub fn read(content_type: &str, body: Vec<u8>) -> Result<(Self, String), String> {
        let boundary = parameter(content_type, "boundary")
            .filter(|boundary| !boundary.is_empty())
            .ok_or("the content-type names no valid boundary; leave that header to the code that writes the form")?;
        let parts = Multipart::new(stream::iter([Ok::<_, Infallible>(body)]), boundary);
        let mut form = Self::default();
        // The whole body is there, so nothing is waited for.
        let fields = form.read_parts(parts).now_or_never().unwrap_or_else(|| Err(malformed("it is cut short")))?;
        Ok((form, format!("{{{}}}", fields.join(","))))
    }

    async fn read_parts(&mut self, mut parts: Multipart<'_>) -> Result<Vec<String>, String> {
        let mut fields = Vec::new();
        while let Some(mut part) = parts.next_field().await.map_err(unreadable)? {
            if fields.len() == MOST_PARTS {
                return Err(format!("the form has more than {MOST_PARTS} parts"));
            }
            let labels = ["content-disposition", "content-type"].map(|name| part.headers().get(name));
            if labels.into_iter().flatten().any(|label| label.len() > LONGEST_LABEL) {
                return Err(malformed(&format!("a part has a header of over {LONGEST_LABEL} bytes")));
            }
            let encoding =
                part.headers().get("content-transfer-encoding").map(|name| name.as_bytes().to_ascii_lowercase());
            if encoding.is_some_and(|name| !name.ends_with(b"bit") && name != b"binary") {
                return Err(malformed("a part has a Content-Transfer-Encoding; send its bytes as they are"));
            }
            let name = quoted(part.name().ok_or_else(|| malformed("a part has no name=\"…\", spelt so and in UTF-8"))?);
            let data = part.chunk().await.map_err(unreadable)?.unwrap_or_default();
            let file_name = file_name(&part);
            let is_field = file_name.is_none() && data.len() <= LONGEST_FIELD;
            let value = match is_field.then(|| str::from_utf8(&data).ok()).flatten() {
                Some(text) => quoted(text),
                None => {
                    let content_type = part.headers().get("content-type").map(|kind| kind.as_bytes().to_vec());
                    self.add(File { name: file_name, content_type, data })
                }
            };
            fields.push(format!("{name}:{value}"));
        }
        Ok(fields)
    }

    /// Returns the value that stands for it among the fields.
    pub(crate) fn add(&mut self, file: File) -> String {
        self.files.push(file);
        format!(r#"{{"{FILE_NUMBER}":{}}}"#, self.files.len() - 1)
    }

    pub(crate) fn files(&self) -> &[File] {
        &self.files
    }

    pub(crate) fn size(&self) -> usize {
        self.files.iter().map(|file| file.data.len()).sum()
    }

    /// Tells one upload from another at a cost that does not grow with its size.
    pub(crate) fn fingerprint(&self, seed: u64) -> u64 {
        const SAMPLE_BYTES: usize = 256;
        self.files.iter().fold(seed, |hash, file| {
            let middle = file.data.chunks(SAMPLE_BYTES).nth(file.data.len() / SAMPLE_BYTES / 2);
            xxh3_64_with_seed(middle.unwrap_or_default(), hash ^ file.data.len() as u64)
        })
    }

    /// `seed` is random, and the same as for `write`.
    pub(crate) fn content_type(seed: u64) -> String {
        format!("multipart/form-data; boundary={}", boundary(seed))
    }

    /// A list becomes a part for each of its items, and any other value that is not text becomes its JSON.
    pub(crate) fn write(&self, fields: &Fields, seed: u64) -> Draft {
        let boundary = boundary(seed);
        let mut draft = Draft::default();
        for (name, value) in fields.members().filter(|(_, value)| !value.is_null()) {
            let write_part = |value| {
                draft.push(format!("--{boundary}\r\n").as_bytes());
                self.write_part(name, value, &mut draft);
                draft.push(b"\r\n");
            };
            if value.is_array() { value.each(write_part) } else { [value].into_iter().for_each(write_part) }
        }
        draft.push(format!("--{boundary}--\r\n").as_bytes());
        draft
    }

    fn write_part(&self, name: &str, value: Json, draft: &mut Draft) {
        draft.push(format!("Content-Disposition: form-data; name=\"{}\"", escape(name, IN_NAMES)).as_bytes());
        let number = value.get(FILE_NUMBER).count().and_then(|number| usize::try_from(number).ok());
        let Some(file) = number.and_then(|number| self.files.get(number)) else {
            draft.push(b"\r\n\r\n");
            return draft.push(value.string().as_deref().unwrap_or(value.raw()).as_bytes());
        };
        if let Some(name) = &file.name {
            draft.push(format!("; filename=\"{}\"", escape(name, IN_FILE_NAMES)).as_bytes());
        }
        if let Some(content_type) = &file.content_type {
            draft.push(b"\r\nContent-Type: ");
            draft.push(content_type);
        }
        draft.push(b"\r\n\r\n");
        draft.push_shared(file.data.clone());
    }
}

fn boundary(seed: u64) -> String {
    format!("fusebox{seed:016x}")
}

/// As browsers do, it leaves letters outside ASCII as they are.
fn escape(label: &str, signs: &'static AsciiSet) -> String {
    let escape_letter = |letter: &str| match letter.is_ascii() {
        true => utf8_percent_encode(letter, signs).to_string(),
        false => letter.to_owned(),
    };
    label.split_inclusive(|_| true).map(escape_letter).collect()
}

/// A header's parameter. People leave out the quotation marks that MIME's grammar asks for.
fn parameter<'h>(header: &'h str, name: &str) -> Option<&'h str> {
    let mut is_quoted = false;
    let ends_parameter = |sign| {
        is_quoted ^= sign == '"';
        sign == ';' && !is_quoted
    };
    let mut parameters = header.split(ends_parameter).filter_map(|parameter| parameter.split_once('='));
    parameters.find(|(own, _)| own.trim().eq_ignore_ascii_case(name)).map(|(_, value)| value.trim().trim_matches('"'))
}

/// Providers tell the format by its extension, so bytes that are not UTF-8 are replaced, and the rest is kept.
fn file_name(part: &Field) -> Option<String> {
    let disposition = String::from_utf8_lossy(part.headers().get("content-disposition")?.as_bytes());
    let encoded = parameter(&disposition, "filename*").and_then(|value| value.splitn(3, '\'').last());
    let decoded = encoded.map(|name| percent_decode_str(name).decode_utf8_lossy().into_owned());
    decoded.or_else(|| part.file_name().or(parameter(&disposition, "filename")).map(str::to_owned))
}

fn malformed(problem: &str) -> String {
    format!("the form is malformed: {problem}")
}

/// The library's own words may quote the form.
fn unreadable(error: multer::Error) -> String {
    malformed(match error {
        multer::Error::IncompleteStream | multer::Error::IncompleteFieldData { .. } => {
            "it is cut short, its lines do not end in CRLF, or its boundary is not that of its content-type"
        }
        _ => "a part's headers cannot be read",
    })
}
