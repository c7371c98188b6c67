//! Where a replay stands, in a form that its tenant cannot read.
//!
//! Offsets count the events of every type. The key is the stream's id, so a checkpoint also fails to
//! open on a stream that was made anew, whose offsets mean other events.

use base64::{Engine, engine::general_purpose::STANDARD};
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    digest::{SHA256, digest},
};
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    /// The offset of the first event that may not have been sent.
    pub next: u64,
    pub end: u64,
}

pub struct Sealer(LessSafeKey);

impl Sealer {
    /// One for a single run on a single stream.
    pub fn new(stream_id: &str, run: &str) -> Self {
        let secret = digest(&SHA256, format!("{stream_id}/{run}").as_bytes());
        let key = UnboundKey::new(&CHACHA20_POLY1305, secret.as_ref());
        Self(LessSafeKey::new(
            key.expect("the digest has the length of a key"),
        ))
    }

    pub fn seal(&self, checkpoint: Checkpoint) -> String {
        let mut nonce = [0; NONCE_LEN];
        nonce.copy_from_slice(&Uuid::new_v4().as_bytes()[..NONCE_LEN]);
        let mut data = [checkpoint.next, checkpoint.end]
            .map(u64::to_be_bytes)
            .concat();
        let sealed = self.0.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::empty(),
            &mut data,
        );
        sealed.expect("it is short");
        STANDARD.encode([&nonce[..], &data].concat())
    }

    pub fn open(&self, text: &str) -> Option<Checkpoint> {
        let mut bytes = STANDARD.decode(text).ok()?;
        let (nonce, data) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let plain = self
            .0
            .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), data);
        let (next, end) = plain.ok()?.split_first_chunk()?;
        Some(Checkpoint {
            next: u64::from_be_bytes(*next),
            end: u64::from_be_bytes(end.try_into().ok()?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_opens_only_for_its_run_and_its_stream() {
        let checkpoint = Checkpoint {
            next: 7,
            end: 1 << 40,
        };
        let sealed = Sealer::new("stream", "run").seal(checkpoint);
        assert_eq!(Sealer::new("stream", "run").open(&sealed), Some(checkpoint));
        assert_eq!(Sealer::new("another", "run").open(&sealed), None);
        assert_eq!(Sealer::new("stream", "another").open(&sealed), None);
        assert_eq!(Sealer::new("stream", "run").open("AAAA"), None);
    }
}
