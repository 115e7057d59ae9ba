//! Converts an Avro change event to JSON with only the wanted columns, so that no other field can cause an error.

use logmill_schemas::{Container, Datum, Fault, Origin, Record, Schemas};
use logmill_text::json::write_string;
use logmill_types::registry::{Registry, unframe};

use crate::Framing;
use crate::framed::Lineage;

pub(super) struct AvroEvents {
    framing: Framing,
    schemas: Schemas,
    lineage: Lineage,
    primary_key: Vec<String>,
    /// The wanted columns, including the primary key.
    columns: Vec<String>,
}

/// Returns a record's schema and field values, or `None` if `datum` is not a record.
fn fields<'a>(datum: &Datum<'a>) -> Result<Option<(&'a Record, Vec<Datum<'a>>)>, Fault> {
    let (Datum::Nested(nested), mut values) = (datum, Vec::new()) else { return Ok(None) };
    let Container::Record(record) = nested.container() else { return Ok(None) };
    nested.fields(&mut values)?;
    Ok(Some((record, values)))
}

fn write_row(row: &Datum<'_>, names: &[String], lineage: &Lineage, out: &mut Vec<u8>) -> Result<(), Fault> {
    let Some((record, values)) = fields(row)? else { return Datum::Null.write_json(out) };
    let origins = lineage.origins(record, names.iter().map(String::as_str));
    out.push(b'{');
    for (at, (name, origin)) in names.iter().zip(origins).enumerate() {
        out.extend((at > 0).then_some(b','));
        write_string(out, name);
        out.push(b':');
        let datum = match origin {
            Origin::Field(field) => values[field],
            Origin::Recast(field) => values[field].recast(),
            Origin::Absent => Datum::Null,
            Origin::BadDefault(fault) => return Err(fault.in_field(name)),
            Origin::Default(json) => {
                out.extend(json);
                continue;
            }
        };
        super::infinity::bounded(datum).write_json(out).map_err(|fault| fault.in_field(name))?;
    }
    out.push(b'}');
    Ok(())
}

impl AvroEvents {
    pub fn new(framing: Framing, mut columns: Vec<String>, primary_key: Vec<String>) -> Self {
        columns.retain(|name| !primary_key.contains(name));
        columns.extend(primary_key.iter().cloned());
        Self { framing, schemas: Schemas::default(), lineage: Lineage::default(), primary_key, columns }
    }

    pub fn json(&mut self, value: &[u8], registry: &Registry) -> Result<Vec<u8>, String> {
        let (id, body) = unframe(value).ok_or("it does not begin with a zero byte and the id of a schema")?;
        self.lineage.refresh(&self.framing, &mut self.schemas, registry);
        let (writer, mut json) = (self.schemas.get(registry, id)?, br#"{"op":"#.to_vec());
        let (record, values) = fields(&writer.read(body).map_err(Fault::from)?)?.ok_or(super::NOT_AN_EVENT)?;
        let field = |name| record.position(name).map(|at| values[at]);
        field("op").ok_or(super::NOT_AN_EVENT)?.write_json(&mut json)?;
        for (part, names) in [("before", &self.primary_key), ("after", &self.columns)] {
            json.extend(format!(r#","{part}":"#).bytes());
            write_row(&field(part).unwrap_or(Datum::Null), names, &self.lineage, &mut json)?;
        }
        for (name, time) in super::TIMES.into_iter().filter_map(|(name, _)| Some((name, field(name)?))) {
            json.extend(format!(r#","{name}":"#).bytes());
            time.write_json(&mut json)?;
        }
        json.push(b'}');
        Ok(json)
    }
}
