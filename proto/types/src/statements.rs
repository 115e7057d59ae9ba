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
            '/' if rest.starts_with("/*") => past(at + 2, "*/").map_or((None, true), |end| (Some(end), false)),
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
        assert_eq!(split("-- nothing\n ; "), []);
    }
}
