//! Commands that only look.

use countersign_core::api::ErrorCode;
use countersign_core::model::Entry;
use countersign_core::queries::approval::{RequestReader, StreamEvent};
use countersign_core::state::table;
use countersign_core::{Id, Timestamp};
use serde_json::Value;

use super::{Line, Said, Stage, joined};
use crate::books;

fn table_name(in_script: &str) -> &str {
    match in_script {
        "QUEUED" => "WEBHOOK_QUEUES",
        "OUTGOING" => "PEER_QUEUES",
        "DONE" => "RESULTS",
        name => name,
    }
}

impl Stage {
    pub(super) fn read(&mut self, line: &mut Line) -> Said {
        let view = self.node.view(line.tenant);
        let lines: Vec<String> = match line.name.as_str() {
            "show" | "list" => return self.show(line),
            // `whoami CREDENTIAL…`
            "whoami" => {
                Vec::from_iter(line.words().iter().map(|name| match self.caller(line.tenant, name) {
                    Ok(it) => format!(
                        "{name} is {}, issued by {}",
                        it.principal.name, it.credential.provenance.issued_by
                    ),
                    Err(refusal) => format!("{name} is {}", ErrorCode::of(&refusal)),
                }))
            }
            // `audit REQUEST`, or `audit last=N`
            "audit" => {
                let entries = books::rows(view, table::AUDIT).into_iter();
                let mut entries: Vec<Entry> =
                    entries.map(|(_, leaf)| serde_json::from_slice(&leaf).unwrap()).collect();
                match line.get::<usize>("last") {
                    Some(last) => drop(entries.drain(..entries.len() - last)),
                    None => {
                        let id = self.id(&line.word::<String>());
                        entries.retain(|entry| entry.request_id == Some(id));
                    }
                }
                let told = |entry: Entry| {
                    let parts =
                        [entry.by, entry.principal, entry.authority, entry.cause].into_iter().flatten();
                    parts.fold(entry.event.to_string(), |line, part| format!("{line} {part}"))
                };
                entries.into_iter().map(told).collect()
            }
            // `audit_lacks TEXT…`
            "audit_lacks" => {
                let log = books::rows(view, table::AUDIT).into_iter().flat_map(|(_, leaf)| leaf);
                let log = String::from_utf8(log.collect()).unwrap();
                line.words()
                    .into_iter()
                    .filter(|text| log.contains(text))
                    .map(|text| format!("it has {text}"))
                    .collect()
            }
            // `feed REQUEST`
            "feed" => {
                let id = self.id(&line.word::<String>());
                let frames = (1..=view.counters()?.last_event)
                    .filter_map(|number| StreamEvent::load(view, number).unwrap());
                let frames = frames.map(|frame| frame.data).filter(|data| data.pending_id == id);
                let told = |data| {
                    let data = serde_json::to_value(data).unwrap();
                    let fields =
                        ["event", "status", "ttl", "votes", "quorum", "decision", "decided_by", "remember"];
                    let fields = fields
                        .iter()
                        .filter_map(|field| Some(format!("{field}={}", self.plain(data.get(field)?))));
                    fields.collect::<Vec<_>>().join(" ")
                };
                frames.map(told).collect()
            }
            // `rows TABLE…`
            "rows" => {
                let rows = view.raw_rows(&[], usize::MAX)?;
                let count = |name: &String| {
                    rows.iter().filter(|(key, _)| table::name_of(key) == table_name(name)).count()
                };
                vec![joined(line.words().iter().map(|name| format!("{name}={}", count(name))))]
            }
            other => panic!("there is no command {other}"),
        };
        Ok(lines.join("\n"))
    }

    /// `show REQUEST FIELD/PATH…` and `list FILTER=…`, as `by=admin` sees them.
    fn show(&self, line: &mut Line) -> Said {
        let (view, reader) =
            (self.node.view(line.tenant), self.caller(line.tenant, &line.or("by", "admin"))?.principal);
        let showing =
            RequestReader { view, tenant: &view.tenant()?, roster: &view.roster()?, principal: &reader };
        if line.name == "list" {
            let cursor = line.get::<String>("after").map(|name| ("cursor", self.id(&name).to_string()));
            let list = showing.list(&line.body(cursor.as_slice())?)?;
            let ids: Vec<Id> = list.requests.iter().map(|row| row.id).collect();
            let counts = list.counts.iter().filter(|(_, count)| **count > 0);
            let counts = joined(counts.map(|(status, count)| format!("{status}={count}")));
            let more = list.next.map_or(String::new(), |next| format!(" next={next}"));
            return Ok(format!("[{}] matched={}{more} counts: [{counts}]", joined(ids), list.matched));
        }
        let shown = showing.render(view.visible_request(&reader, self.id(&line.word::<String>()))?)?;
        assert_eq!(shown.computed_digest(), Some(shown.digest));
        let shown = serde_json::to_value(shown).unwrap();
        let field = |path: String| {
            format!("{path}: {}", self.plain(shown.pointer(&format!("/{path}")).expect(&path)))
        };
        Ok(line.words().into_iter().map(field).collect::<Vec<_>>().join("\n"))
    }

    /// Text without its quotes, and a time as seconds from now.
    fn plain(&self, value: &Value) -> String {
        let Some(text) = value.as_str() else { return value.to_string() };
        match text.parse::<Timestamp>() {
            Ok(at) if text.ends_with('Z') => {
                format!("now{:+}s", at.seconds() as i64 - self.node.now.seconds() as i64)
            }
            _ => text.to_owned(),
        }
    }
}
