//! The schemas of what a binding publishes.

use super::Binding;
use crate::schema::{Declared, Mismatch};

impl Binding {
    pub(super) fn with_schemas(mut self, written: Vec<Declared>) -> Self {
        for it in written {
            let versions = self.schemas.entry(it.event_type).or_default();
            versions.insert(it.version, it.schema);
            // A reader of version 1 would publish unchecked, and no verdict on the schema would hold.
            self.version = self.version.max(2);
        }
        self
    }

    /// Checks a payload against the schema of its type and version. A type without schemas passes.
    ///
    /// `json` is `None` for a payload of another media type.
    pub fn check_payload(
        &self,
        event_type: &str,
        version: u32,
        json: Option<&[u8]>,
    ) -> Result<(), Mismatch> {
        let Some(versions) = self.schemas.get(event_type) else {
            return Ok(());
        };
        let checked = match (versions.get(&version), json) {
            (Some(schema), Some(json)) => schema.check(json),
            (Some(_), None) => Err(Mismatch::new("the payload's media type is not JSON")),
            (None, _) => Err(Mismatch::new("there is none for this version")),
        };
        checked.map_err(|why| {
            let name = &self.name;
            Mismatch::new(format!(
                "version {version} of {event_type} does not fit the schema of {name}: {why}"
            ))
        })
    }
}
