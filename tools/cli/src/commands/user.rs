//! The `logmill user` command.

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use logmill_client::{Client, Error, Result, UserChange};
use logmill_types::units::{format_size, parse_size};

use crate::failure::Outcome;
use crate::login::ask_password;
use crate::output::{Output, harmless, note, or_dash};

/// The read limit for a password file. It is far above any password, so a wrong file is rejected but not read whole.
const MAX_FILE_BYTES: u64 = 4096;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Give a user a password. It is asked for, or read from stdin
    Create(Settings),
    /// Change a user's password or quotas. The name `*` sets quotas for all who have none
    Alter {
        #[command(flatten)]
        settings: Settings,
        /// Ask for a new password, or read it from stdin
        #[arg(long)]
        password: bool,
    },
    /// List the users who have a password, a quota or an ACL
    List,
    /// Delete a user, with their ACLs
    Delete { name: String },
}

#[derive(clap::Args)]
pub struct Settings {
    name: String,
    /// Read the password from this file
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// The most that they read and write each second, on each node. With 0, the quota of `*` applies, if there is one
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    rate: Option<u64>,
    /// The most statements that they run at once, on each node. With 0, the quota of `*` applies, if there is one
    #[arg(long, value_name = "N")]
    statements: Option<u32>,
}

/// Reads a password, and strips any BOM and outer whitespace that an editor added. No password has those at its ends.
fn read_password(source: io::Result<impl Read>, name: &str) -> Result<String> {
    let read = source.and_then(|source| io::read_to_string(source.take(MAX_FILE_BYTES)));
    let text = read.map_err(|cause| Error::invalid(format!("the password cannot be read from {name}: {cause}")))?;
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}

fn new_password(file: Option<PathBuf>) -> Result<String> {
    match file {
        Some(path) => read_password(std::fs::File::open(&path), &path.display().to_string()),
        None if !io::stdin().is_terminal() => read_password(Ok(io::stdin()), "stdin"),
        None => {
            let (first, second) = (ask_password("New password: ")?, ask_password("The same again: ")?);
            if first == second { Ok(first) } else { Err(Error::invalid("the two passwords differ")) }
        }
    }
}

impl Settings {
    fn change(self, sets_password: bool) -> Result<UserChange> {
        let mut change = UserChange::new(self.name);
        if sets_password || self.password_file.is_some() {
            change = change.password(new_password(self.password_file)?);
        } else if self.rate.is_none() && self.statements.is_none() {
            return Err(Error::invalid("nothing is to be changed").with_help("give --password, --rate or --statements"));
        }
        let change = self.rate.into_iter().fold(change, UserChange::bytes_per_second);
        Ok(self.statements.into_iter().fold(change, UserChange::statements))
    }
}

pub async fn run(client: &Client, output: Output, command: Command) -> Outcome {
    let (done, name) = match command {
        Command::List => {
            return output.list(&client.users().await?, ["name", "password", "rate", "statements"], |user| {
                let rate = (user.bytes_per_second > 0).then(|| format!("{}/s", format_size(user.bytes_per_second)));
                let (password, statements) =
                    (user.has_password.then_some("set"), Some(user.statements).filter(|it| *it > 0));
                [user.name.clone(), or_dash(password), or_dash(rate), or_dash(statements)]
            });
        }
        Command::Create(settings) => {
            let name = settings.name.clone();
            client.create_user(settings.change(true)?).await.map(|()| ("created", name))?
        }
        Command::Alter { settings, password } => {
            let name = settings.name.clone();
            client.alter_user(settings.change(password)?).await.map(|()| ("changed", name))?
        }
        Command::Delete { name } => client.delete_user(&name).await.map(|()| ("deleted", name))?,
    };
    note(format_args!("{done} user `{}`", harmless(&name)));
    Ok(())
}
