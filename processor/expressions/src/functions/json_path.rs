//! SQL's paths into JSON, such as `$.items[0].price`, without filters and methods.

use logmill_text::json::{Kind, Member, Token, members};

use crate::error::{Error, Result, quoted};

enum Step<'a> {
    Member(std::borrow::Cow<'a, str>),
    AnyMember,
    /// A range of elements, as its first and last position. Each counts from 0, or back from -1.
    Elements(i64, i64),
    AnyElement,
}

pub(super) struct Path<'a> {
    /// Whether a step that finds nothing is an error. A lax path also unwraps arrays, and wraps other values as arrays.
    is_strict: bool,
    steps: Vec<Step<'a>>,
}

pub(super) fn object_members<'a>(value: &Token<'a>) -> Option<Vec<Member<'a>>> {
    (value.kind == Kind::Nested).then(|| members(value.text, true))?
}

pub(super) fn elements<'a>(value: &Token<'a>) -> Option<Vec<Token<'a>>> {
    Some((value.kind == Kind::Nested).then(|| members(value.text, false))??.into_iter().map(|(_, item)| item).collect())
}

/// Returns the object's last member called `name`.
pub(super) fn member<'a>(value: &Token<'a>, name: &str) -> Option<Token<'a>> {
    object_members(value)?.into_iter().rfind(|(own, _)| own.to_str().is_some_and(|own| own == name)).map(|(_, it)| it)
}

fn position(text: &str) -> Option<i64> {
    match text.trim().strip_prefix("last").map(str::trim) {
        Some("") => Some(-1),
        Some(rest) => Some(-1 - i64::from(rest.strip_prefix('-')?.trim().parse::<u32>().ok()?)),
        None => text.trim().parse::<u32>().ok().map(i64::from),
    }
}

impl<'a> Step<'a> {
    /// The step that the text begins with, and what follows it.
    fn parse(text: &'a str) -> Option<(Self, &'a str)> {
        if let Some(rest) = text.strip_prefix(".*") {
            return Some((Self::AnyMember, rest));
        } else if let Some(rest) = text.strip_prefix("['") {
            return rest.split_once("']").map(|(name, rest)| (Self::Member(name.into()), rest));
        } else if let Some(rest) = text.strip_prefix('[') {
            let (inside, rest) = rest.split_once(']')?;
            let (first, last) = inside.split_once(" to ").unwrap_or((inside, inside));
            return Some((
                if inside.trim() == "*" { Self::AnyElement } else { Self::Elements(position(first)?, position(last)?) },
                rest,
            ));
        }
        let text = text.strip_prefix('.')?;
        if text.starts_with('"') {
            let mut scanner = logmill_text::json::Scanner::new(text.as_bytes());
            return Some((Self::Member(scanner.value(1).ok()?.to_str()?), &text[scanner.at..]));
        }
        let (name, rest) =
            text.split_at(text.find(|it: char| !it.is_alphanumeric() && !"_$-".contains(it)).unwrap_or(text.len()));
        (!name.is_empty()).then(|| (Self::Member(name.into()), rest))
    }
}

impl<'a> Path<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let parse = || {
            let (mode, mut rest) =
                text.split_once('$').filter(|(mode, _)| ["", "lax", "strict"].contains(&mode.trim()))?;
            let mut steps = Vec::new();
            while !rest.trim().is_empty() {
                let step;
                (step, rest) = Step::parse(rest.trim_start())?;
                steps.push(step);
            }
            Some(Self { is_strict: mode.trim() == "strict", steps })
        };
        let help = "Write $ and then .name, .\"name\", .*, [0], [last], [1 to 3] or [*]";
        parse().ok_or_else(|| Error::misuse(format!("{} is not a JSON path that can run here. {help}", quoted(text))))
    }

    /// Returns all values that the path matches, or `None` if the text is not JSON or a strict path fails.
    pub fn find<'j>(&self, json: &'j str) -> Option<Vec<Token<'j>>> {
        self.steps.iter().try_fold(vec![Token::parse(json.as_bytes())?], |values, step| {
            Some(values.iter().map(|value| self.follow(step, value)).collect::<Option<Vec<_>>>()?.concat())
        })
    }

    fn follow<'j>(&self, step: &Step<'_>, value: &Token<'j>) -> Option<Vec<Token<'j>>> {
        let of_object = |object: &Token<'j>| match step {
            Step::Member(name) => Some(vec![member(object, name)?]),
            _ => Some(object_members(object)?.into_iter().map(|(_, it)| it).collect()),
        };
        let items = || elements(value).or_else(|| (!self.is_strict).then(|| vec![*value]));
        match step {
            Step::Member(_) | Step::AnyMember if self.is_strict => of_object(value),
            Step::Member(_) | Step::AnyMember => Some(items()?.iter().filter_map(of_object).flatten().collect()),
            Step::AnyElement => items(),
            Step::Elements(first, last) => {
                let items = items()?;
                let [first, last] = [*first, *last].map(|at| if at < 0 { at + items.len() as i64 } else { at });
                let is_inside = 0 <= first && first <= last && last < items.len() as i64;
                let chosen = (0..).zip(items).filter(|(at, _)| (first..=last).contains(at)).map(|(_, item)| item);
                (is_inside || !self.is_strict).then(|| chosen.collect())
            }
        }
    }
}
