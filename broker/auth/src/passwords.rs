//! Password logins: plain text inside TLS, or SCRAM (RFC 5802) as Kafka's and PostgreSQL's clients implement it.

use std::num::NonZeroU32;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use logmill_types::access::{MAX_PASSWORD_BYTES, Password};
use logmill_types::{Error, Result};
use ring::{digest, hmac, pbkdf2};

use crate::Principal;

/// The PBKDF2 iteration count. This is Kafka's default, and Kafka clients accept at most four times as many.
const ITERATIONS: u32 = 4096;

const LEAST_PASSWORD_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub enum Hash {
    Sha256,
    Sha512,
}

impl Hash {
    fn algorithms(self) -> (hmac::Algorithm, pbkdf2::Algorithm) {
        match self {
            Self::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Self::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        }
    }

    fn sign(self, key: &[u8], message: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithms().0, key), message).as_ref().to_vec()
    }

    fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithms().0.digest_algorithm(), bytes).as_ref().to_vec()
    }

    /// Derives SCRAM's stored key and server key from a password.
    fn keys(self, password: &str, salt: &[u8], iterations: u32) -> [Vec<u8>; 2] {
        let (signing, deriving) = self.algorithms();
        let mut salted = vec![0; signing.digest_algorithm().output_len()];
        let iterations = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
        pbkdf2::derive(deriving, iterations, salt, password.as_bytes(), &mut salted);
        [self.digest(&self.sign(&salted, b"Client Key")), self.sign(&salted, b"Server Key")]
    }
}

fn random() -> [u8; 16] {
    ring::rand::generate(&ring::rand::SystemRandom::new()).expect("the system gives random bytes").expose()
}

/// Compares two byte strings in a time that does not reveal where they differ.
fn is_same(one: &[u8], other: &[u8]) -> bool {
    blake3::hash(one) == blake3::hash(other)
}

pub fn hash_password(password: &str) -> Result<Password> {
    let is_plain = password == password.trim() && !password.contains(char::is_control);
    if !is_plain || !(LEAST_PASSWORD_BYTES..=MAX_PASSWORD_BYTES).contains(&password.len()) {
        return Err(Error::invalid("the password cannot be used").with_help(format!(
            "use from {LEAST_PASSWORD_BYTES} to {MAX_PASSWORD_BYTES} bytes on one line, with no space at either end"
        )));
    }
    let salt = random();
    let keys = [Hash::Sha256, Hash::Sha512].map(|hash| hash.keys(password, &salt, ITERATIONS));
    Ok(Password { salt, iterations: ITERATIONS, keys })
}

/// A SCRAM exchange that is waiting for the client's proof.
pub struct Scram {
    hash: Hash,
    user: String,
    password: Password,
    header: String,
    nonce: String,
    /// The client's first message and the server's challenge, which begin SCRAM's `AuthMessage`.
    said: String,
}

impl Scram {
    fn new(
        hash: Hash,
        (header, bare): (&str, &str),
        user: String,
        password: Password,
        nonce: String,
    ) -> (Self, String) {
        let challenge = format!("r={nonce},s={},i={}", STANDARD.encode(password.salt), password.iterations);
        let said = format!("{bare},{challenge}");
        (Self { hash, user, password, header: header.to_owned(), nonce, said }, challenge)
    }

    /// Checks the client's proof, and returns the server's final message if it is correct.
    fn verify(&self, message: &str) -> Option<String> {
        let (unsigned, proof) = message.rsplit_once(",p=")?;
        let mut fields = unsigned.split(',');
        let is_bound = fields.next()?.strip_prefix("c=")? == STANDARD.encode(&self.header);
        // Older librdkafka versions prepend the client nonce a second time, so only the suffix is compared.
        let is_ours = fields.next()?.strip_prefix("r=")?.ends_with(&self.nonce);
        let (said, [stored, server]) = (format!("{},{unsigned}", self.said), &self.password.keys[self.hash as usize]);
        let (proof, signature) = (STANDARD.decode(proof).ok()?, self.hash.sign(stored, said.as_bytes()));
        let key: Vec<_> = proof.iter().zip(&signature).map(|(proof, signature)| proof ^ signature).collect();
        (is_bound && is_ours && proof.len() == signature.len() && is_same(&self.hash.digest(&key), stored))
            .then(|| format!("v={}", STANDARD.encode(self.hash.sign(server, said.as_bytes()))))
    }
}

/// Parses the client's first message into its GS2 header and bare message, the user name and the client nonce.
fn parse_first(message: &str) -> Option<((&str, &str), &str, &str)> {
    let (acts_as, bare) = message.strip_prefix("n,").or_else(|| message.strip_prefix("y,"))?.split_once(',')?;
    let mut fields = bare.split(',');
    let (user, nonce) = (fields.next()?.strip_prefix("n=")?, fields.next()?.strip_prefix("r=")?);
    let parts = message.split_at(message.len() - bare.len());
    (acts_as.is_empty() || acts_as.strip_prefix("a=") == Some(user)).then_some((parts, user, nonce))
}

impl Principal {
    /// Returns the user's credentials. An unknown user gets fake ones that never match, to hide which names exist.
    async fn password_of(&self, user: &str) -> Password {
        let known = self.catalog_for_login().await.users.get(user).and_then(|user| user.password.clone());
        known.unwrap_or_else(|| {
            // Like a real salt, this is stable across nodes and restarts. Only logged-in users learn the cluster id.
            let made = Hash::Sha256.sign(&self.authorizer.backend.cluster_id().to_le_bytes(), user.as_bytes());
            Password { salt: std::array::from_fn(|at| made[at]), iterations: ITERATIONS, keys: Default::default() }
        })
    }

    /// Logs in with a plain password. A node that is not secure accepts any password.
    pub async fn with_password(&self, user: &str, password: &str) -> Result<Self> {
        let Some(security) = self.security() else { return Ok(self.clone()) };
        self.await_rights().await?;
        let (Password { salt, iterations, keys: [[stored, _], _] }, given) =
            (self.password_of(user).await, password.to_owned());
        let checking = move || is_same(&Hash::Sha256.keys(&given, &salt, iterations)[0], &stored);
        let hashing = async {
            let _turn = security.hashing.lock().await;
            tokio::task::spawn_blocking(checking).await.ok()?.then_some(())
        };
        match security.login_throttle.check(self.address, user, hashing).await? {
            Some(()) => Ok(self.logged_in(user, Some(salt), "by password")),
            None => Err(self.refuse_login(user).await),
        }
    }

    /// Starts a SCRAM exchange from the client's first message. Returns the exchange and the challenge to send.
    pub async fn begin_scram(&self, hash: Hash, message: &str) -> Result<(Scram, String)> {
        self.begin_scram_as(hash, parse_first(message).map_or("", |(_, user, _)| user), message).await
    }

    /// Like [`Principal::begin_scram`], but ignores the name in the message. PostgreSQL's clients give theirs earlier.
    pub async fn begin_scram_as(&self, hash: Hash, user: &str, message: &str) -> Result<(Scram, String)> {
        let Some((parts, _, nonce)) = parse_first(message) else { return Err(self.refuse_login(user).await) };
        let nonce = format!("{nonce}{:032x}", u128::from_le_bytes(random()));
        Ok(Scram::new(hash, parts, user.to_owned(), self.password_of(user).await, nonce))
    }

    /// Verifies the client's final SCRAM message. Returns the logged-in principal and the server's proof.
    pub async fn end_scram(&self, scram: Scram, message: &str) -> Result<(Self, String)> {
        let verified = match self.security() {
            Some(security) => {
                security.login_throttle.check(self.address, &scram.user, async { scram.verify(message) }).await?
            }
            None => None,
        };
        match verified {
            Some(proof) => Ok((self.logged_in(&scram.user, Some(scram.password.salt), "by SCRAM"), proof)),
            None => Err(self.refuse_login(&scram.user).await),
        }
    }
}

#[cfg(test)]
#[test]
fn the_exchange_of_rfc_7677_passes_and_none_that_differs_in_a_letter() {
    let salt: [u8; 16] = STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap().try_into().unwrap();
    let keys = [Hash::Sha256.keys("pencil", &salt, 4096), Default::default()];
    let (parts, user, nonce) = parse_first("n,,n=user,r=rOprNGfwEbeRWgbNEkqO").unwrap();
    let nonce = format!("{nonce}%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0");
    let last = format!("c=biws,r={nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
    let (scram, _) = Scram::new(Hash::Sha256, parts, user.into(), Password { salt, iterations: 4096, keys }, nonce);
    assert_eq!(scram.verify(&last).unwrap(), "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
    for at in 0..last.len() {
        assert_eq!(scram.verify(&format!("{}Y{}", &last[..at], &last[at + 1..])).is_some(), &last[at..=at] == "Y");
    }
    assert!(parse_first("n,a=admin,n=user,r=x").is_none());
}
