//! What the parser accepts: PostgreSQL's operators and their precedence, with Flink's and DuckDB's common additions.

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

#[derive(Debug)]
pub(super) struct LogmillDialect;

macro_rules! supports {
    ($($feature:ident),* $(,)?) => {$(
        fn $feature(&self) -> bool {
            true
        }
    )*};
}

impl Dialect for LogmillDialect {
    /// The parser turns some syntax on by the dialect's type.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_' || character == '$'
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        PostgreSqlDialect {}.prec_value(precedence)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        use Token::*;
        match parser.peek_token_ref().token {
            Tilde
            | TildeAsterisk
            | ExclamationMarkTilde
            | ExclamationMarkTildeAsterisk
            | DoubleTilde
            | DoubleTildeAsterisk
            | ExclamationMarkDoubleTilde
            | ExclamationMarkDoubleTildeAsterisk => Some(Ok(self.prec_value(Precedence::PgOther))),
            _ => PostgreSqlDialect {}.get_next_precedence(parser),
        }
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        if !parser.consume_token(&Token::Minus) {
            return super::json::parse_call(parser);
        }
        // A sign binds more tightly than `^`, so -2 ^ 2 is 4.
        let operand = parser.parse_subexpr(self.prec_value(Precedence::AtTz));
        Some(operand.map(|operand| Expr::UnaryOp { op: UnaryOperator::Minus, expr: operand.into() }))
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        let op = BinaryOperator::PGBitwiseXor;
        let xor = |right: Expr| Expr::BinaryOp { left: left.clone().into(), op, right: right.into() };
        parser.consume_token(&Token::Sharp).then(|| parser.parse_subexpr(precedence).map(xor))
    }

    supports! {
        allow_extract_custom, allow_extract_single_quotes, support_map_literal_syntax, supports_array_typedef_with_brackets,
        supports_bitwise_shift_operators, supports_comma_separated_trim, supports_comment_optimizer_hint,
        supports_dictionary_syntax, supports_filter_during_aggregation, supports_group_by_expr,
        supports_left_associative_joins_without_parens, supports_match_recognize, supports_named_fn_args_with_assignment_operator,
        supports_nested_comments, supports_parens_around_table_factor, supports_projection_trailing_commas,
        supports_select_wildcard_except, supports_select_wildcard_exclude, supports_select_wildcard_replace,
        supports_string_escape_constant, supports_unicode_string_literal, supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    }
}
