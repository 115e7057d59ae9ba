//! The `logmill schema` command.

use std::io::Read;
use std::path::{Path, PathBuf};

use logmill_client::{Client, Error, NewSchema, Result, SchemaInfo};
use logmill_schemas::limits::MAX_SCHEMA_BYTES;
use logmill_types::registry::{Compatibility, SchemaKind};
use serde_json::{Value, json};

use crate::failure::Outcome;
use crate::input;
use crate::output::{Output, harmless, note, print};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the subjects
    List,
    /// Print a subject's latest schema
    Show {
        subject: String,
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        version: Option<u32>,
    },
    /// Add a version to a subject. That of a topic's values is TOPIC-value
    Register(Offer),
    /// Say whether `register` would take a schema, and fail if it would not
    Check(Offer),
    /// Hide a subject, or one version. Records that were written with it can still be read
    Delete {
        subject: String,
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        version: Option<u32>,
        /// Remove what has been hidden before
        #[arg(long)]
        permanent: bool,
    },
    /// Set what a new version must be: none, backward, forward or full, or one of those with -transitive
    Compatibility {
        level: Compatibility,
        /// Without it, for all subjects that have no level of their own
        #[arg(long)]
        subject: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Offer {
    subject: String,

    /// With `-`, stdin is read
    file: PathBuf,

    /// avro, protobuf or json [default: by the file's name, and then by its text]
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<SchemaKind>,

    /// A type, an import or a $ref that another subject has
    #[arg(long = "reference", value_name = "NAME=SUBJECT[:VERSION]", value_parser = reference)]
    references: Vec<(String, String, Option<u32>)>,
}

fn reference(text: &str) -> Result<(String, String, Option<u32>)> {
    let (name, rest) = text.rsplit_once('=').ok_or_else(|| Error::invalid("it has no `=`"))?;
    let numbered = rest.rsplit_once(':').and_then(|(subject, version)| Some((subject, Some(version.parse().ok()?))));
    let (subject, version) = numbered.unwrap_or((rest, None));
    Ok((name.to_owned(), subject.to_owned(), version))
}

fn kind_of(path: &Path, text: &str) -> SchemaKind {
    let is_json_schema = |json: &Value| {
        json["type"] == "object"
            || ["$schema", "$id", "$ref", "$defs", "oneOf", "anyOf", "allOf"].iter().any(|it| json.get(it).is_some())
    };
    match (path.extension().and_then(|extension| extension.to_str()), serde_json::from_str(text)) {
        (Some("avsc"), _) => SchemaKind::Avro,
        (Some("proto"), _) => SchemaKind::Protobuf,
        (_, Ok(json)) if is_json_schema(&json) => SchemaKind::Json,
        _ if text.trim_start().starts_with(['{', '[', '"']) => SchemaKind::Avro,
        _ => SchemaKind::Protobuf,
    }
}

impl Offer {
    fn read(&self) -> Result<NewSchema> {
        let (mut text, file) = (String::new(), Some(&*self.file).filter(|path| path.as_os_str() != "-"));
        let read = input::text(input::source(file)?, None).take(MAX_SCHEMA_BYTES as u64 + 1).read_to_string(&mut text);
        let file = self.file.display();
        if read.map_err(|cause| Error::invalid(format!("cannot read {file}: {cause}")))? > MAX_SCHEMA_BYTES {
            return Err(Error::invalid(format!("{file} is over 1 MiB")).with_help("split it, with references"));
        }
        let new =
            NewSchema::new(&self.subject, &self.kind.unwrap_or_else(|| kind_of(&self.file, &text)).to_string(), &text);
        Ok(self.references.iter().fold(new, |new, (name, subject, version)| new.reference(name, subject, *version)))
    }
}

pub async fn run(client: &Client, output: Output, command: Command) -> Outcome {
    match command {
        Command::List => {
            let header = ["subject", "type", "versions", "latest_id", "compatibility"];
            return output.list(&client.subjects().await?, header, |it| {
                let versions = it.versions.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
                [it.name.clone(), it.kind.clone(), versions, it.latest_id.to_string(), it.compatibility.clone()]
            });
        }
        Command::Show { subject, version } => return show(output, &subject, &client.schema(&subject, version).await?),
        Command::Register(offer) => {
            let SchemaInfo { id, version, .. } = client.register_schema(offer.read()?).await?;
            output.result(&json!({ "subject": offer.subject, "id": id, "version": version }), || {
                let version = version.unwrap_or_default();
                note(format_args!("it is version {version} of `{}`, with id {id}", offer.subject));
                Ok(())
            })?;
        }
        Command::Check(offer) => {
            let problems = client.check_schema(offer.read()?).await?;
            output.result(&json!({ "compatible": problems.is_empty(), "problems": problems }), || Ok(()))?;
            if !problems.is_empty() {
                let problem =
                    format!("the schema is incompatible with subject `{}`: {}", offer.subject, problems.join("; "));
                return Err(Error::invalid(harmless(&problem))
                    .with_help("give new fields a default, and keep the types")
                    .into());
            }
            note(format_args!("the schema is compatible with `{}`", offer.subject));
        }
        Command::Delete { subject, version, permanent } => {
            client.delete_schema(&subject, version, permanent).await?;
            let what = version.map_or("subject".to_owned(), |it| format!("version {it} of"));
            note(format_args!("deleted {what} `{subject}`"));
        }
        Command::Compatibility { level, subject } => {
            client.set_compatibility(subject.as_deref(), &level.to_string()).await?;
            note(format_args!("{} is now {level}", subject.map_or("the default".to_owned(), |it| format!("`{it}`"))));
        }
    }
    Ok(())
}

/// Only the text goes to stdout, so that it can be saved and registered again.
fn show(output: Output, subject: &str, schema: &SchemaInfo) -> Outcome {
    let mut described = json!(schema);
    described["subject"] = subject.into();
    output.result(&described, || {
        let version = schema.version.unwrap_or_default();
        note(format_args!("version {version} of `{subject}`: {}, with id {}", schema.kind, schema.id));
        for reference in &schema.references {
            note(harmless(&format!("--reference {}={}:{}", reference.name, reference.subject, reference.version)));
        }
        let indented = serde_json::from_str::<Value>(&schema.text).map(|json| format!("{json:#}"));
        print(harmless(&indented.unwrap_or_else(|_| schema.text.trim_end().replace('\r', "").replace('\t', "    "))))
    })
}
