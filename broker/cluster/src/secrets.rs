//! Encrypts and decrypts the secrets in the catalog, and shares their keys among the nodes.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use logmill_catalog::{Catalog, Change, Encrypted, Program, Secret};
use logmill_types::names::fold_case;
use logmill_types::{Error, ErrorKind, RequestId, Result};
use tokio::time::{sleep, timeout};

use crate::protocol::Call;
use crate::secret_key::{Keys, random_bytes};
use crate::{Cluster, SecretKey};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Whether the catalog has a secret that is encrypted under a key not in `ids`.
pub(crate) fn lacks_key(catalog: &Catalog, ids: &[u64]) -> bool {
    catalog.secrets.values().filter_map(|secret| secret.encrypted.as_ref()).any(|it| !ids.contains(&it.key))
}

impl Cluster {
    /// Returns the catalog with the decrypted values of the secrets that a program uses.
    pub async fn with_secrets(&self, mut catalog: Arc<Catalog>, program: &Program) -> Result<Arc<Catalog>> {
        for name in program.requirements.secrets.iter().map(|name| fold_case(name)) {
            if let Some(secret) = catalog.secrets.get(&name) {
                let secret = self.decrypt_secret(secret).await?;
                Arc::make_mut(&mut catalog).secrets.insert(name, Arc::new(secret));
            }
        }
        Ok(catalog)
    }

    /// Stores the `new` keys durably, and returns all of this node's keys.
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
        let exchange = |node| timeout(ANSWER_TIMEOUT, self.local.peers.call(node, Call::Keys(own.clone())));
        let others: Vec<_> = self.addresses().into_keys().filter(|node| *node != self.node()).map(exchange).collect();
        let asked = others.len();
        let answers: Vec<Keys> = join_all(others).await.into_iter().flatten().flatten().collect();
        let silent = asked - answers.len();
        self.add_keys(answers.into_iter().flatten().collect()).map(|_| silent)
    }

    /// Encrypts a secret for the catalog. A majority of nodes have its key before this returns.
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

    /// Returns the secret with its decrypted value. A missing key is fetched from the other nodes.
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

    /// Fetches the keys that this node lacks, and encrypts the secrets that the first release stored as plain text.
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
                Some(plain) if self.catalog_group.leadership().is_some() => {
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
