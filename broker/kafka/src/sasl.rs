//! Logins with SASL, inside TLS: PLAIN and SCRAM.

use bytes::Bytes;
use kafka_protocol::ResponseError::{IllegalSaslState, UnsupportedSaslMechanism, UnsupportedVersion};
use kafka_protocol::messages::*;
use logmill_service::{Hash, Scram};

use crate::apis::Handle;
use crate::call::Call;
use crate::codes::{self, Answer, Refusal, code, reason};

const MECHANISMS: [(&str, Option<Hash>); 3] =
    [("SCRAM-SHA-256", Some(Hash::Sha256)), ("SCRAM-SHA-512", Some(Hash::Sha512)), ("PLAIN", None)];

#[derive(Default)]
pub(crate) enum Sasl {
    #[default]
    NotBegun,
    /// `None` is PLAIN.
    Chosen(Option<Hash>),
    Challenged(Box<Scram>),
    /// A connection has one try.
    Ended,
}

impl Handle for SaslHandshakeRequest {
    async fn handle(self, call: &mut Call) -> SaslHandshakeResponse {
        let served = if call.service().is_secure() { &MECHANISMS[..] } else { &[] };
        let mut sasl = call.session.sasl.lock();
        let error_code = match served.iter().find(|(name, _)| *name == self.mechanism.as_str()) {
            None => UnsupportedSaslMechanism.code(),
            // After version 0 the tokens would come without a header. It is listed because librdkafka looks for it.
            Some(_) if call.version == 0 => UnsupportedVersion.code(),
            Some(_) if !matches!(*sasl, Sasl::NotBegun) => IllegalSaslState.code(),
            Some((_, hash)) => {
                *sasl = Sasl::Chosen(*hash);
                0
            }
        };
        message!(SaslHandshakeResponse {
            error_code,
            mechanisms: served.iter().map(|(name, _)| (*name).into()).collect()
        })
    }
}

/// The user and the password. A user cannot act as another.
fn parse_plain(token: &str) -> Option<(&str, &str)> {
    let (acts_as, rest) = token.split_once('\0')?;
    rest.split_once('\0').filter(|(user, _)| acts_as.is_empty() || acts_as == *user)
}

/// Returns the token for the client.
async fn authenticate(call: &Call, token: &str) -> Answer<String> {
    let stage = std::mem::replace(&mut *call.session.sasl.lock(), Sasl::Ended);
    let (actor, reply) = match stage {
        Sasl::Chosen(None) => {
            let (user, password) = parse_plain(token).unwrap_or_default();
            (call.actor.with_password(user, password).await.map_err(codes::of_admin)?, String::new())
        }
        Sasl::Chosen(Some(hash)) => {
            let (scram, challenge) = call.actor.begin_scram(hash, token).await.map_err(codes::of_admin)?;
            *call.session.sasl.lock() = Sasl::Challenged(Box::new(scram));
            return Ok(challenge);
        }
        Sasl::Challenged(scram) => call.actor.end_scram(*scram, token).await.map_err(codes::of_admin)?,
        Sasl::NotBegun | Sasl::Ended => return Err(Refusal::new(IllegalSaslState, "no login is under way")),
    };
    *call.session.actor.lock() = actor;
    Ok(reply)
}

impl Handle for SaslAuthenticateRequest {
    async fn handle(self, call: &mut Call) -> SaslAuthenticateResponse {
        let answer = authenticate(call, &String::from_utf8_lossy(&self.auth_bytes)).await;
        let (error_code, error_message) = (code(&answer), reason(&answer));
        message!(SaslAuthenticateResponse {
            error_code,
            error_message,
            auth_bytes: Bytes::from(answer.unwrap_or_default())
        })
    }
}
