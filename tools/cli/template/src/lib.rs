use logmill_processor::{Context, Input, Processor, Result, Setup, Value};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
pub struct Click {
    user: String,
}

#[derive(Serialize)]
struct Total<'a> {
    user: &'a str,
    clicks: u64,
}

/// Counts each user's clicks.
pub struct Counter {
    clicks: Value<u64>,
}

impl Processor for Counter {
    type Input = Click;

    fn open(setup: &mut Setup<Click>) -> Result<Self> {
        setup.input(Input::json("clicks").key(|click: &Click| click.user.clone()));
        Ok(Self { clicks: setup.value("clicks", None) })
    }

    fn process(&mut self, click: Click, context: &mut Context) -> Result<()> {
        let clicks = self.clicks.get(context)?.unwrap_or(0) + 1;
        self.clicks.set(context, &clicks)?;
        context.emit(&Total { user: &click.user, clicks })
    }
}

logmill_processor::export!(Counter);

/// For SQL: `CREATE FUNCTION domain(address STRING) RETURNS STRING LANGUAGE WASM USING FILE '….wasm'`.
pub fn domain((address,): (String,)) -> Result<Option<String>> {
    Ok(address.rsplit_once('@').map(|(_, domain)| domain.to_lowercase()))
}

logmill_processor::export_scalar!(domain);

#[cfg(test)]
mod tests {
    use logmill_processor::Harness;
    use serde_json::json;

    use super::*;

    #[test]
    fn each_user_is_counted_apart() -> Result<()> {
        let mut harness = Harness::<Counter>::new(&[])?;
        for user in ["a", "b", "a"] {
            harness.feed("clicks", None, &json!({ "user": user }))?;
        }
        assert_eq!(harness.take_output::<serde_json::Value>()?[2], json!({ "user": "a", "clicks": 2 }));
        assert_eq!(harness.state(Some("b")), json!({ "clicks": 1 }));
        Ok(())
    }

    #[test]
    fn an_address_has_a_domain() -> Result<()> {
        assert_eq!(domain(("a@Example.org".to_owned(),))?.as_deref(), Some("example.org"));
        Ok(())
    }
}
