//! The status page: one document, whose policy lets only its own style and script run.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use crate::syntax::message::{Reply, pair};

const FRAME: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = concat!(
    "\"use strict\";\n",
    include_str!("drawing.js"),
    include_str!("present.js"),
    include_str!("last_day.js"),
    include_str!("incidents.js"),
    include_str!("money.js"),
    include_str!("gateway.js"),
);

/// The document and its content security policy.
static PAGE: LazyLock<(String, String)> = LazyLock::new(|| {
    // A browser hashes the text with its line ends normalised, whatever a checkout made of them.
    let [style, script] = [STYLE, SCRIPT].map(|text| text.replace('\r', ""));
    let [style_hash, script_hash] = [&style, &script].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'"
    );
    (FRAME.replacen("/* page.css */", &style, 1).replacen("/* page.js */", &script, 1), policy)
});

pub(crate) fn reply(status: u16) -> Reply {
    let (document, policy) = &*PAGE;
    let headers = vec![
        pair("content-type", "text/html; charset=utf-8"),
        pair("content-security-policy", policy.as_str()),
        pair("referrer-policy", "no-referrer"),
    ];
    Reply { status, headers, body: document.clone().into_bytes() }
}
