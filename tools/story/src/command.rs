//! Parses a story's commands. All are parsed before the first one runs.

use std::str::FromStr;

use logmill_catalog::Change;
use logmill_engine::Period;
use logmill_types::batch::Batch;
use logmill_types::jobs::Upstream;
use logmill_types::registry::SchemaKind;
use logmill_types::time::Millis;
use logmill_types::units::{excerpt, parse_duration, parse_time};
use logmill_types::{Error, Offset, Result};

use crate::node::{NOW, batch};

pub(crate) struct Records {
    pub topic: String,
    pub partition: u32,
    pub batch: Batch,
}

pub(crate) enum Command {
    Sql { script: String, shows_notices: bool },
    Rows { view: String, creation: Option<String> },
    Produce(Records),
    Encode(Records),
    Transact(String, Records),
    EndTxn { id: String, commit: bool },
    Schema { subject: String, kind: SchemaKind, text: String },
    Records(String),
    Decode(String),
    Counts(String),
    Status(String),
    History(String),
    Change(Change),
    Trim(String, Offset),
    Wait(String),
    Finish(String, Upstream),
    Until { job: String, text: String },
    Advance(Millis),
    Rescale(String, u32),
    Savepoint { job: String, name: String },
    Restore { job: String, name: String, parallelism: Option<u32> },
    Verify(String, Period),
}

const VERBS: &str = "sql, source, change, view, rows, produce, records, advance, wait, finish, until, counts, status, \
    pause, resume, skip, schema, encode, decode, transact, commit, abort, partitions, trim, rescale, savepoint, \
    restore, verify and history";

/// The unparsed rest of a command.
struct Words<'a>(&'a str);

impl<'a> Words<'a> {
    fn next(&mut self) -> Option<&'a str> {
        let (word, rest) = self.0.split_once(char::is_whitespace).unwrap_or((self.0, ""));
        self.0 = rest.trim_start();
        Some(word).filter(|word| !word.is_empty())
    }

    fn word(&mut self, what: &str) -> Result<String> {
        self.next().map(str::to_owned).ok_or_else(|| missing(what))
    }

    fn rest(&mut self, what: &str) -> Result<&'a str> {
        Some(std::mem::take(&mut self.0)).filter(|rest| !rest.is_empty()).ok_or_else(|| missing(what))
    }

    fn records(&mut self) -> Result<Records> {
        let target = self.word("a topic")?;
        let (topic, partition) = target.split_once('/').unwrap_or((&target, "0"));
        let records = self.rest("a record")?.split(";;").map(str::trim).map(|record| {
            // An arrow inside a JSON string is part of the value.
            let is_json = serde_json::from_str::<serde::de::IgnoredAny>(record).is_ok();
            let keyed = record.split_once(" => ").filter(|_| !is_json);
            let (key, value) = keyed.map_or((None, record), |(key, value)| (Some(key), value));
            (key, Some(value).filter(|value| *value != "null"))
        });
        Ok(Records { topic: topic.to_owned(), partition: number(partition)?, batch: batch(records, None) })
    }

    fn upstream(&mut self) -> Result<Upstream> {
        match self.next() {
            None => Ok(Upstream::Refuse),
            Some("--cascade") => Ok(Upstream::Finish),
            Some("--alone") => Ok(Upstream::Leave),
            Some(other) => Err(Error::invalid(format!("`{}` is neither --cascade nor --alone", excerpt(other)))),
        }
    }

    fn time(&mut self) -> Result<Option<Millis>> {
        self.next().map(|time| parse_time(time, NOW)).transpose()
    }
}

fn missing(what: &str) -> Error {
    Error::invalid(format!("the command lacks {what}"))
}

fn number<T: FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| Error::invalid(format!("`{}` is not a whole number", excerpt(text))))
}

impl Command {
    pub fn parse(text: &str, read: impl Fn(&str) -> Result<String>) -> Result<Self> {
        let (mut words, job, topic) = (Words(text), "a job", "a topic");
        let verb = words.word("a verb")?;
        let command = match verb.as_str() {
            "sql" | "change" => {
                Self::Sql { script: words.rest("a statement")?.to_owned(), shows_notices: verb == "change" }
            }
            "source" => Self::Sql { script: read(words.rest("a file")?)?, shows_notices: false },
            "view" => {
                let rest = words.rest("a name and a query")?;
                Self::Rows {
                    view: Words(rest).word("a name")?,
                    creation: Some(format!("CREATE MATERIALIZED VIEW {rest}")),
                }
            }
            "rows" => Self::Rows { view: words.word("a view")?, creation: None },
            "produce" => Self::Produce(words.records()?),
            "encode" => Self::Encode(words.records()?),
            "transact" => Self::Transact(words.word("an id")?, words.records()?),
            "commit" | "abort" => Self::EndTxn { id: words.word("an id")?, commit: verb == "commit" },
            "schema" => {
                let (subject, kind) = (words.word("a subject")?, words.word("a type")?.parse()?);
                Self::Schema { subject, kind, text: words.rest("the schema")?.to_owned() }
            }
            "records" => Self::Records(words.word(topic)?),
            "decode" => Self::Decode(words.word(topic)?),
            "counts" => Self::Counts(words.word(job)?),
            "status" => Self::Status(words.word(job)?),
            "history" => Self::History(words.word(job)?),
            "pause" => Self::Change(Change::PauseJob { name: words.word(job)? }),
            "resume" | "skip" => Self::Change(Change::ResumeJob { name: words.word(job)?, skip: verb == "skip" }),
            "partitions" => {
                let (name, partitions) = (words.word(topic)?, Some(number(&words.word("a number")?)?));
                Self::Change(Change::AlterTopic { name, partitions, config: Default::default() })
            }
            "trim" => Self::Trim(words.word(topic)?, number(&words.word("an offset")?)?),
            "wait" => Self::Wait(words.word(job)?),
            "finish" => Self::Finish(words.word(job)?, words.upstream()?),
            "until" => Self::Until { job: words.word(job)?, text: words.rest("a text")?.to_owned() },
            "advance" => Self::Advance(parse_duration(words.rest("a duration")?)?),
            "rescale" => Self::Rescale(words.word(job)?, number(&words.word("a parallelism")?)?),
            "savepoint" => Self::Savepoint { job: words.word(job)?, name: words.word("a name")? },
            "restore" => {
                let (job, name) = (words.word(job)?, words.word("a savepoint's name")?);
                Self::Restore { job, name, parallelism: words.next().map(number).transpose()? }
            }
            "verify" => Self::Verify(words.word(job)?, Period { from: words.time()?, until: words.time()? }),
            _ => {
                let problem = format!("`{}` is not a command", excerpt(&verb).escape_debug());
                return Err(Error::invalid(problem).with_help(format!("the commands are {VERBS}")));
            }
        };
        match words.next() {
            Some(surplus) => Err(Error::invalid(format!("`{}` is more than `{verb}` takes", excerpt(surplus)))),
            None => Ok(command),
        }
    }
}
