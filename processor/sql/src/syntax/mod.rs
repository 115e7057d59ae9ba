//! Parses statements. Queries are parsed by sqlparser, and the statements around them are parsed here.

mod columns;
mod dialect;
mod functions;
mod hints;
mod interval;
pub(crate) mod json;
mod keywords;
mod options;
mod rewrite;
mod rows;
mod sinks;
mod tokens;
mod windows;

pub(crate) use columns::{Declared, MAX_COLUMNS, TableBody};
use datafusion::sql::sqlparser::ast::{DataType, Query};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
pub(crate) use functions::CreateFunction;
pub(crate) use hints::{BROADCAST, broadcast_names};
pub(crate) use interval::to_millis as interval_millis;
use logmill_formats::ColumnType;
use logmill_types::units::excerpt;
use logmill_types::{Error, ErrorCode, Result, statements};
pub(crate) use options::Options;
pub(crate) use rewrite::rewrite_top_down;
pub(crate) use rows::{CreateIndex, Modify, Verb};
pub(crate) use sinks::CreateSink;
pub(crate) use tokens::{AS_OF, SUBQUERY, WITHIN};
pub(crate) use windows::{WindowCall, WindowData, WindowKind, plain_argument};

use crate::error::SqlResult;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Table,
    View,
    Job,
    Function,
    Sink,
    Secret,
    Index,
}

const KINDS: &str = "TABLE, MATERIALIZED VIEW, JOB, FUNCTION, SINK, SECRET or INDEX";

/// Clauses that PostgreSQL allows at the end of a statement, each with what to do instead.
const UNSUPPORTED_CLAUSES: [(&str, &str); 2] = [
    ("RETURNING", "leave it out, and SELECT the rows in the same transaction"),
    ("ON CONFLICT", "leave it out: INSERT replaces the row that has the same primary key"),
];

impl Kind {
    /// The words that name each kind in a statement. SHOW takes their plurals.
    const PHRASES: [(&str, Self); 8] = [
        ("TABLE", Self::Table),
        ("MATERIALIZED VIEW", Self::View),
        ("VIEW", Self::View),
        ("JOB", Self::Job),
        ("FUNCTION", Self::Function),
        ("SINK", Self::Sink),
        ("SECRET", Self::Secret),
        ("INDEX", Self::Index),
    ];

    pub fn noun(self) -> &'static str {
        ["table", "view", "job", "function", "sink", "secret", "index"][self as usize]
    }
}

#[derive(Clone)]
pub(crate) struct Insert {
    pub table: String,
    /// The target columns. An empty list means all of the table's columns.
    pub columns: Vec<String>,
    pub query: Box<Query>,
}

#[derive(Clone)]
pub(crate) enum JobBody {
    View(Box<Query>),
    Insert(Insert),
}

#[derive(Clone)]
pub(crate) struct CreateJob {
    pub name: String,
    pub if_not_exists: bool,
    pub or_replace: bool,
    pub options: Options,
    pub body: JobBody,
}

impl CreateJob {
    pub fn query(&self) -> &Query {
        match &self.body {
            JobBody::View(query) | JobBody::Insert(Insert { query, .. }) => query,
        }
    }

    pub fn kind(&self) -> Kind {
        if matches!(self.body, JobBody::View(_)) { Kind::View } else { Kind::Job }
    }
}

pub(crate) enum Explain {
    Query(Box<Query>),
    Create(CreateJob),
    Sink(CreateSink),
    Existing(String),
}

/// What DROP TABLE does with the table's topic.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TopicFate {
    Keep,
    Delete,
}

pub(crate) enum Statement {
    CreateTable { name: String, if_not_exists: bool, body: TableBody, options: Options },
    CreateJob(CreateJob),
    CreateFunction(CreateFunction),
    CreateSink(CreateSink),
    CreateSecret { name: String, value: String, if_not_exists: bool, replaces: bool },
    AddColumns { table: String, if_not_exists: bool, body: TableBody },
    SetOptions { table: String, options: Options },
    Swap { view: String, with: String, is_forced: bool },
    Insert(Insert),
    Modify(Modify),
    CreateIndex(CreateIndex),
    Subscribe { table: String, after: Option<String> },
    Wait(String),
    Select(Box<Query>),
    Explain(Explain),
    Show(Kind),
    Describe(String),
    Drop { kind: Kind, name: String, if_exists: bool, cascade: bool, topic: Option<TopicFate> },
}

pub(crate) fn parse(text: &str) -> Result<Statement> {
    let is_about_secret = || {
        let about = |it: &statements::Statement| it.names_a_secret() && !it.starts_with_keyword("SELECT");
        statements::split(text).iter().any(about)
    };
    parse_any(text).map_err(|error| if is_about_secret() { sinks::secret_usage() } else { error })
}

fn parse_any(text: &str) -> Result<Statement> {
    let mut words = Words::of(text)?;
    let statement = words.statement()?;
    if let Some((clause, help)) = UNSUPPORTED_CLAUSES.into_iter().find(|(clause, _)| words.sees(clause)) {
        let refusal = Error::invalid(format!("{clause} is not supported"));
        return Err(refusal.with_code(ErrorCode::Unsupported).with_help(help));
    }
    let _ = words.0.consume_token(&Token::SemiColon);
    if words.0.peek_token().token != Token::EOF {
        return Err(words.expected("the end of the statement"));
    }
    Ok(statement)
}

/// Parses the type in a CAST, which accepts the same type names as a column definition.
pub(crate) fn parse_type(written: &DataType) -> Result<ColumnType> {
    let mut words = Words::of(&written.to_string().replace('>', "> "))?;
    let kind = words.column_type(0).ok().filter(|_| words.0.peek_token().token == Token::EOF);
    kind.ok_or_else(|| {
        Error::invalid(format!("there is no type `{}`", excerpt(&written.to_string()))).with_help(columns::TYPES)
    })
}

/// Wraps the parser to read keywords as plain words, so that ours need not be in sqlparser's keyword list.
struct Words<'a>(Parser<'a>);

impl Words<'_> {
    fn of(text: &str) -> Result<Self> {
        Ok(Self(Parser::new(&dialect::LogmillDialect).with_tokens_with_locations(tokens::tokenize(text)?)))
    }

    fn sees(&self, phrase: &str) -> bool {
        keywords::sees_words(&self.0, phrase)
    }

    fn take(&mut self, phrase: &str) -> bool {
        keywords::take_words(&mut self.0, phrase)
    }

    fn expected(&self, what: &str) -> Error {
        let next = self.0.peek_token();
        Error::invalid(match next.token {
            Token::EOF => format!("syntax error: expected {what}, and the statement ended"),
            found => {
                format!("syntax error: expected {what}, found `{}`{}", excerpt(&found.to_string()), next.span.start)
            }
        })
        .with_code(ErrorCode::Syntax)
    }

    fn require(&mut self, phrase: &str) -> Result<()> {
        if self.take(phrase) { Ok(()) } else { Err(self.expected(phrase)) }
    }

    fn require_token(&mut self, token: &Token) -> Result<()> {
        if self.0.consume_token(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn name(&mut self) -> Result<String> {
        let is_schema =
            matches!(self.0.peek_token().token, Token::Word(word) if word.value.eq_ignore_ascii_case("public"));
        if is_schema && self.0.peek_nth_token(1).token == Token::Period {
            self.0.advance_token();
            self.0.advance_token();
        }
        let Token::Word(word) = self.0.peek_token().token else { return Err(self.expected("a name")) };
        self.0.advance_token();
        if [Token::Period, Token::Minus].contains(&self.0.peek_token().token) {
            return Err(self.expected("the name to end").with_help("put a name that has `.` or `-` in double quotes"));
        }
        Ok(word.value)
    }

    /// Parses a string literal. The error does not quote the token that it found, which may be a secret.
    fn quoted_text(&mut self, what: &str) -> Result<String> {
        match self.0.next_token().token {
            Token::SingleQuotedString(text) => Ok(text),
            _ => Err(Error::invalid(format!("syntax error: expected {what}"))),
        }
    }

    /// Parses `(item, item, …)`.
    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.require_token(&Token::LParen)?;
        let mut items = vec![item(self)?];
        while self.0.consume_token(&Token::Comma) && self.0.peek_token().token != Token::RParen {
            items.push(item(self)?);
        }
        if self.0.consume_token(&Token::RParen) { Ok(items) } else { Err(self.expected("`,` or `)`")) }
    }

    fn sees_query(&self) -> bool {
        let first = (0..).map(|at| self.0.peek_nth_token(at).token).find(|token| *token != Token::LParen);
        first.is_some_and(|first| ["SELECT", "WITH", "VALUES"].iter().any(|word| keywords::is_word(&first, word)))
    }

    fn query(&mut self) -> Result<Box<Query>> {
        self.0.parse_query().sql()
    }

    fn kind(&mut self) -> Option<Kind> {
        Kind::PHRASES.into_iter().find(|(phrase, _)| self.take(phrase)).map(|(_, kind)| kind)
    }

    fn statement(&mut self) -> Result<Statement> {
        if self.sees_query() {
            Ok(Statement::Select(self.query()?))
        } else if self.take("CREATE") {
            self.create()
        } else if self.take("ALTER") {
            self.alter()
        } else if self.sees("INSERT") {
            Ok(Statement::Insert(self.insert()?))
        } else if let Some(modify) = self.modify()? {
            Ok(Statement::Modify(modify))
        } else if self.take("SUBSCRIBE") {
            self.subscribe()
        } else if self.take("WAIT") {
            Ok(Statement::Wait(self.name_after_optional_kind()?))
        } else if self.take("SHOW INDEXES") {
            Ok(Statement::Show(Kind::Index))
        } else if self.take("EXPLAIN") {
            self.explain().map(Statement::Explain)
        } else if self.take("SHOW") {
            let kind = Kind::PHRASES.into_iter().find(|(phrase, _)| self.take(&format!("{phrase}S")));
            kind.map(|(_, kind)| Statement::Show(kind))
                .ok_or_else(|| self.expected("TABLES, VIEWS, JOBS, FUNCTIONS, SINKS, SECRETS or INDEXES"))
        } else if self.take("DESCRIBE") || self.take("DESC") {
            Ok(Statement::Describe(self.name_after_optional_kind()?))
        } else if self.take("DROP") {
            let kind = self.kind().ok_or_else(|| self.expected(KINDS))?;
            let (if_exists, name) = (self.take("IF EXISTS"), self.name()?);
            let cascade = !self.take("RESTRICT") && self.take("CASCADE");
            let fates = [("KEEP TOPIC", TopicFate::Keep), ("DELETE TOPIC", TopicFate::Delete)];
            let topic = fates.into_iter().find(|(phrase, _)| kind == Kind::Table && self.take(phrase));
            Ok(Statement::Drop { kind, name, if_exists, cascade, topic: topic.map(|(_, fate)| fate) })
        } else {
            Err(self.expected("SELECT, CREATE, ALTER, INSERT, UPDATE, DELETE, TRUNCATE, DROP, SHOW, DESCRIBE, EXPLAIN, SUBSCRIBE or WAIT"))
        }
    }

    fn name_after_optional_kind(&mut self) -> Result<String> {
        if matches!(self.0.peek_nth_token(1).token, Token::Word(_)) {
            self.kind();
        }
        self.name()
    }

    fn alter(&mut self) -> Result<Statement> {
        let Some(kind @ (Kind::Table | Kind::View)) = self.kind() else {
            return Err(self.expected("TABLE or MATERIALIZED VIEW"));
        };
        let name = self.name()?;
        if kind == Kind::View {
            self.require("SWAP WITH")
                .map_err(|error| error.with_help("CREATE OR REPLACE changes a view's query or options"))?;
            return Ok(Statement::Swap { view: name, with: self.name()?, is_forced: self.take("FORCE") });
        }
        if self.take("SET") {
            return Ok(Statement::SetOptions { table: name, options: self.option_list()? });
        }
        if !self.take("ADD") {
            return Err(self
                .expected("ADD or SET")
                .with_help("for any other change, create another table over its topic"));
        }
        self.take("COLUMN");
        let (if_not_exists, mut body) = (self.take("IF NOT EXISTS"), TableBody::default());
        if self.0.peek_token().token == Token::LParen {
            body = self.table_body()?;
        } else {
            self.column(&mut body)?;
        }
        Ok(Statement::AddColumns { table: name, if_not_exists, body })
    }

    fn create(&mut self) -> Result<Statement> {
        let or_replace = self.take("OR REPLACE");
        if self.sees("VIEW") {
            let help = "write CREATE MATERIALIZED VIEW: a view here is a job that keeps its result in a topic";
            return Err(self.expected("MATERIALIZED VIEW").with_help(help));
        }
        let kind = self.kind().ok_or_else(|| self.expected(KINDS))?;
        if or_replace && kind == Kind::Function {
            return Err(Error::invalid("a function cannot be replaced")
                .with_help("create another, and use it in CREATE OR REPLACE of each view"));
        }
        match kind {
            Kind::Function => return self.function().map(Statement::CreateFunction),
            Kind::Secret => return self.secret(or_replace),
            Kind::Sink => return self.sink(or_replace).map(Statement::CreateSink),
            Kind::Index if or_replace => {
                return Err(Error::invalid("an index cannot be replaced").with_help("drop it first"));
            }
            Kind::Index => return self.create_index().map(Statement::CreateIndex),
            Kind::Table | Kind::View | Kind::Job => {}
        }
        let (if_not_exists, name) = (self.if_not_exists(or_replace)?, self.name()?);
        if or_replace && kind == Kind::Table {
            return Err(Error::invalid("a table cannot be replaced")
                .with_help("use ALTER TABLE … ADD COLUMN, or drop it first"));
        }
        if kind == Kind::Table {
            let body = if self.sees("WITH") { TableBody::default() } else { self.table_body()? };
            return Ok(Statement::CreateTable { name, if_not_exists, body, options: self.options()? });
        }
        let options = self.options()?;
        self.require("AS")?;
        let body = if kind == Kind::View { JobBody::View(self.query()?) } else { JobBody::Insert(self.insert()?) };
        Ok(Statement::CreateJob(CreateJob { name, if_not_exists, or_replace, options, body }))
    }

    fn if_not_exists(&mut self, or_replace: bool) -> Result<bool> {
        match self.take("IF NOT EXISTS") {
            true if or_replace => {
                Err(Error::invalid("OR REPLACE and IF NOT EXISTS say the opposite").with_help("leave one out"))
            }
            is_given => Ok(is_given),
        }
    }

    fn insert(&mut self) -> Result<Insert> {
        self.require("INSERT INTO")?;
        let table = self.name()?;
        let has_columns = self.0.peek_token().token == Token::LParen && !self.sees_query();
        let columns = if has_columns { self.list(Self::name)? } else { Vec::new() };
        Ok(Insert { table, columns, query: self.query()? })
    }

    fn explain(&mut self) -> Result<Explain> {
        self.take("PLAN FOR");
        if self.sees_query() {
            return Ok(Explain::Query(self.query()?));
        }
        if !self.take("CREATE") {
            return Ok(Explain::Existing(self.name_after_optional_kind()?));
        }
        match self.create()? {
            Statement::CreateJob(create) => Ok(Explain::Create(create)),
            Statement::CreateSink(create) => Ok(Explain::Sink(create)),
            _ => {
                Err(Error::invalid("that has no plan to explain").with_help("EXPLAIN a query, a view, a job or a sink"))
            }
        }
    }
}
