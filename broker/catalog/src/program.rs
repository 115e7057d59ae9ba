//! What a job computes, and what it needs from the broker.

use logmill_types::jobs::EngineKind;
use serde::{Deserialize, Serialize};

use crate::digest;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredProgram")]
pub struct Program {
    pub engine: EngineKind,
    /// The serialized plan, which only the engine reads.
    pub plan: String,
    /// The text that the user submitted.
    pub source: String,
    /// Every option with its value, for `job show`. Nothing depends on these.
    pub settings: Vec<(String, String)>,
    /// Whether the program's output waits for the watermark.
    pub follows_watermark: bool,
    #[serde(serialize_with = "as_present")]
    pub requirements: Requirements,
}

/// What the broker must know about a program in order to run it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Requirements {
    /// The digests of the Wasm modules that the program runs.
    pub modules: Vec<String>,
    /// The user-defined functions that the program's SQL calls.
    pub functions: Vec<String>,
    pub secrets: Vec<String>,
    /// The topics of the program's side outputs, in order.
    pub side_outputs: Vec<String>,
    /// The input views whose watermarks the program follows.
    pub followed_views: Vec<String>,
    /// How many consecutive shuffles a record's effects can pass through. `None` means one.
    pub shuffles: Option<usize>,
    /// The schema subjects of the output's keys and values, in that order.
    pub subjects: [Option<String>; 2],
    /// A sink's connector, and the table, folder or address that it writes to.
    pub destination: Option<(String, String)>,
    /// The plain views that the program's SQL reads, directly or through each other.
    #[serde(default)]
    pub views: Vec<String>,
}

impl Program {
    /// Returns a digest that is equal for two sinks that deliver the same topic to the same table, folder or address.
    pub fn sink_route(&self, topic: &str) -> String {
        let place = self.requirements.destination.as_ref().map_or("", |(_, place)| place);
        digest(format!("{topic} {}", place.trim_end_matches('/')).as_bytes())
    }
}

fn as_present<S: serde::Serializer>(requirements: &Requirements, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_some(requirements)
}

#[derive(Deserialize)]
struct StoredProgram {
    engine: EngineKind,
    plan: String,
    source: String,
    settings: Vec<(String, String)>,
    follows_watermark: bool,
    /// Cluster version 5 stored the requirements only in `settings`.
    requirements: Option<Requirements>,
}

impl From<StoredProgram> for Program {
    fn from(StoredProgram { engine, plan, source, settings, follows_watermark, requirements }: StoredProgram) -> Self {
        let all = |wanted| settings.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| value.clone());
        let requirements = requirements.unwrap_or_else(|| Requirements {
            modules: all("module").collect(),
            functions: all("function").collect(),
            secrets: all("secret").collect(),
            side_outputs: all("side_output").collect(),
            followed_views: all("watermark_from").collect(),
            shuffles: all("shuffles").find_map(|count| count.parse().ok()),
            subjects: [all("key_subject").next(), all("value_subject").next()],
            destination: all("connector").zip(all("table").chain(all("url"))).next(),
            views: Vec::new(),
        });
        Self { engine, plan, source, settings, follows_watermark, requirements }
    }
}

#[cfg(test)]
#[test]
fn a_program_of_version_5_gets_its_requirements_from_its_settings() {
    let stored = r#"{"engine":"sink","plan":"","source":"","follows_watermark":false,"settings":[
        ["connector","postgres"],["url","SECRET db"],["table","totals"],["secret","db"],["shuffles","2"]]}"#;
    let program: Program = serde_json::from_str(stored).unwrap();
    let destination = Some(("postgres".to_owned(), "totals".to_owned()));
    let wanted = Requirements { secrets: vec!["db".to_owned()], shuffles: Some(2), destination, ..Default::default() };
    assert_eq!((program.engine, &program.requirements), (EngineKind::Sink, &wanted));
    assert_eq!(logmill_types::codec::decode(&logmill_types::codec::encode(&program)), Ok(program));
}
