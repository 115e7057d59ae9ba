//! The start-up message and the login.

use logmill_types::ErrorKind;
use logmill_types::units::excerpt;
use pgwire::messages::startup::{Authentication, NegotiateProtocolVersion, Startup};

use crate::failure::{Failure, Outcome, state, utf8};
use crate::messages::{Frame, Reader};
use crate::settings::Settings;
use crate::socket::{MAX_LOGIN_BYTES, Socket};
use crate::{Backend, DATABASE, Gateway, Packet};

const CANCEL_REQUEST: i32 = 80_877_102;
const MECHANISM: &str = "SCRAM-SHA-256";

/// The prefix of the parameters that ask for an extension of the protocol.
const EXTENSION: &str = "_pq_.";

/// Logs the client in, and returns its settings. It returns `None` if the packet was a request to cancel.
pub(crate) async fn start(
    gateway: &Gateway,
    socket: &mut Socket,
    packet: Packet,
    backend: &mut dyn Backend,
) -> Outcome<Option<Settings>> {
    let mut body = Reader(&packet.0);
    let version = body.i32().unwrap_or_default();
    if version == CANCEL_REQUEST {
        if let (Some(process_id), Some(key), []) = (body.i32(), body.i32(), body.0) {
            gateway.keys.cancel(process_id, key);
        }
        return Ok(None);
    }
    if version >> 16 != 3 {
        let problem = format!("version {}.{} of the protocol is not supported", version >> 16, version & 0xffff);
        return Err(Failure::unsupported(problem).with_hint("use a client that speaks version 3.0"));
    }
    let (extensions, parameters): (Vec<_>, Vec<_>) =
        parameters(body)?.into_iter().partition(|(name, _)| name.starts_with(EXTENSION));
    if version != Startup::PROTOCOL_VERSION_3_0 || !extensions.is_empty() {
        let refused = extensions.iter().map(|(name, _)| (*name).to_owned()).collect();
        socket.send(NegotiateProtocolVersion::new(Startup::PROTOCOL_VERSION_3_0, refused));
    }
    let given = |wanted| parameters.iter().rfind(|(name, value)| *name == wanted && !value.is_empty()).map(|it| it.1);
    let user = given("user").ok_or_else(|| {
        Failure::new(state::INVALID_AUTHORIZATION_SPECIFICATION, "the start-up message names no user")
            .with_hint("give a user name in the connection string")
    })?;
    if gateway.leaving.is_cancelled() {
        return Err(Failure::new(state::CANNOT_CONNECT_NOW, "the node is stopping").with_hint("use another node"));
    }
    log_in(socket, user, backend).await?;
    socket.send(Authentication::Ok);
    if let Some(other) = given("database").filter(|name| *name != DATABASE) {
        return Err(Failure::new(state::INVALID_CATALOG_NAME, format!("database `{}` does not exist", excerpt(other)))
            .with_hint(format!("the only database is `{DATABASE}`")));
    }
    if given("replication").is_some_and(|value| !["false", "off", "no", "0"].contains(&value)) {
        return Err(Failure::unsupported("PostgreSQL's replication is not supported").with_hint("use SUBSCRIBE"));
    }
    let mut settings = options(given("options").unwrap_or_default())?;
    let is_setting = |name: &str| !["user", "database", "replication", "options"].contains(&name);
    settings.extend(parameters.iter().filter(|it| is_setting(it.0)).map(|it| (it.0.to_owned(), it.1.to_owned())));
    Settings::new(user, &settings).map(Some)
}

fn parameters(mut body: Reader<'_>) -> Outcome<Vec<(&str, &str)>> {
    let (malformed, mut parameters) = (|| Failure::protocol("the start-up message is malformed"), Vec::new());
    loop {
        match body.string().ok_or_else(malformed)? {
            [] if body.0.is_empty() => return Ok(parameters),
            [] => return Err(malformed()),
            name => parameters.push((utf8(name)?, utf8(body.string().ok_or_else(malformed)?)?)),
        }
    }
}

/// Parses the settings in `-c name=value --name=value`. A backslash makes the next character part of a word.
fn options(text: &str) -> Outcome<Vec<(String, String)>> {
    let (mut words, mut word, mut characters) = (Vec::new(), String::new(), text.chars());
    while let Some(next) = characters.next() {
        match next {
            '\\' => word.extend(characters.next()),
            _ if next.is_ascii_whitespace() => words.push(std::mem::take(&mut word)),
            _ => word.push(next),
        }
    }
    words.push(word);
    let (mut words, mut settings) = (words.iter().filter(|word| !word.is_empty()), Vec::new());
    while let Some(word) = words.next() {
        let setting = match word.as_str() {
            "-c" => words.next().map(String::as_str),
            _ => word.strip_prefix("-c").or_else(|| word.strip_prefix("--")),
        };
        let (name, value) = setting.and_then(|setting| setting.split_once('=')).ok_or_else(|| {
            Failure::new(state::SYNTAX_ERROR, format!("`{}` in the connection's options is no setting", excerpt(word)))
                .with_hint("write `-c name=value`")
        })?;
        settings.push((name.replace('-', "_"), value.to_owned()));
    }
    Ok(settings)
}

async fn log_in(socket: &mut Socket, user: &str, backend: &mut dyn Backend) -> Outcome {
    let refused = |error: logmill_types::Error| match error.kind() {
        ErrorKind::Forbidden => Failure { state: state::INVALID_AUTHORIZATION_SPECIFICATION, ..error.into() },
        _ => error.into(),
    };
    if backend.log_in(user).await.map_err(refused)? {
        return Ok(());
    }
    let first = ask(socket, Authentication::SASL(vec![MECHANISM.to_owned()])).await?;
    let mut body = Reader(first.body());
    let (mechanism, message) = (body.string(), body.value().flatten());
    let message = message.filter(|_| mechanism == Some(MECHANISM.as_bytes()) && body.0.is_empty());
    let message = message.ok_or_else(|| Failure::protocol(format!("the client did not begin {MECHANISM}")))?;
    let challenge = backend.begin_scram(user, utf8(message)?).await?;
    let last = ask(socket, Authentication::SASLContinue(challenge.into())).await?;
    let proof = backend.end_scram(utf8(last.body())?).await?;
    socket.send(Authentication::SASLFinal(proof.into()));
    Ok(())
}

async fn ask(socket: &mut Socket, question: Authentication) -> Outcome<Frame> {
    socket.send(question);
    socket.flush().await?;
    let answer = socket.read(MAX_LOGIN_BYTES).await?;
    match answer.tag() {
        b'p' => Ok(answer),
        b'X' => Err(Failure::disconnected()),
        _ => Err(Failure::protocol("the client sent another message before it had logged in")),
    }
}
