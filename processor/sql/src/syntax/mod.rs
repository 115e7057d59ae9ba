//! Parses statements. Queries are parsed by sqlparser, and the statements around them are parsed here.

mod alter;
mod columns;
mod create;
mod definition;
mod dialect;
mod functions;
mod hints;
mod interval;
pub(crate) mod json;
mod keywords;
mod options;
mod references;
mod rewrite;
mod rows;
mod sinks;
mod tokens;
mod windows;

pub(crate) use alter::SetOptions;
pub(crate) use columns::{Declared, MAX_COLUMNS, TableBody};
pub(crate) use create::{CreateJob, CreateTable, JobBody, NamedQuery};
use datafusion::sql::sqlparser::ast::{DataType, Expr, Query};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
pub(crate) use definition::{Definition, quote_name, quote_text};
pub(crate) use functions::CreateFunction;
pub(crate) use hints::{BROADCAST, broadcast_names};
pub(crate) use interval::to_millis as interval_millis;
use logmill_formats::ColumnType;
use logmill_types::units::excerpt;
use logmill_types::{Error, ErrorCode, Result, statements};
pub(crate) use options::Options;
pub(crate) use references::{tables_read, with_table_renamed};
pub(crate) use rewrite::rewrite_top_down;
pub(crate) use rows::{CreateIndex, Modify, Verb};
pub(crate) use sinks::CreateSink;
pub(crate) use tokens::{AS_OF, SUBQUERY, WITHIN};
pub(crate) use windows::{WindowCall, WindowData, WindowKind, plain_argument};

use crate::error::SqlResult;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Table,
    MaterializedView,
    Job,
    Function,
    Sink,
    Secret,
    Index,
    View,
}

const KINDS: &str = "TABLE, VIEW, MATERIALIZED VIEW, JOB, FUNCTION, SINK, SECRET or INDEX";

/// Clauses that PostgreSQL allows at the end of a statement, each with what to do instead.
const UNSUPPORTED_CLAUSES: [(&str, &str); 2] = [
    ("RETURNING", "leave it out, and SELECT the rows in the same transaction"),
    ("ON CONFLICT", "leave it out: INSERT replaces the row that has the same primary key"),
];

impl Kind {
    /// The words that name each kind in a statement. SHOW takes their plurals.
    const PHRASES: [(&str, Self); 8] = [
        ("TABLE", Self::Table),
        ("MATERIALIZED VIEW", Self::MaterializedView),
        ("VIEW", Self::View),
        ("JOB", Self::Job),
        ("FUNCTION", Self::Function),
        ("SINK", Self::Sink),
        ("SECRET", Self::Secret),
        ("INDEX", Self::Index),
    ];

    pub fn noun(self) -> &'static str {
        ["table", "view", "job", "function", "sink", "secret", "index", "view"][self as usize]
    }

    pub fn phrase(self) -> &'static str {
        Self::PHRASES.iter().find(|(_, kind)| *kind == self).map_or("", |(phrase, _)| phrase)
    }
}

#[derive(Clone)]
pub(crate) struct Insert {
    pub table: String,
    /// The target columns. An empty list means all of the table's columns.
    pub columns: Vec<String>,
    pub query: Box<Query>,
}

pub(crate) enum Explain {
    Query(Box<Query>),
    Create(CreateJob),
    Sink(CreateSink),
    Existing(String),
    AnalyzeJob(String),
    AnalyzeQuery(Box<Query>),
    Apply { script: String, prunes: bool },
}

/// What DROP TABLE does with the table's topic.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TopicFate {
    Keep,
    Delete,
}

pub(crate) enum Statement {
    CreateTable(CreateTable),
    CreateTableAs(NamedQuery),
    CreateView(NamedQuery),
    CreateJob(CreateJob),
    CreateFunction(CreateFunction),
    CreateSink(CreateSink),
    CreateSecret {
        name: String,
        value: String,
        if_not_exists: bool,
        replaces: bool,
    },
    AddColumns {
        table: String,
        if_not_exists: bool,
        body: TableBody,
    },
    SetOptions(SetOptions),
    Rename {
        kind: Kind,
        from: String,
        to: String,
    },
    Erase {
        table: String,
        condition: Box<Expr>,
    },
    Swap {
        view: String,
        with: String,
        is_forced: bool,
    },
    Insert(Insert),
    Modify(Modify),
    CreateIndex(CreateIndex),
    Subscribe {
        table: String,
        after: Option<String>,
    },
    Wait(String),
    Select(Box<Query>),
    Explain(Explain),
    Show(Kind),
    ShowCreate(Kind, String),
    /// Without a name, it asks for everything.
    ShowLineage {
        of: Option<(String, Option<String>)>,
        is_downstream: bool,
    },
    Describe(String),
    Drop {
        kind: Kind,
        name: String,
        if_exists: bool,
        cascade: bool,
        topic: Option<TopicFate>,
    },
}

impl Statement {
    /// Returns the query of a view or a job.
    pub fn defining_query(&self) -> Option<&Query> {
        match self {
            Self::CreateJob(create) => Some(create.query()),
            Self::CreateView(create) => Some(&create.query),
            _ => None,
        }
    }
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
    let _ = words.parser.consume_token(&Token::SemiColon);
    if words.parser.peek_token().token != Token::EOF {
        return Err(words.expected("the end of the statement"));
    }
    Ok(statement)
}

/// Parses the type in a CAST, which accepts the same type names as a column definition.
pub(crate) fn parse_type(written: &DataType) -> Result<ColumnType> {
    let mut words = Words::of(&written.to_string().replace('>', "> "))?;
    let kind = words.column_type(0).ok().filter(|_| words.parser.peek_token().token == Token::EOF);
    kind.ok_or_else(|| {
        Error::invalid(format!("there is no type `{}`", excerpt(&written.to_string()))).with_help(columns::TYPES)
    })
}

/// Wraps the parser to read keywords as plain words, so that ours need not be in sqlparser's keyword list.
struct Words<'a> {
    parser: Parser<'a>,
}

impl Words<'_> {
    fn of(text: &str) -> Result<Self> {
        Ok(Self { parser: Parser::new(&dialect::LogmillDialect).with_tokens_with_locations(tokens::tokenize(text)?) })
    }

    fn sees(&self, phrase: &str) -> bool {
        keywords::sees_words(&self.parser, phrase)
    }

    fn take(&mut self, phrase: &str) -> bool {
        keywords::take_words(&mut self.parser, phrase)
    }

    fn expected(&self, what: &str) -> Error {
        let next = self.parser.peek_token();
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
        if self.parser.consume_token(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    /// Skips the database and the schema, which are the same for every table.
    fn skip_schema(&mut self) {
        let is = |at: usize, name: &str| {
            matches!(self.parser.peek_nth_token(at).token, Token::Word(word) if word.value.eq_ignore_ascii_case(name))
                && self.parser.peek_nth_token(at + 1).token == Token::Period
        };
        let tokens = if is(0, "logmill") && is(2, "public") { 4 } else { 2 * usize::from(is(0, "public")) };
        (0..tokens).for_each(|_| self.parser.advance_token());
    }

    fn word(&mut self) -> Result<String> {
        let Token::Word(word) = self.parser.peek_token().token else { return Err(self.expected("a name")) };
        self.parser.advance_token();
        Ok(word.value)
    }

    fn name(&mut self) -> Result<String> {
        self.skip_schema();
        let name = self.word()?;
        if [Token::Period, Token::Minus].contains(&self.parser.peek_token().token) {
            return Err(self.expected("the name to end").with_help("put a name that has `.` or `-` in double quotes"));
        }
        Ok(name)
    }

    /// Parses a string literal. The error does not quote the token that it found, which may be a secret.
    fn quoted_text(&mut self, what: &str) -> Result<String> {
        match self.parser.next_token().token {
            Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => Ok(text),
            Token::DollarQuotedString(text) => Ok(text.value),
            _ => Err(Error::invalid(format!("syntax error: expected {what}"))),
        }
    }

    /// Parses `(item, item, …)`.
    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.require_token(&Token::LParen)?;
        let mut items = vec![item(self)?];
        while self.parser.consume_token(&Token::Comma) && self.parser.peek_token().token != Token::RParen {
            items.push(item(self)?);
        }
        if self.parser.consume_token(&Token::RParen) { Ok(items) } else { Err(self.expected("`,` or `)`")) }
    }

    fn sees_query(&self) -> bool {
        let first = (0..).map(|at| self.parser.peek_nth_token(at).token).find(|token| *token != Token::LParen);
        first.is_some_and(|first| ["SELECT", "WITH", "VALUES"].iter().any(|word| keywords::is_word(&first, word)))
    }

    fn query(&mut self) -> Result<Box<Query>> {
        self.parser.parse_query().sql()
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
        } else if self.take("COMMENT ON") {
            self.comment()
        } else if self.take("ERASE FROM") {
            let table = self.name()?;
            self.require("WHERE")?;
            Ok(Statement::Erase { table, condition: Box::new(self.parser.parse_expr().sql()?) })
        } else if self.sees("INSERT") {
            Ok(Statement::Insert(self.insert()?))
        } else if let Some(modify) = self.modify()? {
            Ok(Statement::Modify(modify))
        } else if self.take("SUBSCRIBE") {
            self.subscribe()
        } else if self.take("WAIT") || self.take("REFRESH") {
            Ok(Statement::Wait(self.name_after_optional_kind()?))
        } else if self.take("EXPLAIN") {
            self.explain().map(Statement::Explain)
        } else if self.take("SHOW") {
            self.show()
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
            Err(self.expected("SELECT, CREATE, ALTER, INSERT, UPDATE, DELETE, TRUNCATE, ERASE, DROP, COMMENT ON, SHOW, DESCRIBE, EXPLAIN, SUBSCRIBE or WAIT"))
        }
    }

    fn show(&mut self) -> Result<Statement> {
        if self.take("CREATE") {
            let kind = self.kind().filter(|kind| !matches!(kind, Kind::Function | Kind::Secret | Kind::Index));
            let kind = kind.ok_or_else(|| self.expected("TABLE, VIEW, MATERIALIZED VIEW, JOB or SINK"))?;
            return Ok(Statement::ShowCreate(kind, self.name()?));
        } else if self.take("LINEAGE") {
            let is_named = matches!(self.parser.peek_token().token, Token::Word(_));
            let of = is_named.then(|| self.table_and_column()).transpose()?;
            return Ok(Statement::ShowLineage { of, is_downstream: self.take("DOWNSTREAM") });
        } else if self.take("INDEXES") {
            return Ok(Statement::Show(Kind::Index));
        }
        let kind = Kind::PHRASES.into_iter().find(|(phrase, _)| self.take(&format!("{phrase}S")));
        kind.map(|(_, kind)| Statement::Show(kind))
            .ok_or_else(|| self.expected("TABLES, VIEWS, JOBS, FUNCTIONS, SINKS, SECRETS, INDEXES, CREATE or LINEAGE"))
    }

    fn name_after_optional_kind(&mut self) -> Result<String> {
        if matches!(self.parser.peek_nth_token(1).token, Token::Word(_)) {
            self.kind();
        }
        self.name()
    }

    fn insert(&mut self) -> Result<Insert> {
        self.require("INSERT INTO")?;
        let table = self.name()?;
        let has_columns = self.parser.peek_token().token == Token::LParen && !self.sees_query();
        let columns = if has_columns { self.list(Self::name)? } else { Vec::new() };
        Ok(Insert { table, columns, query: self.query()? })
    }

    fn explain(&mut self) -> Result<Explain> {
        let is_followed = ![Token::EOF, Token::SemiColon].contains(&self.parser.peek_nth_token(1).token);
        if is_followed && self.take("APPLY") {
            return Ok(Explain::Apply { script: self.quoted_text("a script in quotes")?, prunes: self.take("PRUNE") });
        } else if is_followed && self.take("ANALYZE") {
            let is_query = self.sees_query();
            return if is_query {
                self.query().map(Explain::AnalyzeQuery)
            } else {
                self.name_after_optional_kind().map(Explain::AnalyzeJob)
            };
        }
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
