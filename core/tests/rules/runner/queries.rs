//! The commands that only read.

use countersign_core::api::{ErrorCode, PageQuery, SuspensionInfo};
use countersign_core::model::{Caller, Entry};
use countersign_core::queries::approval::{RequestReader, StreamEvent};
use countersign_core::queries::suspension;
use countersign_core::state::table;
use countersign_core::{Digest, Result, TenantId, Timestamp};
use serde_json::Value;

use super::node::all_rows;
use super::output::join;
use super::{Line, Output, ScriptRunner};

/// The fields of a stream event that `feed` prints, if the event has them.
const EVENT_FIELDS: [&str; 9] =
    ["event", "status", "erased", "ttl", "votes", "quorum", "decision", "decided_by", "remember"];

impl ScriptRunner {
    /// Calls `read` with a reader for the credential that `by=` names, or else for `admin`.
    fn with_reader<T>(
        &self,
        line: &mut Line,
        read: impl FnOnce(RequestReader<'_>, &mut Line) -> Result<T>,
    ) -> Result<T> {
        let principal = self.take_caller(line, "admin")?.principal;
        let view = self.node.view(line.tenant);
        read(
            RequestReader { view, tenant: &view.tenant()?, roster: &view.roster()?, principal: &principal },
            line,
        )
    }

    /// `show REQUEST PATH…` prints fields of a request's JSON, such as `quorum/roles`.
    pub(super) fn show(&self, line: &mut Line) -> Output {
        let approval = self.with_reader(line, |reader, line| {
            reader.render(reader.view.visible_request(reader.principal, self.take_id(line))?)
        })?;
        assert_eq!(approval.computed_digest(), (!approval.erased).then_some(approval.digest));

        let json = serde_json::to_value(approval).unwrap();
        let mut lines = Vec::new();
        for path in line.take_words() {
            let value = json.pointer(&format!("/{path}")).expect(&path);
            lines.push(format!("{path}: {}", self.describe_value(value)));
        }
        Ok(lines.join("\n"))
    }

    /// `list [after=REQUEST] FILTER=VALUE…`
    pub(super) fn list(&self, line: &mut Line) -> Output {
        let list = self.with_reader(line, |reader, line| {
            let cursor =
                line.take::<String>("after").map(|name| ("cursor", self.names.id_of(&name).to_string()));
            reader.list(&line.take_body(cursor.as_slice())?)
        })?;

        let ids = join(list.requests.iter().map(|request| request.id), " ");
        let next = list.next.map(|next| format!(" next={next}")).unwrap_or_default();
        let counts = list.counts.iter().filter(|(_, count)| **count > 0);
        let counts = join(counts.map(|(status, count)| format!("{status}={count}")), " ");
        Ok(format!("[{ids}] matched={}{next} counts: [{counts}]", list.matched))
    }

    /// `suspensions`
    pub(super) fn list_suspensions(&self, line: &mut Line) -> Output {
        let reader = self.take_caller(line, "admin")?.principal;
        let list =
            suspension::list(self.node.view(line.tenant), &reader, &PageQuery { limit: None, cursor: None })?;
        let describe = |SuspensionInfo { principal, by, reason, .. }| {
            format!("{} by {by}, reason {reason:?}", principal.as_deref().unwrap_or("every agent"))
        };
        Ok(join(list.suspensions.into_iter().map(describe), "\n"))
    }

    /// `whoami CREDENTIAL…` authenticates each credential.
    pub(super) fn whoami(&self, line: &mut Line) -> Output {
        let mut lines = Vec::new();
        for name in line.take_words() {
            lines.push(match self.authenticate(line.tenant, &name) {
                Ok(Caller { principal, credential }) => {
                    format!("{name} is {}, issued by {}", principal.name, credential.provenance.issued_by)
                }
                Err(error) => format!("{name} is {}", ErrorCode::of(&error)),
            });
        }
        Ok(lines.join("\n"))
    }

    /// `audit REQUEST` prints a request's audit entries, and `audit last=N` prints the newest entries.
    pub(super) fn show_audit_entries(&self, line: &mut Line) -> Output {
        let mut entries: Vec<Entry> =
            self.audit_leaves(line.tenant).iter().map(|leaf| serde_json::from_str(leaf).unwrap()).collect();
        if let Some(count) = line.take::<usize>("last") {
            entries = entries.split_off(entries.len() - count);
        } else {
            let id = self.take_id(line);
            entries.retain(|entry| entry.request_id == Some(id));
        }

        let mut lines = Vec::new();
        for entry in entries {
            let mut text = entry.event.to_string();
            for field in [entry.by, entry.principal, entry.authority, entry.cause].into_iter().flatten() {
                text += &format!(" {field}");
            }
            lines.push(text);
        }
        Ok(lines.join("\n"))
    }

    /// `audit_lacks TEXT…` prints a line for each text that does occur in the audit log.
    pub(super) fn audit_lacks(&self, line: &mut Line) -> Output {
        let log = self.audit_leaves(line.tenant).concat();
        let found = line.take_words().into_iter().filter(|text| log.contains(text));
        Ok(join(found.map(|text| format!("the log has {text}")), "\n"))
    }

    /// `state_has TEXT…` prints the tables in which each text occurs, either as it is or as its SHA-256.
    pub(super) fn state_has(&self, line: &mut Line) -> Output {
        let rows = self.node.view(line.tenant).raw_rows(&[], usize::MAX)?;
        let contains = |bytes: &[u8], part: &[u8]| bytes.windows(part.len()).any(|window| window == part);

        let mut lines = Vec::new();
        for text in line.take_words() {
            // An index holds only the first half of a hash.
            let hash = Digest::of(text.as_bytes()).truncate();
            let mut tables = Vec::new();
            for (key, value) in &rows {
                let row = [&key[..], &value[..]].concat();
                if contains(&row, text.as_bytes()) || contains(&row, &hash.0) {
                    tables.push(table::name_of(key));
                }
            }
            tables.dedup();
            lines.push(format!("{text}: [{}]", join(tables, " ")));
        }
        Ok(lines.join("\n"))
    }

    fn audit_leaves(&self, tenant: TenantId) -> Vec<String> {
        let rows = all_rows(self.node.view(tenant), table::AUDIT);
        rows.into_iter().map(|(_, leaf)| String::from_utf8(leaf.into_json().to_vec()).unwrap()).collect()
    }

    /// `feed REQUEST` prints a request's events as the stream sends them.
    pub(super) fn show_feed(&self, line: &mut Line) -> Output {
        let id = self.take_id(line);
        let view = self.node.view(line.tenant);

        let mut lines = Vec::new();
        for number in 1..=view.counters()?.last_event {
            if let Some(event) = StreamEvent::load(view, number).unwrap()
                && event.data.pending_id == id
            {
                let data = serde_json::to_value(event.data).unwrap();
                let describe = |field| Some(format!("{field}={}", self.describe_value(data.get(field)?)));
                lines.push(join(EVENT_FIELDS.into_iter().filter_map(describe), " "));
            }
        }
        Ok(lines.join("\n"))
    }

    /// `rows TABLE…` prints how many rows each table has.
    pub(super) fn count_rows(&self, line: &mut Line) -> Output {
        let rows = self.node.view(line.tenant).raw_rows(&[], usize::MAX)?;
        let mut counts = Vec::new();
        for name in line.take_words() {
            // A misspelled table would otherwise appear to be empty.
            let exists =
                (0..=u8::MAX).any(|tag| table::name_of(&[&line.tenant.0[..], &[tag]].concat()) == name);
            assert!(exists, "there is no table {name}");

            let count = rows.iter().filter(|(key, _)| table::name_of(key) == name).count();
            counts.push(format!("{name}={count}"));
        }
        Ok(counts.join(" "))
    }

    /// Prints a string without its quotes, and a time relative to now.
    fn describe_value(&self, value: &Value) -> String {
        let Some(text) = value.as_str() else { return value.to_string() };
        match text.parse::<Timestamp>() {
            Ok(at) if text.ends_with('Z') => {
                format!("now{:+}s", at.seconds() as i64 - self.node.now.seconds() as i64)
            }
            _ => text.to_owned(),
        }
    }
}
