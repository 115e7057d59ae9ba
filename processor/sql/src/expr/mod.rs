//! The stored form of a job's expression. Its nodes are in postfix order, so storing and combining need no recursion.

mod calc;
pub(crate) mod convert;
pub(crate) mod types;

use arrow::datatypes::DataType;
use datafusion::common::Column as DfColumn;
use datafusion::logical_expr::{self as df, Operator};
use logmill_expressions::library;
use logmill_formats::ColumnType;
use logmill_types::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

pub(crate) use self::calc::{Calc, Calculated};
use self::types::{Constant, Type};
use crate::functions::{BASE, LibraryCall, StepClock};
use crate::user_functions::Declaration;

/// The size limit of an expression. Inlining a subquery's columns can double an expression at each level of nesting.
const MAX_NODES: usize = 10_000;

pub(crate) const OPERATORS: [(&str, Operator); 29] = [
    ("=", Operator::Eq),
    ("<>", Operator::NotEq),
    ("<", Operator::Lt),
    ("<=", Operator::LtEq),
    (">", Operator::Gt),
    (">=", Operator::GtEq),
    ("+", Operator::Plus),
    ("-", Operator::Minus),
    ("*", Operator::Multiply),
    ("/", Operator::Divide),
    ("%", Operator::Modulo),
    ("and", Operator::And),
    ("or", Operator::Or),
    ("is distinct from", Operator::IsDistinctFrom),
    ("is not distinct from", Operator::IsNotDistinctFrom),
    ("~", Operator::RegexMatch),
    ("~*", Operator::RegexIMatch),
    ("!~", Operator::RegexNotMatch),
    ("!~*", Operator::RegexNotIMatch),
    ("~~", Operator::LikeMatch),
    ("~~*", Operator::ILikeMatch),
    ("!~~", Operator::NotLikeMatch),
    ("!~~*", Operator::NotILikeMatch),
    ("&", Operator::BitwiseAnd),
    ("|", Operator::BitwiseOr),
    ("^", Operator::BitwiseXor),
    (">>", Operator::BitwiseShiftRight),
    ("<<", Operator::BitwiseShiftLeft),
    ("||", Operator::StringConcat),
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Node {
    Column(usize),
    Constant(Constant),
    Now,
    /// A binary operator, identified by its name in `OPERATORS`.
    Binary(String),
    Not,
    Negate,
    IsNull,
    Between,
    Like {
        ignore_case: bool,
        escape: Option<char>,
        similar: bool,
    },
    Cast {
        to: Type,
        null_on_error: bool,
    },
    /// An IN list. Its items follow the value that is searched for.
    In {
        items: usize,
    },
    Case {
        has_operand: bool,
        branches: usize,
        has_else: bool,
    },
    /// One of DataFusion's functions.
    Call {
        function: String,
        arguments: usize,
        random: bool,
    },
    User(Box<Declaration>),
    /// One of our own functions, by its id.
    Library {
        function: String,
        arguments: usize,
        returns: ColumnType,
    },
}

impl Node {
    fn operands(&self) -> usize {
        match self {
            Self::Column(_) | Self::Constant(_) | Self::Now => 0,
            Self::Not | Self::Negate | Self::IsNull | Self::Cast { .. } => 1,
            Self::Binary(_) | Self::Like { .. } => 2,
            Self::Between => 3,
            Self::In { items } => 1 + items,
            Self::Case { has_operand, branches, has_else } => {
                2 * branches + usize::from(*has_operand) + usize::from(*has_else)
            }
            Self::Call { arguments, .. } | Self::Library { arguments, .. } => *arguments,
            Self::User(declared) => declared.parameters.len(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Expr(Vec<Node>);

impl Expr {
    pub(crate) fn column(at: usize) -> Self {
        Self(vec![Node::Column(at)])
    }

    pub(crate) fn new(operands: impl IntoIterator<Item = Self>, node: Node) -> Result<Self> {
        let nodes: Vec<_> =
            operands.into_iter().flat_map(|operand| operand.0).chain([node]).take(MAX_NODES + 1).collect();
        if nodes.len() > MAX_NODES {
            return Err(Error::new(ErrorKind::TooLarge, format!("an expression has more than {MAX_NODES} parts"))
                .with_help("split the query into views"));
        }
        Ok(Self(nodes))
    }

    pub(crate) fn null(of: &DataType) -> Result<Self> {
        Self::new([], Node::Constant(Constant::Null(Type::of(of)?)))
    }

    pub(crate) fn cast(self, from: &DataType, to: &DataType) -> Result<Self> {
        if from == to { Ok(self) } else { Self::new([self], Node::Cast { to: Type::of(to)?, null_on_error: false }) }
    }

    /// Casts a stored value back to the type that the query expects.
    pub(crate) fn restore(self, stored: &DataType, to: &DataType) -> Result<Self> {
        if to.is_null() { Self::null(to) } else { self.cast(stored, to) }
    }

    /// Whether it is a column that is cast to this type.
    pub(crate) fn is_column_as(&self, kind: &DataType) -> bool {
        matches!(&self.0[..], [Node::Column(_), Node::Cast { to, .. }] if Type::of(kind).is_ok_and(|kind| kind == *to))
    }

    /// Returns the column's position if the expression is a bare column.
    pub fn as_column(&self) -> Option<usize> {
        if let [Node::Column(at)] = self.0[..] { Some(at) } else { None }
    }

    /// Returns the expression without its outermost cast, if it has one.
    pub(crate) fn uncast(&self) -> Self {
        Self(self.0[..self.0.len() - usize::from(matches!(self.0.last(), Some(Node::Cast { .. })))].to_vec())
    }

    pub(crate) fn between(self, low: i64, high: i64) -> Result<Self> {
        let constant = |value: i64| Self::new([], Node::Constant(Constant::of(&value.into())?));
        Self::new([self, constant(low)?, constant(high)?], Node::Between)
    }

    /// Whether it is `now()`, in any type.
    pub(crate) fn is_now(&self) -> bool {
        self.0.first() == Some(&Node::Now)
            && self.0[1..].iter().all(|node| matches!(node, Node::Cast { to: Type::Timestamp { .. }, .. }))
    }

    /// Returns the expression with each column replaced by the expression that computes it.
    pub fn over(&self, columns: &[Option<Self>]) -> Result<Self> {
        let replaced = |node: &Node| match node {
            Node::Column(at) => columns.get(*at).cloned().flatten().ok_or_else(malformed),
            other => Ok(Self(vec![other.clone()])),
        };
        let mut parts = self.0.iter().map(replaced).collect::<Result<Vec<_>>>()?;
        let last = parts.last_mut().and_then(|last| last.0.pop()).ok_or_else(malformed)?;
        Self::new(parts, last)
    }

    /// Returns the condition and the value of `CASE WHEN condition THEN value END`.
    pub fn as_guarded(&self) -> Option<(Self, Self)> {
        let (Node::Case { has_operand: false, branches: 1, has_else: false }, operands) = self.0.split_last()? else {
            return None;
        };
        let mut missing = 1;
        let value = operands.iter().rposition(|node| {
            missing = missing + node.operands() - 1;
            missing == 0
        })?;
        Some((Self(operands[..value].to_vec()), Self(operands[value..].to_vec())))
    }

    /// Returns the expression with each `now()` replaced by `column`.
    pub fn with_now_in(&self, column: usize) -> Self {
        Self(self.0.iter().map(|node| if *node == Node::Now { Node::Column(column) } else { node.clone() }).collect())
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.0.iter().filter_map(|node| if let Node::Column(at) = node { Some(*at) } else { None })
    }

    pub(crate) fn is_constant_value(&self) -> bool {
        matches!(self.0[..], [Node::Constant(Constant::Text(..))])
    }

    pub fn columns_mut(&mut self) -> impl Iterator<Item = &mut usize> {
        self.0.iter_mut().filter_map(|node| if let Node::Column(at) = node { Some(at) } else { None })
    }

    /// Whether two evaluations in one step can differ.
    pub(crate) fn is_random(&self) -> bool {
        self.0.iter().any(|node| match node {
            Node::Call { random, .. } => *random,
            Node::User(declared) => declared.is_volatile,
            _ => false,
        })
    }

    pub fn is_deterministic(&self) -> bool {
        !self.is_random() && !self.0.contains(&Node::Now)
    }

    /// Converts the expression to DataFusion's form. `names` gives the name of each column.
    pub fn to_datafusion(&self, names: &[String], clock: &StepClock) -> Result<df::Expr> {
        let mut stack = Stack(Vec::new());
        for node in &self.0 {
            let expr = stack.build(node, names, clock)?;
            stack.0.push(expr);
        }
        stack.pop().map(|expr| *expr)
    }
}

struct Stack(Vec<df::Expr>);

fn malformed() -> Error {
    Error::internal("the plan has a malformed expression")
}

fn unknown(function: &str) -> Error {
    Error::invalid(format!("this version has no function `{function}`"))
}

impl Stack {
    fn pop(&mut self) -> Result<Box<df::Expr>> {
        self.0.pop().map(Box::new).ok_or_else(malformed)
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<df::Expr>> {
        Ok(self.0.split_off(self.0.len().checked_sub(count).ok_or_else(malformed)?))
    }

    fn pop_pair(&mut self) -> Result<(Box<df::Expr>, Box<df::Expr>)> {
        let second = self.pop()?;
        Ok((self.pop()?, second))
    }

    fn build(&mut self, node: &Node, names: &[String], clock: &StepClock) -> Result<df::Expr> {
        Ok(match node {
            Node::Column(at) => df::Expr::Column(DfColumn::new_unqualified(names.get(*at).ok_or_else(malformed)?)),
            Node::Constant(constant) => df::lit(constant.scalar()?),
            Node::Now => clock.call(),
            Node::Binary(name) => {
                let (_, op) = OPERATORS.iter().find(|(known, _)| known == name).ok_or_else(malformed)?;
                let (left, right) = self.pop_pair()?;
                df::Expr::BinaryExpr(df::BinaryExpr::new(left, *op, right))
            }
            Node::Not => df::Expr::Not(self.pop()?),
            Node::Negate => df::Expr::Negative(self.pop()?),
            Node::IsNull => df::Expr::IsNull(self.pop()?),
            Node::Between => {
                let (low, high) = self.pop_pair()?;
                self.pop()?.between(*low, *high)
            }
            Node::Like { ignore_case, escape, similar } => {
                let (text, pattern) = self.pop_pair()?;
                let like = df::Like::new(false, text, pattern, *escape, *ignore_case);
                if *similar { df::Expr::SimilarTo(like) } else { df::Expr::Like(like) }
            }
            Node::Cast { to, null_on_error: false } => df::cast(*self.pop()?, to.arrow()?),
            Node::Cast { to, null_on_error: true } => df::try_cast(*self.pop()?, to.arrow()?),
            Node::In { items } => {
                let items = self.pop_many(*items)?;
                self.pop()?.in_list(items, false)
            }
            Node::Case { has_operand, branches, has_else } => {
                let otherwise = has_else.then(|| self.pop()).transpose()?;
                let mut branches = (0..*branches).map(|_| self.pop_pair()).collect::<Result<Vec<_>>>()?;
                branches.reverse();
                df::Expr::Case(df::Case::new(has_operand.then(|| self.pop()).transpose()?, branches, otherwise))
            }
            Node::Call { function, arguments, .. } if let Some(known) = BASE.scalar_functions().get(function) => {
                known.call(self.pop_many(*arguments)?)
            }
            // The first release stored `split_index` as a DataFusion function.
            Node::Call { function, arguments, .. } => {
                let known = library().named(function).first().ok_or_else(|| unknown(function))?;
                LibraryCall::expr(known, ColumnType::String, self.pop_many(*arguments)?)
            }
            Node::Library { function, arguments, returns } => {
                let known = library().with_id(function).ok_or_else(|| unknown(function))?;
                LibraryCall::expr(known, returns.clone(), self.pop_many(*arguments)?)
            }
            Node::User(declared) => declared.function().call(self.pop_many(declared.parameters.len())?),
        })
    }
}
