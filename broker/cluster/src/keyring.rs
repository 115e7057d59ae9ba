//! The keys under which the catalog's secrets are encrypted.
//!
//! They are never in the log or the catalog. Each node has all of them in one file, and gets any that it lacks from the
//! others. With `--secrets-key` that file is encrypted too, so the data directory alone reveals no secret.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use logmill_log::framing::Format;
use logmill_proto::catalog::{Catalog, Change, Encrypted, Secret, fold_case};
use logmill_proto::{Error, ErrorKind, RequestId, Result, codec};
use parking_lot::Mutex;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::network::Lane;
use crate::protocol::Call;
use crate::{Cluster, ClusterOptions, Env};

const FORMAT: Format = Format::new(b"LGMLKEY\n", 1);
const FILE_NAME: &str = "keys";

const LEAST_KEY_BYTES: usize = 32;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SecretKey([u8; 32]);

impl std::fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SecretKey")
    }
}

/// By their ids, which are random.
pub(crate) type Keys = BTreeMap<u64, SecretKey>;

fn random_bytes<const N: usize>(env: &Env) -> [u8; N] {
    std::array::from_fn(|_| ((env.random)() >> 32) as u8)
}

impl SecretKey {
    /// From the text of a key file.
    pub fn derive(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.len() < LEAST_KEY_BYTES {
            return Err(Error::invalid(format!("it has fewer than {LEAST_KEY_BYTES} characters")));
        }
        Ok(Self(blake3::derive_key("logmill secrets key 1", text.as_bytes())))
    }

    fn cipher(&self) -> LessSafeKey {
        LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &self.0).expect("it has the cipher's length"))
    }

    /// The result begins with its nonce. It can be decrypted only with the same `label`.
    fn encrypt(&self, env: &Env, label: &str, mut bytes: Vec<u8>) -> Vec<u8> {
        let nonce = random_bytes(env);
        let sealed =
            self.cipher().seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(label), &mut bytes);
        sealed.expect("a secret is far shorter than the cipher's limit");
        [&nonce[..], &bytes].concat()
    }

    fn decrypt(&self, label: &str, bytes: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = bytes.split_first_chunk::<NONCE_LEN>()?;
        let (nonce, mut rest) = (Nonce::assume_unique_for_key(*nonce), rest.to_vec());
        Some(self.cipher().open_in_place(nonce, Aad::from(label), &mut rest).ok()?.to_vec())
    }
}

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
    keys: Mutex<Keys>,
}

impl Keyring {
    /// A file that is not yet under the first of the node's `--secrets-key` is written again.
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

    fn store(&self, keys: &Keys) -> Result<()> {
        let stored = match &self.outer {
            Some(outer) => Stored::Encrypted(outer.encrypt(&self.env, FILE_NAME, codec::encode(keys))),
            None => Stored::Plain(keys.clone()),
        };
        Ok(FORMAT.publish(&*self.env.disk, &self.path, &stored)?)
    }

    pub fn ids(&self) -> Vec<u64> {
        self.keys.lock().keys().copied().collect()
    }

    fn decrypt(&self, name: &str, Encrypted { key, bytes }: &Encrypted) -> Option<String> {
        String::from_utf8(self.keys.lock().get(key)?.decrypt(&fold_case(name), bytes)?).ok()
    }
}

/// Whether the catalog has a secret that none of these keys opens.
pub(crate) fn lacks_key(catalog: &Catalog, ids: &[u64]) -> bool {
    catalog.secrets.values().filter_map(|secret| secret.encrypted.as_ref()).any(|it| !ids.contains(&it.key))
}

impl Cluster {
    /// Returns all of this node's keys, once the new ones are on its disk.
    pub(crate) fn add_keys(&self, new: Keys) -> Result<Keys> {
        let mut keys = self.keyring.keys.lock();
        let all: Keys = new.into_iter().chain(keys.clone()).collect();
        if all != *keys {
            self.keyring.store(&all)?;
            keys.clone_from(&all);
            self.local.peers.update_own_status(|status| status.keys = all.keys().copied().collect());
        }
        Ok(all)
    }

    /// Gives the other nodes this one's keys, and takes theirs. Returns how many nodes did not answer.
    async fn exchange_keys(&self) -> Result<usize> {
        let own = self.keyring.keys.lock().clone();
        let exchange =
            |node| timeout(ANSWER_TIMEOUT, self.local.peers.call(node, Lane::Control, Call::Keys(own.clone())));
        let others: Vec<_> = self.addresses().into_keys().filter(|node| *node != self.node()).map(exchange).collect();
        let asked = others.len();
        let answers: Vec<Keys> = join_all(others).await.into_iter().flatten().flatten().collect();
        let silent = asked - answers.len();
        self.add_keys(answers.into_iter().flatten().collect()).map(|_| silent)
    }

    /// The secret as the catalog stores it. Most nodes have its key before it returns.
    pub async fn encrypt_secret(&self, Secret { name, value, .. }: Secret) -> Result<Secret> {
        let (env, known) = (self.env(), self.keyring.keys.lock().first_key_value().map(|(id, key)| (*id, key.clone())));
        let (id, key) = known.unwrap_or_else(|| ((env.random)(), SecretKey(random_bytes(env))));
        self.add_keys([(id, key.clone())].into())?;
        if 2 * self.exchange_keys().await? >= self.addresses().len() {
            return Err(Error::unavailable("too few nodes are up to keep a secret's key")
                .with_help("`logmill cluster health` shows what is wrong"));
        }
        let bytes = key.encrypt(env, &fold_case(&name), value.into_bytes());
        Ok(Secret { name, value: String::new(), encrypted: Some(Encrypted { key: id, bytes }) })
    }

    /// The secret with its value.
    pub async fn decrypt_secret(&self, secret: &Secret) -> Result<Secret> {
        let Some(encrypted) = &secret.encrypted else { return Ok(secret.clone()) };
        let (name, decrypt) = (&secret.name, || self.keyring.decrypt(&secret.name, encrypted));
        let silent = if decrypt().is_none() { self.exchange_keys().await? } else { 0 };
        match decrypt() {
            Some(value) => Ok(Secret { name: name.clone(), value, encrypted: None }),
            None if silent > 0 => Err(Error::unavailable(format!("no node that is up has the key of secret `{name}`"))),
            None => Err(Error::new(ErrorKind::Conflict, format!("no node has the key of secret `{name}`"))
                .with_help("give its value again, with CREATE OR REPLACE SECRET")),
        }
    }

    /// Gets the keys that this node lacks, and encrypts the secrets that the first release stored as they were given.
    pub(crate) async fn keep_secrets_encrypted(self: Arc<Self>) {
        let mut changes = self.watch_catalog();
        loop {
            let catalog = changes.borrow_and_update().catalog.clone();
            let lacks_key = lacks_key(&catalog, &self.keyring.ids());
            let plain = catalog.secrets.values().find(|secret| secret.encrypted.is_none()).cloned();
            drop(catalog);
            // Whatever fails here is tried again in the next round.
            match plain {
                _ if lacks_key => drop(self.exchange_keys().await),
                Some(plain) if self.catalog_group.lead().is_some() => {
                    if let Ok(secret) = self.encrypt_secret(Secret::clone(&plain)).await {
                        let _ = self.change_catalog(RequestId::default(), Change::EncryptSecret(secret)).await;
                    }
                }
                Some(_) => {}
                None => drop(changes.changed().await),
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}
