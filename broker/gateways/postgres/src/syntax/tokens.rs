//! Reads a statement one token at a time, so that the first word decides whether the rest is read at all.

use logmill_types::units::excerpt;

use crate::failure::{Failure, Outcome, state};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    Word(&'a str),
    QuotedName(String),
    String(String),
    Number(&'a str),
    Symbol(char),
    /// A quote or a comment that is not closed, or a string with an escape that is not valid.
    Malformed,
    End,
}

/// The text that has not been read yet.
#[derive(Clone, Copy)]
pub(super) struct Tokens<'a>(pub &'a str);

fn is_in_word(it: char) -> bool {
    it.is_ascii_alphanumeric() || it == '_' || !it.is_ascii()
}

impl<'a> Tokens<'a> {
    fn take_while(&mut self, is_part: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.find(|it| !is_part(it)).unwrap_or(self.0.len()));
        taken
    }

    fn next_char(&mut self) -> Option<char> {
        let next = self.0.chars().next()?;
        self.0 = &self.0[next.len_utf8()..];
        Some(next)
    }

    fn skip(&mut self, prefix: &str) -> bool {
        self.0.strip_prefix(prefix).map(|rest| self.0 = rest).is_some()
    }

    /// Skips spaces and comments. Returns `None` if a comment is not closed.
    fn skip_blanks(&mut self) -> Option<()> {
        let mut depth = 0;
        loop {
            if self.skip("/*") {
                depth += 1;
            } else if depth > 0 && self.skip("*/") {
                depth -= 1;
            } else if depth > 0 {
                self.next_char()?;
            } else if self.skip("--") {
                self.take_while(|it| it != '\n');
            } else if self.take_while(char::is_whitespace).is_empty() {
                return Some(());
            }
        }
    }

    /// Reads up to the closing quote. A doubled quote stands for itself.
    fn quoted(&mut self, quote: &str, has_escapes: bool) -> Option<String> {
        let mut text = Vec::new();
        loop {
            let mut ahead = *self;
            if ahead.skip(quote) {
                *self = ahead;
                if !self.0.starts_with(quote) {
                    return String::from_utf8(text).ok();
                }
            }
            match self.next_char()? {
                '\\' if has_escapes => self.escape(&mut text)?,
                next => text.extend_from_slice(next.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
    }

    /// Reads what follows a backslash in `E'…'`.
    fn escape(&mut self, text: &mut Vec<u8>) -> Option<()> {
        let digits = [("u", 4), ("U", 8)].into_iter().find(|(letter, _)| self.skip(letter)).map(|(_, digits)| digits);
        let character = match digits {
            Some(digits) => {
                let code;
                (code, self.0) = self.0.split_at_checked(digits)?;
                char::from_u32(u32::from_str_radix(code, 16).ok()?)?
            }
            None if self.0.starts_with(|it: char| it.is_ascii() && it != 'v') => {
                let (byte, length) = crate::copy::unescape(self.0.as_bytes())?;
                self.0 = &self.0[length..];
                text.push(byte);
                return Some(());
            }
            None => self.next_char()?,
        };
        text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        Some(())
    }

    /// Reads `$tag$…$tag$`, or else only the dollar sign.
    fn dollar_quoted(&mut self) -> Option<Token<'a>> {
        let mut ahead = Self(&self.0[1..]);
        let tag = ahead.take_while(is_in_word);
        if tag.starts_with(|it: char| it.is_ascii_digit()) || !ahead.skip("$") {
            return self.next_char().map(Token::Symbol);
        }
        let text;
        (text, self.0) = ahead.0.split_once(&self.0[..tag.len() + 2])?;
        Some(Token::String(text.to_owned()))
    }

    fn read(&mut self) -> Option<Token<'a>> {
        self.skip_blanks()?;
        let Some(first) = self.0.chars().next() else { return Some(Token::End) };
        match first {
            _ if self.skip("E'") || self.skip("e'") => self.quoted("'", true).map(Token::String),
            _ if self.skip("'") => self.quoted("'", false).map(Token::String),
            _ if self.skip("\"") => self.quoted("\"", false).map(Token::QuotedName),
            _ if self.skip("`") => self.quoted("`", false).map(Token::QuotedName),
            '$' => self.dollar_quoted(),
            '0'..='9' => Some(Token::Number(self.take_while(|it| it.is_ascii_digit() || it == '.'))),
            _ if is_in_word(first) => Some(Token::Word(self.take_while(|it| is_in_word(it) || it == '$'))),
            _ => self.next_char().map(Token::Symbol),
        }
    }

    pub fn next(&mut self) -> Token<'a> {
        self.read().unwrap_or_else(|| {
            self.0 = "";
            Token::Malformed
        })
    }

    /// Reads one token if `convert` accepts it.
    pub fn take<T>(&mut self, convert: impl FnOnce(Token<'a>) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        convert(ahead.next()).inspect(|_| *self = ahead)
    }

    /// Reads the keywords of `phrase` if all of them come next.
    pub fn keywords(&mut self, phrase: &str) -> bool {
        let mut ahead = *self;
        let is_next = |keyword: &str| matches!(ahead.next(), Token::Word(word) if word.eq_ignore_ascii_case(keyword));
        phrase.split(' ').all(is_next).then(|| *self = ahead).is_some()
    }

    /// Reads the first of the phrases that comes next.
    pub fn one_of(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.keywords(phrase))
    }

    pub fn symbol(&mut self, symbol: char) -> bool {
        self.take(|token| (token == Token::Symbol(symbol)).then_some(())).is_some()
    }

    pub fn is_at_end(&self) -> bool {
        Self(self.0).next() == Token::End
    }

    /// Reads a name, which is in lower case unless it is quoted.
    pub fn name(&mut self) -> Outcome<String> {
        let name = self.take(|token| match token {
            Token::Word(word) => Some(word.to_ascii_lowercase()),
            Token::QuotedName(name) => Some(name).filter(|name| !name.is_empty()),
            _ => None,
        });
        name.ok_or_else(|| self.expected("a name"))
    }

    /// Reads a name, a string or a number, as the value of a setting or an option.
    pub fn value(&mut self) -> Outcome<String> {
        let sign = if self.symbol('-') { "-" } else { (self.symbol('+'), "").1 };
        let value = self.take(|token| match token {
            Token::Number(number) => Some(format!("{sign}{number}")),
            _ if !sign.is_empty() => None,
            Token::Word(word) => Some(word.to_ascii_lowercase()),
            Token::QuotedName(text) | Token::String(text) => Some(text),
            _ => None,
        });
        value.ok_or_else(|| self.expected("a value"))
    }

    /// Reads one item or more, with `separator` between them.
    pub fn list<T>(&mut self, separator: char, item: impl Fn(&mut Self) -> Outcome<T>) -> Outcome<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.symbol(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn require(&mut self, phrase: &str) -> Outcome {
        if self.keywords(phrase) { Ok(()) } else { Err(self.expected(phrase)) }
    }

    pub fn require_symbol(&mut self, symbol: char) -> Outcome {
        if self.symbol(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    pub fn expected(&self, what: &str) -> Failure {
        let place = if self.is_at_end() { "the end".to_owned() } else { format!("`{}`", excerpt(self.0.trim())) };
        Failure::new(state::SYNTAX_ERROR, format!("syntax error at {place}: expected {what}"))
    }
}
