//! The PostgreSQL sink's settings, and its connections to the database.

use std::time::Duration;

use logmill_types::storage::Reach;
use logmill_types::{Error, Result};
use serde::{Deserialize, Serialize};
use tokio_postgres::config::Host;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::Fault;
use crate::options::{Options, Secrets, Setting, exposed, with_causes};
use crate::rows::RowSchema;
use crate::tls::{self, Check};

const CONNECT_TIME: Duration = Duration::from_secs(10);

/// PostgreSQL silently truncates longer names.
const MAX_NAME_BYTES: usize = 63;
const LIBPQ_FILES: [&str; 6] = ["sslrootcert", "sslcert", "sslkey", "sslcrl", "passfile", "service"];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    url: Setting,
    table: String,
    tls_ca: Option<Setting>,
}

pub(crate) struct Target {
    config: Config,
    tls: MakeRustlsConnect,
    /// The three table names are already quoted for SQL.
    pub(super) table: String,
    pub(super) positions: String,
    pub(super) versions: String,
}

pub(super) fn quoted(name: &str) -> Result<String> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains('\0') {
        return Err(Error::invalid(format!(
            "`{}` cannot be a name in PostgreSQL, which has from 1 to 63 bytes",
            name.escape_debug()
        )));
    }
    Ok(format!("\"{}\"", name.replace('"', "\"\"")))
}

pub(super) fn explain(error: &tokio_postgres::Error) -> String {
    error.as_db_error().map_or_else(|| with_causes(error), |said| format!("the database says: {}", said.message()))
}

/// Parses the URL and the certificate check that it asks for. As in libpq, only the `verify-` modes ask for one.
fn parse(url: &str) -> Result<(Config, Check)> {
    let modes = [("verify-full", Check::AuthorityAndName), ("verify-ca", Check::Authority)];
    let mode = modes.into_iter().find(|(mode, _)| url.contains(&format!("sslmode={mode}")));
    let plain =
        mode.map_or_else(|| url.to_owned(), |(mode, _)| url.replace(&format!("sslmode={mode}"), "sslmode=require"));
    let plain = plain.replace("sslmode=allow", "sslmode=prefer");
    let mut names = plain.split(['?', '&', ' ']).filter_map(|parameter| Some(parameter.split_once('=')?.0));
    if let Some(name) = names.find(|name| LIBPQ_FILES.contains(name)) {
        return Err(Error::invalid(format!("its url has `{name}`, which names a file that a node does not read"))
            .with_help("leave that out, and give an authority's PEM text in the option `tls_ca`"));
    }
    // The parser's own message may repeat a part of the secret.
    let config = plain.parse().map_err(|_| {
        Error::invalid("its url cannot be read")
            .with_help("write postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=verify-full")
    })?;
    Ok((config, mode.map_or(Check::Nothing, |(_, check)| check)))
}

impl Settings {
    pub fn new(options: &mut Options) -> Result<Self> {
        let url = options.require("url")?;
        if matches!(&url, Setting::Text(text) if parse(text)?.0.get_password().is_some()) {
            return Err(exposed("url"));
        }
        Ok(Self { url, table: options.require_text("table")?, tls_ca: options.setting("tls_ca") })
    }

    pub fn hop(&self, shape: &RowSchema) -> (String, &'static str) {
        let how = if shape.key.is_empty() { "appended" } else { "upserted and deleted by key" };
        let promise = "exactly once: the rows, the sink's positions and its epoch are one transaction of the database";
        (format!("PostgreSQL table {}, {how}", self.table), promise)
    }

    pub fn target(&self, reach: &Reach, secrets: &mut Secrets) -> Result<Target> {
        let (mut config, check) = parse(&secrets.reveal(&self.url)?)?;
        secrets.also_hide(&String::from_utf8_lossy(config.get_password().unwrap_or_default()));
        let name = |host: &Host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(folder) => folder.display().to_string(),
        };
        let ports = Some(config.get_ports()).filter(|ports| !ports.is_empty()).unwrap_or(&[5432]);
        let addresses: Vec<_> = config.get_hostaddrs().iter().map(ToString::to_string).collect();
        for hosts in [config.get_hosts().iter().map(name).collect(), addresses] {
            hosts.iter().zip(ports.iter().cycle()).try_for_each(|(host, port)| reach.check_host(host, *port))?;
        }
        config.connect_timeout(CONNECT_TIME).keepalives_idle(CONNECT_TIME);
        let authority = self.tls_ca.as_ref().map(|setting| secrets.reveal(setting)).transpose()?;
        let check = match (check, &authority) {
            // The system's CAs sign for anyone, so their signature proves nothing unless the host name is checked too.
            (Check::Nothing, Some(_)) | (Check::Authority, None) => Check::AuthorityAndName,
            _ => check,
        };
        let (schema, table) = match self.table.split_once('.') {
            Some((schema, table)) => (quoted(schema)? + ".", table),
            None => (String::new(), self.table.as_str()),
        };
        let tls = MakeRustlsConnect::new(tls::config(authority.as_deref(), check)?);
        let table = format!("{schema}{}", quoted(table)?);
        let positions = format!("{schema}logmill_positions");
        let versions = format!("{schema}logmill_versions");
        Ok(Target { config, tls, table, positions, versions })
    }
}

impl Target {
    pub(super) async fn connect(&self, application_name: &str) -> Result<Client, Fault> {
        let mut config = self.config.clone();
        let connecting = config.application_name(application_name).connect(self.tls.clone());
        let connected = tokio::time::timeout(CONNECT_TIME, connecting).await;
        let (client, connection) =
            connected.map_err(|_| Fault::Trouble("the database does not answer".to_owned()))??;
        tokio::spawn(connection);
        // An asynchronous commit could lose rows, so force synchronous commits. Times are written in UTC.
        let settings =
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
            SET TimeZone = 'UTC'; SET default_transaction_isolation = 'read committed'";
        Ok(client.batch_execute(settings).await.map(|()| client)?)
    }
}
