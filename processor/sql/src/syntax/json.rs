//! Parses SQL's JSON functions, whose clauses sqlparser lacks. Each clause becomes a named argument.

use datafusion::sql::sqlparser::ast::{
    CastKind, Expr, Function, FunctionArg, FunctionArgOperator, FunctionArgumentList, FunctionArguments, Ident, Value,
};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::keywords::{is_word, take_words};

type Parsed<T> = Result<T, ParserError>;

/// The names of the arguments. The value of `RETURNING` is a NULL of that type. The value of `ON EMPTY` or `ON ERROR`
/// is the default, or else the name `error`.
pub(crate) const RETURNING: &str = "returning";
pub(crate) const ON_EMPTY: &str = "on empty";
pub(crate) const ON_ERROR: &str = "on error";
pub(crate) const WRAPPER: &str = "wrapper";
pub(crate) const KEEPS_NULLS: &str = "null on null";

pub(super) fn parse_call(parser: &mut Parser) -> Option<Parsed<Expr>> {
    let names = ["json_value", "json_query", "json_exists", "json_object", "json_array"];
    let name = names.into_iter().find(|name| is_word(&parser.peek_token_ref().token, name))?;
    (parser.peek_nth_token_ref(1).token == Token::LParen).then(|| call(parser, name))
}

fn call(parser: &mut Parser, name: &str) -> Parsed<Expr> {
    let (written, mut args) = (parser.parse_identifier()?, Vec::new());
    parser.expect_token(&Token::LParen)?;
    while parser.peek_token_ref().token != Token::RParen && (args.is_empty() || parser.consume_token(&Token::Comma)) {
        if name == "json_object" {
            let is_column = is_word(&parser.peek_nth_token_ref(1).token, "VALUE")
                || parser.peek_nth_token_ref(1).token == Token::Colon;
            let _ = is_column || take_words(parser, "KEY");
            args.push(FunctionArg::Unnamed(parser.parse_expr()?.into()));
            if !take_words(parser, "VALUE") {
                parser.expect_token(&Token::Colon)?;
            }
        }
        args.push(FunctionArg::Unnamed(parser.parse_expr()?.into()));
    }
    while !parser.consume_token(&Token::RParen) {
        let (name, value) = clause(parser)?;
        let name = Ident::with_quote('"', name);
        args.push(FunctionArg::Named { name, arg: value.into(), operator: FunctionArgOperator::RightArrow });
    }
    Ok(Expr::Function(Function {
        name: written.into(),
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    }))
}

fn clause(parser: &mut Parser) -> Parsed<(&'static str, Expr)> {
    let text = |text: &str| Expr::value(Value::SingleQuotedString(text.to_owned()));
    let wrappers = [
        ("WITHOUT", "never"),
        ("WITH CONDITIONAL", "conditional"),
        ("WITH UNCONDITIONAL", "always"),
        ("WITH", "always"),
    ];
    if let Some((_, wrapper)) = wrappers.into_iter().find(|(words, _)| take_words(parser, words)) {
        let is_wrapper = take_words(parser, "ARRAY WRAPPER") || take_words(parser, "WRAPPER");
        return if is_wrapper { Ok((WRAPPER, text(wrapper))) } else { parser.expected("WRAPPER", parser.peek_token()) };
    } else if let Some(at) = ["ABSENT ON NULL", "NULL ON NULL"].into_iter().position(|words| take_words(parser, words))
    {
        return Ok((KEEPS_NULLS, Expr::value(Value::Boolean(at == 1))));
    } else if take_words(parser, "RETURNING") {
        let (expr, data_type) = (Expr::value(Value::Null).into(), parser.parse_data_type()?);
        return Ok((RETURNING, Expr::Cast { kind: CastKind::Cast, expr, data_type, format: None }));
    }
    let behaviours = [
        ("NULL", Expr::value(Value::Null)),
        ("UNKNOWN", Expr::value(Value::Null)),
        ("TRUE", Expr::value(Value::Boolean(true))),
        ("FALSE", Expr::value(Value::Boolean(false))),
        ("EMPTY OBJECT", text("{}")),
        ("EMPTY ARRAY", text("[]")),
        ("ERROR", Expr::Identifier(Ident::new("error"))),
    ];
    let value = match behaviours.into_iter().find(|(words, _)| take_words(parser, words)) {
        Some((_, value)) => value,
        None if take_words(parser, "DEFAULT") => Expr::Nested(parser.parse_expr()?.into()),
        None => return parser.expected("`)`", parser.peek_token()),
    };
    match [ON_EMPTY, ON_ERROR].into_iter().find(|words| take_words(parser, words)) {
        Some(name) => Ok((name, value)),
        None => parser.expected("ON EMPTY or ON ERROR", parser.peek_token()),
    }
}
