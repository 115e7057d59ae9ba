//! The keys under which the catalog's secrets are encrypted.
//!
//! They are never in the log or the catalog. Each node has all of them in one file, and gets any that it lacks from the
//! others. With `--secrets-key` that file is encrypted too, so the data directory alone reveals no secret.

use std::path::PathBuf;

use logmill_catalog::Encrypted;
use logmill_log::framing::Format;
use logmill_types::names::fold_case;
use logmill_types::{Error, Result, codec};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::secret_key::Keys;
use crate::{ClusterOptions, Env, SecretKey};

const FORMAT: Format = Format::new(b"LGMLKEY\n", 1);
const FILE_NAME: &str = "keys";

#[derive(Serialize, Deserialize)]
enum Stored {
    Plain(Keys),
    Encrypted(Vec<u8>),
}

pub(crate) struct Keyring {
    env: Env,
    path: PathBuf,
    /// The key that encrypts the file.
    outer: Option<SecretKey>,
    pub(crate) keys: Mutex<Keys>,
}

impl Keyring {
    /// Loads the key file. If it is not yet encrypted under the first `--secrets-key`, it is rewritten so that it is.
    pub fn open(env: &Env, options: &ClusterOptions) -> Result<Self> {
        let (path, given) = (options.dir.join(FILE_NAME), &options.secrets_keys);
        let (keys, is_current) = match FORMAT.load(&*env.disk, &path)? {
            None => (Keys::new(), true),
            Some(Stored::Plain(keys)) => (keys, given.is_empty()),
            Some(Stored::Encrypted(bytes)) => {
                let decrypt = |(at, key): (usize, &SecretKey)| {
                    Some((codec::decode::<Keys>(&key.decrypt(FILE_NAME, &bytes)?).ok()?, at == 0))
                };
                given.iter().enumerate().find_map(decrypt).ok_or_else(|| {
                    Error::invalid(format!("{} is encrypted under a key that was not given", path.display())).with_help(
                        "give its file as --secrets-key. If that is lost, remove this file: the node then takes the keys \
                        from the other nodes, and a single node needs its secrets created again",
                    )
                })?
            }
        };
        let keyring = Self { env: env.clone(), path, outer: given.first().cloned(), keys: Mutex::new(keys) };
        if !is_current {
            keyring.store(&keyring.keys.lock())?;
        }
        Ok(keyring)
    }

    pub(crate) fn store(&self, keys: &Keys) -> Result<()> {
        let stored = match &self.outer {
            Some(outer) => Stored::Encrypted(outer.encrypt(&self.env, FILE_NAME, codec::encode(keys))),
            None => Stored::Plain(keys.clone()),
        };
        Ok(FORMAT.publish(&*self.env.disk, &self.path, &stored)?)
    }

    pub fn ids(&self) -> Vec<u64> {
        self.keys.lock().keys().copied().collect()
    }

    pub(crate) fn decrypt(&self, name: &str, Encrypted { key, bytes }: &Encrypted) -> Option<String> {
        String::from_utf8(self.keys.lock().get(key)?.decrypt(&fold_case(name), bytes)?).ok()
    }
}
