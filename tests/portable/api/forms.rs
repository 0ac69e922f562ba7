//! Forms: what is read from them, what a provider is sent, and what is refused.

use fusebox::api::facts::Operation;
use fusebox::api::request::Request;
use fusebox::config::Api;
use fusebox::syntax::form::MOST_PARTS;
use serde_json::{Value, json};

use super::{body_for, target_with};
use crate::test;

const TYPE: &str = "multipart/form-data; boundary=X";

/// Each part is what follows `form-data; `, and its content.
fn form(boundary: &str, parts: &[(&[u8], &[u8])]) -> Vec<u8> {
    let mut body = Vec::new();
    for (head, content) in parts {
        body.extend(format!("--{boundary}\r\nContent-Disposition: form-data; ").bytes());
        body.extend([head, &b"\r\n\r\n"[..], content, b"\r\n"].concat());
    }
    body.extend(format!("--{boundary}--\r\n").bytes());
    body
}

fn read(content_type: &str, body: Vec<u8>) -> Result<Request, String> {
    Request::parse_form((Api::Transcriptions, Operation::Generate), content_type, body, None)
}

fn assert_sent(parts: &[(&[u8], &[u8])], target: Value, expected: &[(&[u8], &[u8])]) {
    let request = read(TYPE, form("X", parts)).unwrap();
    let content_type = request.form_type().unwrap();
    let expected = form(content_type.split_once("boundary=").unwrap().1, expected);
    let sent = body_for(&request, &target_with(Value::Null, target), None);
    assert_eq!(sent.escape_ascii().to_string(), expected.escape_ascii().to_string());
}

const MODEL: (&[u8], &[u8]) = (br#"name="model""#, b"m");

#[test]
fn all_but_the_model_arrives_as_it_was_and_in_its_order() {
    let audio: Vec<u8> = (0..=255).chain(*b"\r\n--Y\r\n\r\n\n--X\r\n").collect();
    let long = "é\"".repeat(5000);
    let before: [(&[u8], &[u8]); 3] = [
        (br#"name="timestamp_granularities[]""#, b"word"),
        ("name=\"file\"; filename=\"réunion 1.mp3\"\r\nContent-Type: audio/mpeg".as_bytes(), &audio),
        (br#"name="timestamp_granularities[]""#, b"segment"),
    ];
    let after: [(&[u8], &[u8]); 5] = [
        (br#"name="prompt""#, "Zoë said \"hi\"\r\n\\\0".as_bytes()),
        (br#"name="long""#, long.as_bytes()),
        (br#"name="latin""#, b"Zo\xeb"),
        (br#"name="empty""#, b""),
        (br#"name="mask"; filename="""#, b""),
    ];
    let asked = [&before[..], &[(br#"name="model""#, b"any")], &after].concat();
    assert_sent(&asked, Value::Null, &[&before[..], &[MODEL], &after].concat());
}

#[test]
fn a_part_is_read_as_each_client_writes_it() {
    for (written, sent) in [
        (&b"name=file; filename=a.wav; filename*=utf-8''a.wav"[..], "a.wav"),
        (b"name=\"file\"; filename*=utf-8''r%C3%A9.mp3", "ré.mp3"),
        (b"name=file; filename=\"=?utf-8?B?w6kubXAz?=\"; filename*=utf-8''%C3%A9.mp3", "é.mp3"),
        (b"name=file; FileName=\"a.mp3\"\r\nContent-Transfer-Encoding: 8BIT", "a.mp3"),
        (b"name=\"file\"; filename=\"r\xe9union; 2.m4a\"", "r\u{fffd}union%3B 2.m4a"),
        (b"filename=\"a.ogg\"; name=\"file\"", "a.ogg"),
        (br#"name="file"; filename="a\"; name=\"model.wav""#, "a%22%3B name%3D%22model.wav"),
    ] {
        let expected = format!(r#"name="file"; filename="{sent}""#);
        assert_sent(&[(written, b"RIFF")], Value::Null, &[(expected.as_bytes(), b"RIFF"), MODEL]);
    }
    let body = form("a b", &[MODEL]);
    let padded = [b"A preamble\r\n", &body[..body.len() - 2]].concat();
    let request = read(r#"Multipart/Form-Data; charset=utf-8; boundary="a b""#, padded).unwrap();
    assert_eq!(request.model(), Some("m"));
    assert!(read("multipart/form-data ; boundary=----=_Part/1", form("----=_Part/1", &[MODEL])).is_ok());
    let hidden: (&[u8], &[u8]) = (br#"name="a%3B%20name%3Dmodel""#, b"dear");
    assert_sent(&[(br#"name="a; name=model""#, b"dear")], Value::Null, &[hidden, MODEL]);
}

#[test]
fn a_flag_is_read_as_each_language_writes_it() {
    let is_stream = |flag: &str| read(TYPE, form("X", &[(b"name=stream", flag.as_bytes())])).map(|it| it.is_stream());
    for (flag, expected) in [("true", true), ("True", true), ("1", true), ("false", false), ("0", false), ("", false)] {
        assert_eq!(is_stream(flag), Ok(expected), "{flag}");
    }
    assert_eq!(is_stream("perhaps").unwrap_err(), "\"stream\" must be true or false");
}

#[test]
fn a_targets_params_apply_to_a_form() {
    let params = json!({"params": {
        "drop": ["prompt", "sizes"], "default": {"language": "fr", "temperature": 0}, "set": {"include[]": ["a", "b"]},
    }});
    let expected: [(&[u8], &[u8]); 5] = [
        (br#"name="language""#, b"de"),
        MODEL,
        (br#"name="temperature""#, b"0"),
        (br#"name="include[]""#, b"a"),
        (br#"name="include[]""#, b"b"),
    ];
    assert_sent(
        &[(b"name=prompt", b"Hi"), (b"name=sizes[]", b"1"), (b"name=language", b"de"), MODEL],
        params,
        &expected,
    );
}

#[test]
fn a_malformed_form_is_refused_with_its_cause_and_none_of_its_content() {
    let whole = form("X", &[MODEL, (b"name=SECRET; filename=a.wav", b"SECRET")]);
    let with_line_feeds = String::from_utf8(whole.clone()).unwrap().replace('\r', "");
    let long_name = format!("name={}", "a".repeat(2000));
    for (content_type, body, cause) in [
        ("multipart/form-data", whole.clone(), "names no valid boundary"),
        ("multipart/form-data; boundary=Y", whole.clone(), "boundary is not that of its content-type"),
        (TYPE, whole[..whole.len() - 9].to_vec(), "cut short"),
        (TYPE, Vec::new(), "cut short"),
        (TYPE, with_line_feeds.into_bytes(), "CRLF"),
        (TYPE, form("X", &[(b"name=a\r\nSECRET", b"")]), "headers cannot be read"),
        (TYPE, form("X", &[(b"filename=a.wav", b"")]), "no name"),
        (TYPE, form("X", &[(b"name=a\r\nContent-Transfer-Encoding: base64", b"")]), "its bytes as they are"),
        (TYPE, form("X", &[(long_name.as_bytes(), b"")]), "over 1024 bytes"),
        (TYPE, form("X", &vec![(&b"name=a"[..], &b""[..]); MOST_PARTS + 1]), "more than 1000 parts"),
        (TYPE, form("X", &[MODEL, MODEL]), "duplicate \"model\""),
        (TYPE, form("X", &[(b"name=Model", b"m")]), "lower case"),
        (TYPE, form("X", &[(b"name=model; filename=m", b"m")]), "must be a string"),
    ] {
        let message = read(content_type, body).err().unwrap();
        assert!(message.contains(cause) && !message.contains("SECRET"), "{cause}: {message}");
    }
    assert!(read(TYPE, form("X", &vec![(&b"name=a"[..], &b""[..]); MOST_PARTS])).is_ok());
}
