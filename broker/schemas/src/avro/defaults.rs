//! Encodes field defaults, which a schema gives in Avro's own JSON: the underlying value, with bytes as code points.
//!
//! Confluent's registry holds schemas whose defaults do not fit their types, although their records are valid. So such
//! a default is an error only where its value is needed.

use logmill_types::units::excerpt;
use logmill_types::varint;
use serde_json::Value;

use super::write::put_bytes;
use super::{Schema, Type, TypeId};
use crate::Fault;

/// Limits the work of encoding a default. Real ones need far less, but records in unions can make a small one costly.
const MAX_STEPS: usize = 2000;

fn code_points(value: &Value) -> Option<Vec<u8>> {
    value.as_str()?.chars().map(|letter| letter.try_into().ok()).collect()
}

impl Schema {
    /// Encodes and stores the defaults. Each is given as a record type, a field position and a JSON value.
    pub(super) fn set_defaults(&mut self, defaults: &[(TypeId, usize, Value)]) {
        // In a recursive record, a default may depend on that of a later field, so failures are tried once more.
        let failed: Vec<_> = defaults.iter().filter(|default| !self.set_default(default)).collect();
        failed.into_iter().for_each(|default| _ = self.set_default(default));
    }

    /// Stores one default, and returns whether it fits its field's type.
    fn set_default(&mut self, &(record, at, ref value): &(TypeId, usize, Value)) -> bool {
        let Type::Record(of) = self.get(record) else { return false };
        let (id, mut bytes, mut steps) = (of.types[at], Vec::new(), MAX_STEPS);
        let wrong = |problem: &str| format!("its default, {}, {problem}", excerpt(&value.to_string()));
        let encoded = match self.encode_default(id, value, &mut bytes, &mut steps) {
            Some(()) => Ok(bytes),
            None => Err(wrong(if steps == 0 { "is too large" } else { "is not of its type" })),
        };
        let json = match &encoded {
            Ok(bytes) => self.json_of(id, bytes).map_err(|fault| wrong(&format!("cannot be read, since {fault}"))),
            // A column can be NULL even if its field cannot.
            Err(_) if value.is_null() => Ok(b"null".into()),
            Err(problem) => Err(problem.clone()),
        };
        let advice = "create the table again from a version that corrects the default";
        let json = json.map_err(|problem| Fault::new(format!("is not written, and {problem}: {advice}")));
        let fits = encoded.is_ok();
        if let Type::Record(of) = &mut self.types[record as usize] {
            (of.defaults[at], of.record.fields[at].default) = (Some(encoded), Some(json));
        }
        fits
    }

    fn json_of(&self, id: TypeId, bytes: &[u8]) -> Result<Vec<u8>, Fault> {
        let mut json = Vec::new();
        self.read_as(id, bytes)?.write_json(&mut json).map(|()| json)
    }

    fn encode_default(&self, id: TypeId, value: &Value, out: &mut Vec<u8>, steps: &mut usize) -> Option<()> {
        *steps = steps.checked_sub(1)?;
        let float = || value.as_f64().or_else(|| value.as_str()?.parse().ok());
        match self.get(id) {
            Type::Null => value.as_null()?,
            Type::Boolean => out.push(value.as_bool()?.into()),
            Type::Int(_) => varint::write_signed(out, i32::try_from(value.as_i64()?).ok()?.into()),
            Type::Long(_) => varint::write_signed(out, value.as_i64()?),
            Type::Float => {
                let within = float().filter(|wide| (*wide as f32).is_finite() == wide.is_finite())?;
                out.extend((within as f32).to_le_bytes());
            }
            Type::Double => out.extend(float()?.to_le_bytes()),
            Type::Bytes(_) => put_bytes(out, &code_points(value)?),
            Type::String(_) => put_bytes(out, value.as_str()?.as_bytes()),
            Type::Fixed { size, .. } => out.extend(code_points(value).filter(|bytes| bytes.len() as u64 == *size)?),
            Type::Enum { symbols, .. } => {
                varint::write_signed(out, symbols.iter().position(|symbol| value == symbol)? as i64)
            }
            Type::Array(item) => {
                for value in value.as_array()? {
                    varint::write_signed(out, 1);
                    self.encode_default(*item, value, out, steps)?;
                }
                out.push(0);
            }
            Type::Map(item) => {
                for (key, value) in value.as_object()? {
                    varint::write_signed(out, 1);
                    put_bytes(out, key.as_bytes());
                    self.encode_default(*item, value, out, steps)?;
                }
                out.push(0);
            }
            Type::Union(branches) => {
                let start = out.len();
                // A string such as "NaN" is a number only if no other branch takes it.
                let is_last = |id: TypeId| value.is_string() && matches!(self.get(id), Type::Float | Type::Double);
                let turn = |last: bool| (0..).zip(branches).filter(move |(_, branch)| is_last(**branch) == last);
                turn(false).chain(turn(true)).find_map(|(at, branch)| {
                    out.truncate(start);
                    varint::write_signed(out, at);
                    self.encode_default(*branch, value, out, steps)
                })?;
            }
            Type::Record(of) => {
                let given = value.as_object()?;
                for ((field, id), default) in of.record.fields.iter().zip(&of.types).zip(&of.defaults) {
                    match given.get(&field.name) {
                        Some(value) => self.encode_default(*id, value, out, steps)?,
                        None => {
                            let default = default.as_ref()?.as_ref().ok()?;
                            let left = steps.checked_sub(default.len());
                            // With no steps left, no later branch of a union is taken in this one's place.
                            *steps = left.unwrap_or(0);
                            left?;
                            out.extend(default);
                        }
                    }
                }
            }
        }
        Some(())
    }
}
