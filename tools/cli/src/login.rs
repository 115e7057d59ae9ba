//! The flags and variables with which a command reaches a cluster that has TLS.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use logmill_client::{Client, Error, Result, Security};

/// The variables are not clap's to read, or they would reach the flags of `logmill serve` that have the same names.
#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Login {
    /// Speak TLS, and believe nodes that a CA in this file has signed [env: LOGMILL_TLS_CA]
    #[arg(long, global = true, value_name = "FILE")]
    tls_ca: Option<PathBuf>,

    /// Log in with this certificate [env: LOGMILL_TLS_CERT]
    #[arg(long, global = true, value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// The certificate's key [env: LOGMILL_TLS_KEY]
    #[arg(long, global = true, value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// Log in as this user, with the password in LOGMILL_PASSWORD [env: LOGMILL_USER]
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
}

fn variable<T: From<String>>(name: &str) -> Option<T> {
    std::env::var(name).ok().filter(|value| !value.is_empty()).map(T::from)
}

pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|cause| Error::invalid(format!("{} cannot be read: {cause}", path.display())))
}

/// Prompts for a password without echoing it.
pub fn ask_password(prompt: &str) -> Result<String> {
    let terminal = console::Term::stderr();
    let typed = terminal.write_str(prompt).and_then(|()| terminal.read_secure_line());
    typed.map_err(|cause| Error::invalid(format!("the password cannot be read: {cause}")))
}

impl Login {
    pub fn apply(self, client: Client) -> Result<Client> {
        let file = |flag: Option<PathBuf>, name| flag.or_else(|| variable(name)).as_deref().map(read_file).transpose();
        let (chain, key) = (file(self.tls_cert, "LOGMILL_TLS_CERT")?, file(self.tls_key, "LOGMILL_TLS_KEY")?);
        let user = self.user.or_else(|| variable("LOGMILL_USER"));
        let mut security = match file(self.tls_ca, "LOGMILL_TLS_CA")? {
            Some(authority) => Security::new(&authority)?,
            None if user.is_none() && chain.is_none() && key.is_none() => return Ok(client),
            None => return Err(Error::invalid("a login needs TLS").with_help("add --tls-ca, or set LOGMILL_TLS_CA")),
        };
        match (chain, key) {
            (Some(chain), Some(key)) => security = security.certificate(&chain, &key)?,
            (None, None) => {}
            _ => {
                return Err(
                    Error::invalid("a certificate needs its key").with_help("give both --tls-cert and --tls-key")
                );
            }
        }
        if let Some(user) = user {
            let password = match variable("LOGMILL_PASSWORD") {
                Some(password) => password,
                None if io::stderr().is_terminal() => ask_password("Password: ")?,
                None => return Err(Error::invalid("the user has no password").with_help("set LOGMILL_PASSWORD")),
            };
            security = security.password(&user, &password);
        }
        Ok(client.with_security(security))
    }
}
