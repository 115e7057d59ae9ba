//! Logins with SASL, inside TLS: PLAIN and SCRAM.

use std::sync::atomic::Ordering;

use bytes::Bytes;
use kafka_protocol::ResponseError::{IllegalSaslState, UnsupportedSaslMechanism};
use kafka_protocol::messages::*;
use logmill_auth::Hash;
use logmill_service::RequestContext;

use crate::call::{Call, Sasl, Session};
use crate::codes::{self, Answer, Refusal, code, reason};
use crate::handler::Handle;

const MECHANISMS: [(&str, Option<Hash>); 3] =
    [("SCRAM-SHA-256", Some(Hash::Sha256)), ("SCRAM-SHA-512", Some(Hash::Sha512)), ("PLAIN", None)];

impl Handle for SaslHandshakeRequest {
    async fn handle(self, call: &mut Call) -> SaslHandshakeResponse {
        let served = if call.service().authorizer.is_secure() { &MECHANISMS[..] } else { &[] };
        let mut sasl = call.session.sasl.lock();
        let error_code = match served.iter().find(|(name, _)| *name == self.mechanism.as_str()) {
            None => UnsupportedSaslMechanism.code(),
            Some(_) if !matches!(*sasl, Sasl::NotBegun) => IllegalSaslState.code(),
            Some((_, hash)) => {
                *sasl = Sasl::Chosen(*hash);
                call.session.has_bare_tokens.store(call.version == 0, Ordering::Relaxed);
                0
            }
        };
        let mechanisms = served.iter().map(|(name, _)| (*name).into()).collect();
        message!(SaslHandshakeResponse { error_code, mechanisms })
    }
}

/// Parses a PLAIN token into its user and password. It rejects a token that asks to act as another user.
fn parse_plain(token: &str) -> Option<(&str, &str)> {
    let (acts_as, rest) = token.split_once('\0')?;
    rest.split_once('\0').filter(|(user, _)| acts_as.is_empty() || acts_as == *user)
}

/// Processes the client's SASL token, and returns the token to send back.
pub(crate) async fn authenticate(session: &Session, context: &RequestContext, token: &str) -> Answer<String> {
    let state = std::mem::replace(&mut *session.sasl.lock(), Sasl::Ended);
    let (principal, reply) = match state {
        Sasl::Chosen(None) => {
            let (user, password) = parse_plain(token).unwrap_or_default();
            (context.with_password(user, password).await.map_err(codes::of_admin)?, String::new())
        }
        Sasl::Chosen(Some(hash)) => {
            let (scram, challenge) = context.begin_scram(hash, token).await.map_err(codes::of_admin)?;
            *session.sasl.lock() = Sasl::Challenged(Box::new(scram));
            return Ok(challenge);
        }
        Sasl::Challenged(scram) => context.end_scram(*scram, token).await.map_err(codes::of_admin)?,
        Sasl::NotBegun | Sasl::Ended => return Err(Refusal::new(IllegalSaslState, "no login is under way")),
    };
    session.context.lock().principal = principal;
    session.has_bare_tokens.store(false, Ordering::Relaxed);
    Ok(reply)
}

impl Handle for SaslAuthenticateRequest {
    async fn handle(self, call: &mut Call) -> SaslAuthenticateResponse {
        let answer = authenticate(&call.session, &call.context, &String::from_utf8_lossy(&self.auth_bytes)).await;
        let (error_code, error_message) = (code(&answer), reason(&answer));
        let auth_bytes = Bytes::from(answer.unwrap_or_default());
        message!(SaslAuthenticateResponse { error_code, error_message, auth_bytes })
    }
}
