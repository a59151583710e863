//! Every table of a tenant. A tag, once released, is never given another meaning.
//!
//! Tags below [`HISTORY`] hold the *live set*: what a release depends on. The store checks that
//! set as a whole before a tenant's first command after a start, and the rest in the background.

use std::marker::PhantomData;

use super::{Key, KeyPart, KeyRange};
use crate::approval::{Counts, Event, Request, Trail};
use crate::cluster::Plan;
use crate::federation::{Outgoing, Peer};
use crate::identity::{Credential, Invite, Ledger, Listing, Placement, Principal, Serial, Tenant, Who};
use crate::machine::Done;
use crate::notify::{Delivery, Webhook};
use crate::policy::{Grant, Proposal, StoredPolicy};
use crate::{Digest, Id, Json, Label, Name, TenantId, Timestamp};

/// The first tag outside the live set.
pub const HISTORY: u8 = 0x80;

/// Rows with keys of type `K` and values of type `V`.
pub struct Table<K, V> {
    pub tag: u8,
    pub name: &'static str,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K: KeyPart, V> Table<K, V> {
    pub fn key(&self, tenant: TenantId, key: &K) -> Key {
        self.prefix(tenant, key)
    }

    /// The start of every key whose first parts are `parts`.
    pub fn prefix(&self, tenant: TenantId, parts: &impl KeyPart) -> Key {
        let mut key = Key::from_slice(&tenant.0);
        key.push(self.tag);
        parts.write(&mut key);
        key
    }

    pub fn range(&self, tenant: TenantId) -> KeyRange {
        KeyRange::under(&self.prefix(tenant, &()))
    }

    /// The parts of `key`, if it is one of this table's.
    pub fn parts(&self, key: &[u8]) -> Option<K> {
        let (&tag, mut rest) = key.get(size_of::<TenantId>()..)?.split_first()?;
        (tag == self.tag).then(|| K::read(&mut rest))?
    }
}

/// Whether the row at `key` is in its tenant's live set.
pub fn is_live(key: &[u8]) -> bool {
    key.get(size_of::<TenantId>()).is_some_and(|&tag| tag < HISTORY)
}

/// Whether the row at `key` is one that nearly every call reads, and few change.
pub fn is_standing(key: &[u8]) -> bool {
    let tags = [PLACEMENT.tag, TENANT.tag, PRINCIPALS.tag, CREDENTIALS.tag, DIRECTORY.tag, TENANT_NAMES.tag];
    key.get(size_of::<TenantId>()).is_some_and(|tag| tags.contains(tag))
}

macro_rules! tables {
    ($($(#[$meta:meta])* $name:ident = $tag:literal: $key:ty => $value:ty;)+) => {
        $($(#[$meta])*
        pub const $name: &Table<$key, $value> =
            &Table { tag: $tag, name: stringify!($name), types: PhantomData };)+

        /// The table that the row at `key` is in, for messages.
        pub fn name_of(key: &[u8]) -> &'static str {
            match key.get(size_of::<TenantId>()) {
                $(Some($tag) => stringify!($name),)+
                _ => "unknown",
            }
        }
    };
}

tables! {
    /// Whether this shard serves the tenant. The one row that a move does not carry.
    PLACEMENT = 0x00: () => Placement;
    TENANT = 0x01: () => Tenant;
    LEDGER = 0x02: () => Ledger;
    POLICY = 0x03: () => StoredPolicy;

    PRINCIPALS = 0x10: Name => Principal;
    /// By the keyed hash of the API key.
    CREDENTIALS = 0x11: Id => Credential;
    /// The credentials of each principal that are not revoked.
    HOLDINGS = 0x12: (Serial, Id) => ();
    /// Whose each public key is, by its hash.
    PUBLIC_KEYS = 0x13: Id => Who;
    /// By the keyed hash of the code.
    INVITES = 0x14: Id => Invite;
    /// Spent signatures, by their timestamp in seconds.
    NONCES = 0x15: (u64, Id) => ();
    /// For each member of shard 0, a keyed hash of the credential in the config that it last started with.
    CONFIGURED = 0x16: u64 => Option<Id>;

    /// Pending and approved requests.
    OPEN = 0x20: Id => Request;
    /// What the sweeper must look at, by when, its kind and its id.
    DEADLINES = 0x21: (Timestamp, u8, Id) => ();
    /// Open requests by requester and the hash of their session.
    SESSIONS = 0x22: (Serial, Id, Id) => ();
    /// How many requests are pending, by requester and the hash of their agent id.
    AGENT_PENDING = 0x23: (Serial, Id) => u64;
    /// The change that an open request stands for.
    PROPOSALS = 0x24: Id => Proposal;
    /// Pending requests, with their requester and namespace.
    PENDING = 0x25: Id => (Serial, Label);

    GRANTS = 0x30: Id => Grant;
    /// Standing grants by principal, then the hashes of their scope, shape and pinned arguments.
    STANDING = 0x31: (Serial, Id, Id, Id, Id) => ();

    WEBHOOKS = 0x40: Name => Webhook;
    PEERS = 0x41: Name => Peer;

    /// Every tenant, by name. Only `default` has this table and the next four.
    DIRECTORY = 0x50: Name => Listing;
    TENANT_NAMES = 0x51: TenantId => Name;
    /// Listings that their shard has yet to be brought in line with.
    UNSETTLED = 0x52: TenantId => Listing;
    /// By the hash of the name, which is how a peer asks for a tenant.
    TENANT_HASHES = 0x53: Id => Name;
    PLAN = 0x54: () => Plan;

    /// Requests in a terminal state.
    CLOSED = 0x80: Id => Request;
    ARGUMENTS = 0x81: Id => Json;
    /// By the hash of the principal and its key: the request, and a hash of what was submitted.
    IDEMPOTENCY = 0x82: Id => (Id, Digest);
    /// Where the log speaks of a request that `retain` has removed.
    TRAILS = 0x83: Id => Trail;
    FEED = 0x84: u64 => Event;
    /// The results of recent commands, for when one arrives twice.
    DONE = 0x85: Id => Done;
    /// By peer, and the request's id at its home.
    MIRRORS = 0x86: (Serial, Id) => Id;
    /// How many requests are not pending, by requester and namespace.
    COUNTS = 0x87: (Serial, Label) => Counts;

    /// The audit log's leaves.
    AUDIT = 0x90: u64 => bytes::Bytes;
    /// The roots of its larger full subtrees, by height and position.
    SUBTREES = 0x91: (u8, u64) => Digest;

    /// By place in the feed, and channel.
    DELIVERIES = 0xa0: (u64, Serial) => Delivery;
    /// What each channel has still to send.
    QUEUED = 0xa1: (Serial, u64) => ();
    /// What each peer has still to be told, by its credential and the note's number.
    OUTGOING = 0xa2: (Serial, u64) => Outgoing;
}
