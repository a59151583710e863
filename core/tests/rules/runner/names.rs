//! The short names that a script uses in place of the ids of requests and grants.

use std::collections::BTreeMap;

use countersign_core::Id;

#[derive(Default)]
pub struct Names(BTreeMap<Id, String>);

impl Names {
    /// An unknown name gets an id that nothing has, so that a script can ask for a missing request.
    pub fn id_of(&self, name: &str) -> Id {
        self.0.iter().find(|(_, known)| *known == name).map_or(Id::default(), |(id, _)| *id)
    }

    pub fn name_of(&self, id: Id) -> &str {
        &self.0[&id]
    }

    /// Gives `id` this name, unless it already has one.
    pub fn assign(&mut self, id: Id, name: &str) {
        self.0.entry(id).or_insert_with(|| name.to_owned());
    }

    /// Gives `id` the next name that starts with `prefix`, unless it already has one.
    pub fn assign_numbered(&mut self, id: Id, prefix: char) {
        if !self.0.contains_key(&id) {
            let number = 1 + self.0.values().filter(|name| name.starts_with(prefix)).count();
            self.0.insert(id, format!("{prefix}{number}"));
        }
    }

    pub fn replace_ids(&self, mut text: String) -> String {
        // An id has four hyphens. Most output has none, and searching it for every id would be slow.
        if text.matches('-').count() >= 4 {
            for (id, name) in &self.0 {
                text = text.replace(&id.to_string(), name);
            }
        }
        text
    }
}
