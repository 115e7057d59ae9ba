//! A field's default, which a schema gives in Avro's own JSON: the underlying value, with bytes as code points.

use logmill_proto::units::excerpt;
use serde_json::Value;

use super::write::put_bytes;
use super::{Schema, Type, TypeId};
use crate::binary::put_signed;

/// Far more than any real default takes. Records in unions can make a small one take very many.
const MAX_STEPS: usize = 2000;

fn code_points(value: &Value) -> Option<Vec<u8>> {
    value.as_str()?.chars().map(|letter| letter.try_into().ok()).collect()
}

impl Schema {
    pub(super) fn set_default(&mut self, record: TypeId, at: usize, value: &Value) -> Result<(), String> {
        let Type::Record(of) = self.get(record) else { return Ok(()) };
        let (id, mut encoded, mut json) = (of.types[at], Vec::new(), Vec::new());
        self.encode_default(id, value, &mut encoded, &mut { MAX_STEPS }).ok_or_else(|| {
            let (name, value) = (excerpt(&of.record.fields[at].name), excerpt(&value.to_string()));
            format!("field `{name}`: its default, {value}, is not of its type")
        })?;
        let is_readable = self.read_as(id, &encoded).is_ok_and(|datum| datum.write_json(&mut json).is_ok());
        if let Type::Record(of) = &mut self.types[record as usize] {
            (of.defaults[at], of.record.fields[at].default) = (Some(encoded), is_readable.then_some(json));
        }
        Ok(())
    }

    fn encode_default(&self, id: TypeId, value: &Value, out: &mut Vec<u8>, steps: &mut usize) -> Option<()> {
        *steps = steps.checked_sub(1)?;
        let float = || value.as_f64().or_else(|| value.as_str()?.parse().ok());
        match self.get(id) {
            Type::Null => value.as_null()?,
            Type::Boolean => out.push(value.as_bool()?.into()),
            Type::Int(_) => put_signed(out, i32::try_from(value.as_i64()?).ok()?.into()),
            Type::Long(_) => put_signed(out, value.as_i64()?),
            Type::Float => out.extend((float()? as f32).to_le_bytes()),
            Type::Double => out.extend(float()?.to_le_bytes()),
            Type::Bytes(_) => put_bytes(out, &code_points(value)?),
            Type::String(_) => put_bytes(out, value.as_str()?.as_bytes()),
            Type::Fixed { size, .. } => out.extend(code_points(value).filter(|bytes| bytes.len() as u64 == *size)?),
            Type::Enum { symbols, .. } => put_signed(out, symbols.iter().position(|symbol| value == symbol)? as i64),
            Type::Array(item) => {
                for value in value.as_array()? {
                    put_signed(out, 1);
                    self.encode_default(*item, value, out, steps)?;
                }
                out.push(0);
            }
            Type::Map(item) => {
                for (key, value) in value.as_object()? {
                    put_signed(out, 1);
                    put_bytes(out, key.as_bytes());
                    self.encode_default(*item, value, out, steps)?;
                }
                out.push(0);
            }
            Type::Union(branches) => {
                let start = out.len();
                (0..).zip(branches).find_map(|(at, branch)| {
                    out.truncate(start);
                    put_signed(out, at);
                    self.encode_default(*branch, value, out, steps)
                })?;
            }
            Type::Record(of) => {
                for ((field, id), default) in of.record.fields.iter().zip(&of.types).zip(&of.defaults) {
                    match value.as_object()?.get(&field.name) {
                        Some(value) => self.encode_default(*id, value, out, steps)?,
                        None => {
                            *steps = steps.checked_sub(default.as_ref()?.len())?;
                            out.extend(default.as_ref()?);
                        }
                    }
                }
            }
        }
        Some(())
    }
}
