//! Runs CREATE FUNCTION and SHOW FUNCTIONS.

use logmill_catalog::{Change, Function, digest};
use logmill_engine::Caller;
use logmill_functions::Scalar;
use logmill_types::access::{Action, Resource};
use logmill_types::admin::SqlReply;
use logmill_types::names::fold_case;
use logmill_types::units::excerpt;
use logmill_types::{Error, Result};

use super::text_rows;
use crate::session::Session;
use crate::syntax::CreateFunction;
use crate::user_functions::Declaration;

pub(super) async fn create(session: &Session, create: CreateFunction, caller: &Caller) -> Result<()> {
    let CreateFunction { name, parameters, returns, is_volatile, export, file, .. } = create;
    session.broker.require(Action::Create, Resource::Job, &name)?;
    if crate::binder::is_built_in(&fold_case(&name)) {
        return Err(Error::invalid("a built-in function has that name").with_help("choose another"));
    }
    let module = caller.attachment.clone().ok_or_else(|| {
        Error::invalid(format!("{} did not come with the statement", excerpt(&file)))
            .with_help("run it with `logmill sql`, or the client's `sql_with_file`")
    })?;
    let declared = Declaration { module: digest(&module), name, export, parameters, returns, is_volatile };
    let code = session.compile(declared.module.clone(), module.clone()).await;
    code.and_then(|code| Scalar::new(code, &declared.export)).map_err(|error| error.context(excerpt(&file)))?;
    let definition = serde_json::to_string(&declared).expect("a declaration has no maps");
    let function = Function { name: declared.name, module: declared.module, definition };
    let changes = vec![Change::AddModule(module), Change::CreateFunction(function)];
    session.broker.change(caller.request, Change::All(changes)).await
}

pub(super) fn show(session: &Session) -> Result<SqlReply> {
    let row = |entry| {
        let Declaration { name, module, parameters, returns, .. } = Declaration::decode(entry)?;
        let parameters: Vec<_> = parameters.iter().map(|it| format!("{} {}", it.name, it.kind)).collect();
        Ok([name, parameters.join(", "), returns.to_string(), module])
    };
    let shown = session.catalog.functions.values().filter(|entry| session.sees(Resource::Job, &entry.name));
    let rows = shown.map(|entry| row(entry)).collect::<Result<Vec<_>>>()?;
    Ok(text_rows(["name", "parameters", "returns", "module"], rows))
}
