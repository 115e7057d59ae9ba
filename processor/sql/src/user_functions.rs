//! Runs user-defined scalar functions. A plan holds each function's declaration, with the digest of its module.

use std::collections::{BTreeSet, VecDeque};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use logmill_catalog::Function;
use logmill_formats::json::{ColumnWriter, Decoder};
use logmill_formats::{Column, ColumnType};
use logmill_functions::{Code, Scalar};
use logmill_types::names::fold_case;
use logmill_types::{Error, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{SqlResult, external};
use crate::functions::{MAX_TEXT_BYTES, too_much_text};

/// The time limit for a batch. Each row has its own budget, and a batch must not block its thread for their sum.
const MAX_BATCH_TIME: Duration = Duration::from_secs(10);
pub(crate) const ROWS_PER_CALL: usize = 64;

/// How many failures are cached. A failing batch is bisected, and the bad row must not spend its budget each time.
const REMEMBERED_FAILURES: usize = 64;
const FAILURE_MEMORY: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Declaration {
    pub name: String,
    pub module: String,
    /// The function's exported name in the module.
    pub export: String,
    pub parameters: Vec<Column>,
    pub returns: ColumnType,
    pub is_volatile: bool,
}

impl Declaration {
    pub fn decode(entry: &Function) -> Result<Self> {
        serde_json::from_str(&entry.definition)
            .map_err(|cause| Error::internal(format!("function `{}` cannot be read: {cause}", entry.name)))
    }

    pub fn of(function: &ScalarUDF) -> Option<&Self> {
        function.inner().downcast_ref::<UserFunction>().map(|function| &function.declared)
    }

    /// Wraps the declaration as a DataFusion function, which can be called only if its module is loaded now.
    pub fn function(&self) -> ScalarUDF {
        let types = self.parameters.iter().map(|parameter| parameter.kind.arrow()).collect::<Vec<_>>();
        let volatility = if self.is_volatile { Volatility::Volatile } else { Volatility::Immutable };
        let signature =
            if types.is_empty() { Signature::nullary(volatility) } else { Signature::exact(types, volatility) };
        let (name, code) = (fold_case(&self.name), logmill_functions::loaded(&self.module));
        let function = UserFunction { name, signature, code, declared: self.clone(), running: Mutex::default() };
        ScalarUDF::new_from_impl(function)
    }
}

/// The names of the users' functions that an encoded plan calls, and the digests of their modules.
pub(crate) fn called_by(plan: &str) -> (BTreeSet<String>, BTreeSet<String>) {
    let mut found = Vec::new();
    let mut unseen = Vec::from_iter(plan.contains("\"User\"").then(|| serde_json::from_str(plan).ok()).flatten());
    while let Some(value) = unseen.pop() {
        match value {
            Value::Object(fields) if let Some(Ok(it)) = fields.get("User").map(Declaration::deserialize) => {
                found.push((fold_case(&it.name), it.module));
            }
            Value::Object(fields) => unseen.extend(fields.into_values()),
            Value::Array(items) => unseen.extend(items),
            _ => {}
        }
    }
    found.into_iter().unzip()
}

#[derive(Default)]
struct Running {
    scalar: Option<Scalar>,
    /// The recent failed calls: the arguments, the error and the time of each.
    failures: VecDeque<(Vec<u8>, String, Instant)>,
}

struct UserFunction {
    name: String,
    declared: Declaration,
    signature: Signature,
    code: Result<Arc<dyn Code>>,
    running: Mutex<Running>,
}

impl std::fmt::Debug for UserFunction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.declared.fmt(f)
    }
}

impl PartialEq for UserFunction {
    fn eq(&self, other: &Self) -> bool {
        self.declared == other.declared
    }
}

impl Eq for UserFunction {}

impl Hash for UserFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl UserFunction {
    /// A JSON array for each row, or `None` if one of its arguments is NULL.
    fn arguments(call: &ScalarFunctionArgs) -> Result<Vec<Option<Vec<u8>>>> {
        let columns =
            call.args.iter().map(|argument| ColumnWriter::new(&argument.to_array(call.number_rows).sql()?).sql());
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let array = |row| {
            let mut json = vec![b'['];
            for column in &columns {
                json.extend((json.len() > 1).then_some(b','));
                column
                    .write_json(row, &mut json)
                    .map_err(|cause| Error::invalid(format!("an argument {}", cause.0)))?;
            }
            json.push(b']');
            Ok(json)
        };
        let is_whole = |row| !columns.iter().any(|column| column.is_null(row));
        (0..call.number_rows).map(|row| is_whole(row).then(|| array(row)).transpose()).collect()
    }

    fn answers(&self, rows: &[&[u8]]) -> Result<Vec<Vec<u8>>> {
        let (Running { scalar, failures }, began) = (&mut *self.running.lock(), Instant::now());
        failures.retain(|(.., time)| time.elapsed() < FAILURE_MEMORY);
        if let Some((_, reason, _)) = failures.iter().find(|(arguments, ..)| rows.contains(&&arguments[..])) {
            return Err(Error::invalid(reason));
        }
        let scalar = match scalar {
            Some(scalar) => scalar,
            None => scalar.insert(Scalar::new(self.code.clone()?, &self.declared.export)?),
        };
        let (mut objects, mut bytes) = (Vec::with_capacity(rows.len()), 0);
        while objects.len() < rows.len() {
            for answer in scalar.call(rows[objects.len()..].iter().copied().take(ROWS_PER_CALL)) {
                let answer = answer.map_err(|reason| {
                    failures.truncate(REMEMBERED_FAILURES);
                    failures.push_front((rows[objects.len()].to_vec(), reason.clone(), Instant::now()));
                    Error::invalid(reason)
                })?;
                bytes += answer.as_ref().map_or(0, Vec::len);
                objects.push([b"{\"result\":", answer.as_deref().unwrap_or(b"null"), b"}"].concat());
            }
            if bytes > MAX_TEXT_BYTES {
                return Err(Error::invalid(too_much_text()));
            } else if began.elapsed() > MAX_BATCH_TIME {
                return Err(Error::invalid("it took over 10s for one batch of rows"));
            }
        }
        Ok(objects)
    }

    fn results(&self, call: &ScalarFunctionArgs) -> Result<ArrayRef> {
        let rows = Self::arguments(call)?;
        let objects = self.answers(&rows.iter().filter_map(Option::as_deref).collect::<Vec<_>>())?;
        let mut objects = objects.iter().map(Vec::as_slice);
        let objects: Vec<_> = rows.iter().map(|row| row.as_ref().and_then(|_| objects.next())).collect();
        let columns = vec![Column::new("result", self.declared.returns.clone())];
        let decoded = Decoder::new(columns, Default::default()).decode(objects.into_iter());
        decoded.refused.first().map_or(Ok(decoded.rows.column(0).clone()), |(_, reason)| Err(Error::invalid(reason)))
    }
}

impl ScalarUDFImpl for UserFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::common::Result<DataType> {
        Ok(self.declared.returns.arrow())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        let failed = |error: Error| external(error.context(format!("function `{}`", self.declared.name)));
        self.results(&call).map(ColumnarValue::Array).map_err(failed)
    }
}
