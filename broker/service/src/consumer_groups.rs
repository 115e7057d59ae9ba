//! Checks the rights of a member of a consumer group (KIP-848), and matches its pattern with the topics that it may see.

use logmill_catalog::Catalog;
use logmill_shard::commands::TopicPattern;
use logmill_topics::{ConsumerAssignment, ConsumerHeartbeat};
use logmill_types::access::Action::{Describe, Read};
use logmill_types::access::Resource;
use logmill_types::{ErrorCode, Result};
use regex_automata::meta::{Config, Regex};

use crate::RequestContext;

const MAX_PATTERN_BYTES: usize = 1000;
const MAX_COMPILED_BYTES: usize = 1 << 20;

impl RequestContext {
    fn match_topics(&self, text: String, catalog: &Catalog) -> Result<TopicPattern> {
        let compile = |text: &str| {
            Regex::builder().configure(Config::new().nfa_size_limit(Some(MAX_COMPILED_BYTES))).build(text).ok()
        };
        // It must be valid by itself, or it could close the bracket around it.
        let is_valid = text.len() <= MAX_PATTERN_BYTES && compile(&text).is_some();
        let whole = is_valid.then(|| compile(&format!("^(?:{text})$"))).flatten().ok_or(ErrorCode::BadPattern)?;
        let is_wanted = |name: &&String| whole.is_match(name.as_str()) && self.sees(Resource::Topic, name);
        Ok(TopicPattern { topics: catalog.topics.keys().filter(is_wanted).cloned().collect(), text })
    }

    pub async fn consumer_heartbeat(&self, mut beat: ConsumerHeartbeat) -> Result<ConsumerAssignment> {
        let (groups, group, catalog) = (&self.service.topics.groups, beat.by.group.clone(), self.cluster().catalog());
        self.require_on_group(Read, &group)?;
        beat.topics.iter().flatten().try_for_each(|topic| self.require(Describe, Resource::Topic, topic))?;
        beat.pattern = beat.pattern.map(|pattern| self.match_topics(pattern.text, &catalog)).transpose()?;
        let mut assignment = groups.consumer_heartbeat(beat).await?;
        if let Some(text) = assignment.stale_pattern.take() {
            groups.set_pattern(&group, &assignment.member, self.match_topics(text, &catalog)?, catalog.version).await?;
        }
        Ok(assignment)
    }
}
