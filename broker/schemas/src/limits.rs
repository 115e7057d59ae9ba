//! Limits on schemas and their records. `docs/limits.md` lists them for users.

pub use logmill_text::json::MAX_DEPTH;

/// The maximum size of one schema's text.
pub const MAX_SCHEMA_BYTES: usize = 1 << 20;

/// The maximum number of direct and indirect references, all of which are compiled with the schema.
pub const MAX_IMPORTS: usize = 256;
pub const MAX_BYTES_WITH_IMPORTS: usize = 4 << 20;

/// The maximum number of fields in a record or a message. A writer's fields are matched to a reader's by name.
pub const MAX_FIELDS: usize = 4096;

/// The registry's maximum size. Each node keeps it in memory, and reads it again when the catalog changes.
pub const MAX_REGISTRY_BYTES: usize = 32 << 20;
pub const MAX_VERSIONS: usize = 50_000;

pub const MAX_SUBJECT_BYTES: usize = 1000;

/// The maximum size of one record as JSON, which can be far larger than the binary form, since that has no names.
pub const MAX_JSON_BYTES: usize = 64 << 20;

/// Comparing two schemas, or choosing among a union's branches, gives up after this many steps.
pub(crate) const MAX_TRIALS: usize = 1 << 20;
