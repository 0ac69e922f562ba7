//! A `multipart/form-data` body, as a JSON object of its fields and the files that those refer to.
//!
//! A form is always written anew, with a boundary that its client cannot know. A provider whose parser is more lenient
//! than ours therefore cannot find a second `model` inside a file.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use multer::{Field, Multipart};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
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
const ENDS_QUOTATION: &AsciiSet = &CONTROLS.add(b'"').add(b'\\');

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
        let boundary = multer::parse_boundary(content_type).map_err(|_| {
            "the content-type names no valid boundary; leave that header to the code that writes the form".to_owned()
        })?;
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
            let name = quoted(part.name().ok_or_else(|| malformed("a part has no name in UTF-8"))?);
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
        draft.push(format!("Content-Disposition: form-data; name=\"{}\"", escape(name)).as_bytes());
        let number = value.get(FILE_NUMBER).count().and_then(|number| usize::try_from(number).ok());
        let Some(file) = number.and_then(|number| self.files.get(number)) else {
            draft.push(b"\r\n\r\n");
            return draft.push(value.string().as_deref().unwrap_or(value.raw()).as_bytes());
        };
        if let Some(name) = &file.name {
            draft.push(format!("; filename=\"{}\"", escape(name)).as_bytes());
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
fn escape(label: &str) -> String {
    let escape_letter = |letter: &str| match letter.is_ascii() {
        true => utf8_percent_encode(letter, ENDS_QUOTATION).to_string(),
        false => letter.to_owned(),
    };
    label.split_inclusive(|_| true).map(escape_letter).collect()
}

/// A name that is not plain UTF-8 keeps only its extension, by which providers tell the format.
fn file_name(part: &Field) -> Option<String> {
    part.file_name().map(str::to_owned).or_else(|| {
        let disposition = String::from_utf8_lossy(part.headers().get("content-disposition")?.as_bytes());
        let (_, written) = disposition.split_once("; filename").or_else(|| disposition.split_once(";filename"))?;
        let extension = written.rsplit_once('.').map_or("", |(_, end)| end);
        Some(format!("file.{}", extension.chars().take_while(char::is_ascii_alphanumeric).collect::<String>()))
    })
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
