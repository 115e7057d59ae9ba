//! Splits a SQL script at the semicolons outside its quotes and comments.

#[derive(Debug, PartialEq, Eq)]
pub struct Statement<'a> {
    /// The statement's text, without leading comments or the semicolon.
    pub text: &'a str,
    /// The line of the script on which it starts, from 1.
    pub line: usize,
    /// Whether a semicolon ended it.
    pub terminated: bool,
}

impl Statement<'_> {
    pub fn starts_with_keyword(&self, keyword: &str) -> bool {
        self.text.get(..keyword.len()).is_some_and(|start| start.eq_ignore_ascii_case(keyword))
    }

    /// Whether it may hold a secret, and so must be kept out of messages and histories.
    pub fn names_a_secret(&self) -> bool {
        let before_text = self.text.split('\'').next().unwrap_or_default();
        before_text.split_whitespace().take(4).any(|word| word.eq_ignore_ascii_case("SECRET"))
    }

    /// Returns the path in a `CREATE FUNCTION … USING FILE '…'`. The client must send that file with the statement.
    pub fn attached_file(&self) -> Option<String> {
        let (before, rest) = self.text.split_once('\'').filter(|_| self.starts_with_keyword("CREATE"))?;
        let mut words = before.split_whitespace().rev();
        words.next().filter(|word| word.eq_ignore_ascii_case("FILE"))?;
        words.next().filter(|word| word.eq_ignore_ascii_case("USING"))?;
        Some(rest.rsplit_once('\'')?.0.replace("''", "'"))
    }
}

/// Returns the length of the comment that `text` begins with. Comments nest.
fn comment_length(text: &str) -> Option<usize> {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 {
        (depth, at) = match text.as_bytes().get(at..at + 2)? {
            b"/*" => (depth + 1, at + 2),
            b"*/" => (depth - 1, at + 2),
            _ => (depth, at + 1),
        };
    }
    Some(at)
}

/// Returns the length of the `E'…'` string that `text` begins with.
fn escaped_length(text: &str) -> Option<usize> {
    let (bytes, mut at) = (text.as_bytes(), 2);
    loop {
        at += match (bytes.get(at)?, bytes.get(at + 1)) {
            (b'\\', _) | (b'\'', Some(b'\'')) => 2,
            (b'\'', _) => return Some(at + 1),
            _ => 1,
        };
    }
}

/// Returns the `$tag$` that `text` begins with. A `$` before a digit begins a parameter instead.
fn dollar_tag(text: &str) -> Option<&str> {
    let end = 1 + text[1..].find(|it: char| !it.is_alphanumeric() && it != '_')?;
    (text[end..].starts_with('$') && !text[1..].starts_with(|it: char| it.is_ascii_digit())).then(|| &text[..=end])
}

pub fn split(script: &str) -> Vec<Statement<'_>> {
    let script = script.strip_prefix('\u{feff}').unwrap_or(script);
    let past = |from: usize, end: &str| script[from..].find(end).map(|at| from + at + end.len());
    let mut statements = Vec::new();
    let mut start: Option<(usize, usize)> = None;
    let (mut at, mut line) = (0, 1);
    while let Some(next) = script[at..].chars().next() {
        let rest = &script[at..];
        let (end, is_code) = match next {
            '-' if rest.starts_with("--") => (past(at, "\n"), false),
            // An unclosed comment counts as code, so that the parser reports it.
            '/' if rest.starts_with("/*") => comment_length(rest).map_or((None, true), |it| (Some(at + it), false)),
            'E' | 'e' if rest[1..].starts_with('\'') => (escaped_length(rest).map(|it| at + it), true),
            '$' if let Some(tag) = dollar_tag(rest) => (past(at + tag.len(), tag), true),
            // A word is taken whole, because an `e` or a `$` inside it begins no string.
            _ if next.is_alphabetic() || next == '_' => {
                (rest.find(|it: char| !it.is_alphanumeric() && !"_$".contains(it)).map(|it| at + it), true)
            }
            '\'' | '"' | '`' => (past(at + 1, &rest[..1]), true),
            ';' => {
                if let Some((from, line)) = start.take() {
                    statements.push(Statement { text: script[from..at].trim_end(), line, terminated: true });
                }
                (Some(at + 1), false)
            }
            _ => (Some(at + next.len_utf8()), !next.is_whitespace()),
        };
        if is_code {
            start.get_or_insert((at, line));
        }
        let end = end.unwrap_or(script.len());
        line += script[at..end].matches('\n').count();
        at = end;
    }
    statements.extend(start.map(|(from, line)| Statement { text: script[from..].trim_end(), line, terminated: false }));
    statements
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn semicolons_in_quotes_and_comments_do_not_split() {
        let script = "\u{feff}-- it's; a comment\nSELECT 'a;''b', \"c;\";; /* ; */\n\nSELECT `é;` -- last;";
        let found: Vec<_> = split(script).into_iter().map(|s| (s.text, s.line, s.terminated)).collect();
        assert_eq!(found, [("SELECT 'a;''b', \"c;\"", 2, true), ("SELECT `é;` -- last;", 4, false)]);
        assert_eq!(split("SELECT 'open;")[0].text, "SELECT 'open;");
        let quoted = [r"SELECT E'a\';''b', type'\'", "SELECT $$;$$, $a$ $$; $a$, $1, b$c$", "SELECT /* /* ; */ ; */ 1"];
        assert!(split(&quoted.join(";")).iter().map(|statement| statement.text).eq(quoted));
        assert_eq!(split("-- nothing\n ; "), []);
    }
}
