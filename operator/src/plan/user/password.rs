//! The passwords of applications' users. The broker only ever gets their hashes.

use std::fmt;

use k8s_openapi::ByteString;
use ring::digest::{SHA256, digest};
use uuid::Uuid;

/// The broker's name for the scheme of [`Password::hash`].
pub const ALGORITHM: &str = "rabbit_password_hashing_sha256";

#[derive(Clone, PartialEq, Eq)]
pub struct Password(pub String);

impl Password {
    /// 122 bits from a cryptographic generator, in characters that need no escaping anywhere.
    pub fn random() -> Self {
        Self(Uuid::new_v4().simple().to_string())
    }

    pub fn hash(&self) -> ByteString {
        ByteString(self.salted(&fastrand::u32(..).to_be_bytes()))
    }

    pub fn matches(&self, hash: &ByteString) -> bool {
        hash.0
            .get(..4)
            .is_some_and(|salt| self.salted(salt) == hash.0)
    }

    fn salted(&self, salt: &[u8]) -> Vec<u8> {
        [
            salt,
            digest(&SHA256, &[salt, self.0.as_bytes()].concat()).as_ref(),
        ]
        .concat()
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_that_the_broker_made_matches_its_password_alone() {
        let hash =
            serde_json::from_str(r#""eEHX9PlJzQzAA+5jGiTyKLeoGZZV4LyA46RkwNiLzWCZPzlK""#).unwrap();
        assert!(Password("guest".into()).matches(&hash));
        assert!(!Password("Guest".into()).matches(&hash));
        assert!(!Password(String::new()).matches(&ByteString::default()));
    }
}
