//! A session's settings. As in PostgreSQL, a rollback undoes SET, and SET LOCAL lasts until the transaction ends.

mod known;

use std::sync::Arc;
use std::time::Duration;

use logmill_types::units::excerpt;

use self::known::{SETTINGS, parse_milliseconds};
pub(crate) use self::known::{encoding_named, parse_boolean};
use crate::failure::{Failure, Outcome, state};

/// The prefix of the settings that describe the current transaction. Each begins as its `default_` setting.
const OF_TRANSACTION: &str = "transaction_";

fn position(name: &str) -> Option<usize> {
    SETTINGS.iter().position(|setting| setting.name.eq_ignore_ascii_case(name))
}

/// Returns a setting's name as PostgreSQL spells it, or `None` if there is no such setting.
pub(crate) fn spelling(name: &str) -> Option<&'static str> {
    position(name).map(|at| SETTINGS[at].name)
}

/// The value of each setting, in the order of `SETTINGS`. Those that each statement needs are also kept parsed.
#[derive(Clone)]
struct Values {
    texts: Vec<String>,
    statement_timeout: Option<Duration>,
    is_read_only: bool,
}

impl Values {
    fn put(self: &mut Arc<Self>, at: usize, text: String) {
        let values = Arc::make_mut(self);
        match SETTINGS[at].name {
            "statement_timeout" => {
                values.statement_timeout = parse_milliseconds(&text).filter(|it| *it > 0).map(Duration::from_millis);
            }
            "transaction_read_only" => values.is_read_only = text == "on",
            _ => {}
        }
        values.texts[at] = text;
    }
}

/// The settings at one point in a transaction.
#[derive(Clone)]
pub(crate) struct Snapshot {
    current: Arc<Values>,
    /// The values that a commit keeps, which leave out SET LOCAL.
    lasting: Arc<Values>,
}

pub(crate) struct Settings {
    now: Snapshot,
    /// The values at the start of the transaction.
    committed: Arc<Values>,
    /// The values at the start of the session, to which RESET returns.
    initial: Arc<Values>,
    /// The values that the client has been told.
    reported: Option<Arc<Values>>,
}

impl Settings {
    /// Takes the settings of a start-up message.
    pub fn new(user: &str, given: &[(String, String)]) -> Outcome<Self> {
        let defaults = SETTINGS.iter().map(|it| if it.name == "session_authorization" { user } else { it.default });
        let texts = defaults.map(str::to_owned).collect();
        let initial = Arc::new(Values { texts, statement_timeout: None, is_read_only: false });
        let now = Snapshot { current: initial.clone(), lasting: initial.clone() };
        let mut settings = Self { now, committed: initial.clone(), initial, reported: None };
        // Some drivers send their machine's zone without being asked to. They are told that the session is in UTC.
        for (name, value) in given.iter().filter(|(name, _)| !name.eq_ignore_ascii_case("TimeZone")) {
            settings.set(name, Some(value), false)?;
        }
        settings.end_transaction(true);
        settings.initial = settings.committed.clone();
        Ok(settings)
    }

    pub fn get(&self, name: &str) -> &str {
        position(name).map_or("", |at| &self.now.current.texts[at])
    }

    pub fn all(&self) -> impl Iterator<Item = (&'static str, &str)> {
        SETTINGS.iter().zip(&self.now.current.texts).map(|(setting, text)| (setting.name, text.as_str()))
    }

    pub fn statement_timeout(&self) -> Option<Duration> {
        self.now.current.statement_timeout
    }

    pub fn is_read_only(&self) -> bool {
        self.now.current.is_read_only
    }

    /// Changes a setting. `None` stands for its value at the start of the session.
    pub fn set(&mut self, name: &str, value: Option<&str>, is_local: bool) -> Outcome {
        let at = position(name).ok_or_else(|| {
            Failure::new(state::UNDEFINED_OBJECT, format!("there is no setting `{}`", excerpt(name)))
                .with_hint("`SHOW ALL` lists the settings")
        })?;
        let initial = &self.initial.texts[at];
        let text = SETTINGS[at].accept(value.unwrap_or(initial), initial)?;
        self.put(at, text, is_local || SETTINGS[at].name.starts_with(OF_TRANSACTION));
        Ok(())
    }

    fn put(&mut self, at: usize, text: String, is_local: bool) {
        if !is_local {
            self.now.lasting.put(at, text.clone());
        }
        self.now.current.put(at, text);
    }

    pub fn reset_all(&mut self) {
        for (at, _) in SETTINGS.iter().enumerate().filter(|(_, it)| !it.name.starts_with(OF_TRANSACTION)) {
            self.put(at, self.initial.texts[at].clone(), false);
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        self.now.clone()
    }

    pub fn restore(&mut self, snapshot: Snapshot) {
        self.now = snapshot;
    }

    pub fn end_transaction(&mut self, commits: bool) {
        if commits && !Arc::ptr_eq(&self.now.lasting, &self.committed) {
            self.committed = self.now.lasting.clone();
            for (from, setting) in SETTINGS.iter().enumerate() {
                if let Some(to) = setting.name.strip_prefix("default_").and_then(position) {
                    let text = self.committed.texts[from].clone();
                    self.committed.put(to, text);
                }
            }
        }
        self.now = Snapshot { current: self.committed.clone(), lasting: self.committed.clone() };
    }

    /// Returns the reported settings whose values the client does not know yet.
    pub fn take_changes(&mut self) -> Vec<(&'static str, &str)> {
        let current = &self.now.current;
        if self.reported.as_ref().is_some_and(|reported| Arc::ptr_eq(reported, current)) {
            return Vec::new();
        }
        let known = self.reported.replace(current.clone());
        let is_new = |at: usize| known.as_ref().is_none_or(|known| known.texts[at] != current.texts[at]);
        let changed = SETTINGS.iter().enumerate().filter(|(at, setting)| setting.is_reported && is_new(*at));
        changed.map(|(at, setting)| (setting.name, current.texts[at].as_str())).collect()
    }
}
