//! A Google service account's file, and the signed assertion that it trades for a token.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rsa::PrivateKey;
use rsa::pkcs1v15::SigningKey;
use rsa::pkcs8::DecodePrivateKey;
use rsa::sha2::Sha256;
use rsa::signature::{RandomizedSigner, SignatureEncoding};
use serde::Deserialize;
use serde_json::json;

use super::entropy::Entropy;

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const VALID_SECONDS: u64 = 3600;

/// Has no `Debug`, so that it cannot end up in a log.
#[derive(Deserialize)]
pub struct ServiceAccount {
    client_email: String,
    private_key: String,
    private_key_id: Option<String>,
}

impl ServiceAccount {
    /// The parser's own message is not passed on, since it may quote the file.
    pub fn parse(json: &str) -> Result<Self, &'static str> {
        serde_json::from_str(json).map_err(|_| "it is not a service account's JSON, with client_email and private_key")
    }

    /// A JWT, signed with RS256. `entropy` blinds the signing, and does not change the signature.
    pub fn assertion(&self, audience: &str, unix_seconds: u64, entropy: &mut Entropy) -> Result<String, &'static str> {
        const UNUSABLE: &str = "the service account's private_key is not an RSA key in PEM";
        const UNSIGNED: &str = "cannot sign: the private_key is unusable, or the host gave no random numbers";
        let key = PrivateKey::from_pkcs8_pem(self.private_key.trim()).map_err(|_| UNUSABLE)?;
        let mut header = json!({"alg": "RS256", "typ": "JWT"});
        if let (Some(fields), Some(id)) = (header.as_object_mut(), &self.private_key_id) {
            fields.insert("kid".to_owned(), json!(id));
        }
        let claims = json!({
            "iss": self.client_email, "scope": SCOPE, "aud": audience,
            "iat": unix_seconds, "exp": unix_seconds + VALID_SECONDS,
        });
        let signed = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature =
            SigningKey::<Sha256>::new(key).try_sign_with_rng(entropy, signed.as_bytes()).map_err(|_| UNSIGNED)?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature.to_bytes())))
    }
}
