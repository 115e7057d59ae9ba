//! A key that encrypts secrets, or that encrypts the keys of secrets.

use std::collections::BTreeMap;

use logmill_types::{Error, Result};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};

use crate::Env;

pub(crate) const LEAST_KEY_BYTES: usize = 32;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SecretKey(pub(crate) [u8; 32]);

impl std::fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SecretKey")
    }
}

/// Secret keys by their ids, which are random.
pub(crate) type Keys = BTreeMap<u64, SecretKey>;

pub(crate) fn random_bytes<const N: usize>(env: &Env) -> [u8; N] {
    std::array::from_fn(|_| ((env.random)() >> 32) as u8)
}

impl SecretKey {
    /// Derives a key from the text of a key file.
    pub fn derive(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.len() < LEAST_KEY_BYTES {
            return Err(Error::invalid(format!("it has fewer than {LEAST_KEY_BYTES} characters")));
        }
        Ok(Self(blake3::derive_key("logmill secrets key 1", text.as_bytes())))
    }

    pub(crate) fn cipher(&self) -> LessSafeKey {
        LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &self.0).expect("it has the cipher's length"))
    }

    /// The result begins with its nonce. It can be decrypted only with the same `label`.
    pub(crate) fn encrypt(&self, env: &Env, label: &str, mut bytes: Vec<u8>) -> Vec<u8> {
        let nonce = random_bytes(env);
        let sealed =
            self.cipher().seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(label), &mut bytes);
        sealed.expect("a secret is far shorter than the cipher's limit");
        [&nonce[..], &bytes].concat()
    }

    pub(crate) fn decrypt(&self, label: &str, bytes: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = bytes.split_first_chunk::<NONCE_LEN>()?;
        let (nonce, mut rest) = (Nonce::assume_unique_for_key(*nonce), rest.to_vec());
        Some(self.cipher().open_in_place(nonce, Aad::from(label), &mut rest).ok()?.to_vec())
    }
}
