//! A sink's options, and the secrets that they name.

use std::collections::BTreeMap;
use std::sync::Arc;

use logmill_catalog::{Catalog, Secret};
use logmill_types::names::fold_case;
use logmill_types::units::excerpt;
use logmill_types::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, derive_more::Display)]
pub enum Setting {
    Text(String),
    /// A reference to a secret, by name.
    #[display("SECRET {_0}")]
    Secret(String),
}

/// The options given for a sink. Reading an option consumes it, so any that remain are unknown.
pub struct Options {
    given: BTreeMap<String, Setting>,
    asked: Vec<&'static str>,
    /// Every option that was read, including defaults, for `job show`.
    pub shown: Vec<(String, String)>,
}

impl Options {
    pub fn new(given: BTreeMap<String, Setting>) -> Self {
        Self { given, asked: Vec::new(), shown: Vec::new() }
    }

    pub(crate) fn setting(&mut self, name: &'static str) -> Option<Setting> {
        self.asked.push(name);
        self.given.remove(name).inspect(|setting| self.shown.push((name.to_owned(), setting.to_string())))
    }

    pub(crate) fn require(&mut self, name: &'static str) -> Result<Setting> {
        self.setting(name).ok_or_else(|| Error::invalid(format!("it needs the option `{name}`")))
    }

    pub(crate) fn require_text(&mut self, name: &'static str) -> Result<String> {
        match self.require(name)? {
            Setting::Text(text) => Ok(text),
            Setting::Secret(_) => Err(Error::invalid(format!("option `{name}` cannot be a secret"))),
        }
    }

    pub fn parsed<T>(&mut self, name: &'static str, default: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        self.given.entry(name.to_owned()).or_insert_with(|| Setting::Text(default.to_owned()));
        parse(&self.require_text(name)?).map_err(|error| error.context(format!("option `{name}`")))
    }

    /// Fails if an option was given that nothing has read.
    pub fn finish(&self) -> Result<()> {
        self.given.keys().next().map_or(Ok(()), |unknown| {
            Err(Error::invalid(format!("`{}` is not an option", excerpt(unknown)))
                .with_help(format!("the options here are: {}", self.asked.join(", "))))
        })
    }
}

pub(crate) fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T> {
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    found.map(|(_, choice)| *choice).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| format!("'{word}'")).collect();
        Error::invalid(format!("it cannot be '{}'", excerpt(text))).with_help(format!("use {}", words.join(" or ")))
    })
}

/// The error for a password written in an option. A sink's definition is shown to users, so it must not contain one.
pub(crate) fn exposed(option: &str) -> Error {
    Error::invalid(format!("option `{option}` holds a password or a token, which would be shown with the sink"))
        .with_help(format!("run CREATE SECRET name AS '…', and write {option} = SECRET name"))
}

/// Resolves secrets, and redacts the values that it has resolved from messages.
pub(crate) struct Secrets {
    all: BTreeMap<String, Arc<Secret>>,
    hidden: Vec<String>,
}

impl Secrets {
    pub fn of(catalog: &Catalog) -> Self {
        Self { all: catalog.secrets.clone(), hidden: Vec::new() }
    }

    pub fn reveal(&mut self, setting: &Setting) -> Result<String> {
        match setting {
            Setting::Text(text) => Ok(text.clone()),
            Setting::Secret(name) => {
                let missing = || Error::new(ErrorKind::NotFound, format!("secret `{}` does not exist", excerpt(name)));
                let secret =
                    self.all.get(&fold_case(name)).ok_or_else(|| missing().with_help("make it with CREATE SECRET"))?;
                let value = secret.value.clone();
                self.also_hide(&value);
                Ok(value)
            }
        }
    }

    /// Also redacts `part`, a piece of a secret that a destination might echo on its own.
    pub fn also_hide(&mut self, part: &str) {
        self.hidden.extend((!part.is_empty()).then(|| part.to_owned()));
    }

    pub fn hide(&self, message: &str) -> String {
        self.hidden.iter().fold(message.to_owned(), |message, value| message.replace(value, "[secret]"))
    }

    pub fn hide_in(&self, error: Error) -> Error {
        let hidden = Error::new(error.kind(), self.hide(error.message()));
        error.help().into_iter().fold(hidden, |hidden, help| hidden.with_help(self.hide(help)))
    }
}

/// Formats an error with all its causes, since the outermost often says little.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
