//! Implements Flink's PARSE_URL, which returns each part exactly as it is written.

use crate::error::{Error, quoted};
use crate::function::Library;

const PARTS: [&str; 8] = ["PROTOCOL", "AUTHORITY", "USERINFO", "HOST", "FILE", "PATH", "QUERY", "REF"];

pub(super) fn add_to(library: &mut Library) {
    library.add("parse_url(string, unit) -> string", |a| {
        let unknown = || Error::misuse(format!("{} is not one of {}", quoted(a.text(1)), PARTS.join(", ")));
        let at = PARTS.iter().position(|name| *name == a.text(1)).ok_or_else(unknown)?;
        let part = parts(a.text(0)).and_then(|parts| parts[at]);
        Ok(if at == 0 { part.map(str::to_ascii_lowercase).into() } else { part.into() })
    });
    library.add("parse_url(string, unit, string) -> string", |a| {
        let query = parts(a.text(0)).and_then(|[.., query, _]| query).filter(|_| a.text(1) == "QUERY");
        Ok(query
            .and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix(a.text(2))?.strip_prefix('=')))
            .into())
    });
}

/// Splits a URL in the order of `PARTS`. Returns `None` unless it begins with a scheme and `://`.
fn parts(url: &str) -> Option<[Option<&str>; 8]> {
    fn split(text: &str, separator: char) -> (&str, Option<&str>) {
        text.split_once(separator).map_or((text, None), |(before, after)| (before, Some(after)))
    }
    let (url, fragment) = split(url.trim_ascii(), '#');
    let is_scheme =
        |text: &str| !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || "+-.".contains(it));
    let (scheme, rest) = url.split_once("://").filter(|(scheme, _)| is_scheme(scheme))?;
    let (authority, file) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let (user, address) = authority.rsplit_once('@').map_or((None, authority), |(user, address)| (Some(user), address));
    let host = address.find(']').map_or(split(address, ':').0, |end| &address[..=end]);
    let (path, query) = split(file, '?');
    Some([Some(scheme), Some(authority), user, Some(host), Some(file), Some(path), query, fragment])
}
