//! Every table of a tenant. A tag that has been released is never given another meaning.
//!
//! The tables with tags below [`FIRST_HISTORY_TAG`] are the *live set*: the rows that a release depends
//! on. After a start, the store verifies a tenant's whole live set before its first command, and verifies
//! the rest in the background.

use std::marker::PhantomData;

use minicbor::{Decode, Encode};

use super::{Key, KeyPart, KeyRange};
use crate::model::{
    ClusterPlan, Credential, Delivery, DeliveryId, DeviceKey, DirectoryEntry, Event, Grant, GrantKey,
    HistoryBlock, Invite, MemberId, Nonce, Peer, Placement, Principal, PrincipalRef, Proposal,
    PushSubscription, QueuedMessage, Request, RuleBucket, SsoLink, StatusCounts, StoredLeaf, StoredPolicy,
    StoredResult, StoredSso, SummaryBlock, Suspension, Tenant, TenantCounters, Trail, Webhook,
};
use crate::{Digest, Error, Id, Json, Label, Name, Serial, TenantId, Timestamp};

pub const FIRST_HISTORY_TAG: u8 = 0x80;

/// A table with keys of type `K` and values of type `V`.
pub struct Table<K, V> {
    pub tag: u8,
    pub name: &'static str,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K: KeyPart, V> Table<K, V> {
    pub fn key(&self, tenant: TenantId, key: &K) -> Key {
        self.prefix(tenant, key)
    }

    /// The bytes that start every key whose first parts are `parts`.
    pub fn prefix(&self, tenant: TenantId, parts: &impl KeyPart) -> Key {
        let mut key = Key::from_slice(&tenant.0);
        key.push(self.tag);
        parts.write(&mut key);
        key
    }

    pub fn range(&self, tenant: TenantId) -> KeyRange {
        KeyRange::with_prefix(&self.prefix(tenant, &()))
    }

    pub(super) fn missing_row(&self) -> Error {
        Error::integrity(format!("a record is missing from {}", self.name))
    }

    /// `None` if `key` does not belong to this table.
    pub fn decode_key(&self, key: &[u8]) -> Option<K> {
        let (&tag, mut parts) = key.get(size_of::<TenantId>()..)?.split_first()?;
        if tag == self.tag { K::read(&mut parts) } else { None }
    }
}

fn tag_of(key: &[u8]) -> Option<u8> {
    key.get(size_of::<TenantId>()).copied()
}

/// Whether the row at `key` is in its tenant's live set.
pub fn is_live(key: &[u8]) -> bool {
    tag_of(key).is_some_and(|tag| tag < FIRST_HISTORY_TAG)
}

/// Whether the row at `key` may be cached, because nearly every API call reads it and few change it. Writing
/// such a row empties the cache.
pub fn is_read_mostly(key: &[u8]) -> bool {
    let tags = [PLACEMENT.tag, TENANT.tag, PRINCIPALS.tag, CREDENTIALS.tag, DIRECTORY.tag, TENANT_NAMES.tag];
    tag_of(key).is_some_and(|tag| tags.contains(&tag))
}

/// Whether the row at `key` belongs in a backup. A restore creates a new cluster, so the rows that
/// describe the old one are left out.
pub fn is_backed_up(key: &[u8]) -> bool {
    let left_out =
        [DIRECTORY.tag, TENANT_NAMES.tag, TENANT_HASHES.tag, UNRECONCILED.tag, PLAN.tag, CONFIGURED.tag];
    tag_of(key).is_some_and(|tag| !left_out.contains(&tag))
}

/// The two fields of a request that decide who may see it.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Visibility {
    #[n(0)]
    pub requester: Serial,
    #[n(1)]
    pub namespace: Label,
}

/// The submit that first used an `Idempotency-Key`.
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub struct IdempotentSubmit {
    #[n(0)]
    pub request: Id,
    /// A hash of the fields that a retry must repeat.
    #[n(1)]
    pub contents: Digest,
}

macro_rules! tables {
    ($($(#[$meta:meta])* $name:ident = $tag:literal: $key:ty => $value:ty;)+) => {
        $($(#[$meta])*
        pub const $name: &Table<$key, $value> =
            &Table { tag: $tag, name: stringify!($name), types: PhantomData };)+

        /// The name of the table that `key` belongs to, for error messages.
        pub fn name_of(key: &[u8]) -> &'static str {
            match tag_of(key) {
                $(Some($tag) => stringify!($name),)+
                _ => "unknown",
            }
        }
    };
}

tables! {
    /// Whether this shard serves the tenant. This is the only row that a move does not copy.
    PLACEMENT = 0x00: () => Placement;
    TENANT = 0x01: () => Tenant;
    COUNTERS = 0x02: () => TenantCounters;
    POLICY = 0x03: () => StoredPolicy;
    /// The policy's rules that ask people, by a hash of their names.
    RULES = 0x04: u8 => RuleBucket;

    PRINCIPALS = 0x10: Name => Principal;
    /// Keyed by the keyed hash of the API key.
    CREDENTIALS = 0x11: Id => Credential;
    /// An index of the credentials that are neither revoked nor retired, by their principal's serial.
    CREDENTIALS_BY_HOLDER = 0x12: (Serial, Id) => ();
    /// The holder of each public key, by the key's hash.
    PUBLIC_KEYS = 0x13: Id => PrincipalRef;
    /// Keyed by the keyed hash of the code.
    INVITES = 0x14: Id => Invite;
    /// Spent signatures.
    NONCES = 0x15: Nonce => ();
    /// For each member of shard 0, a keyed hash of the credential in the config that it last started with.
    CONFIGURED = 0x16: MemberId => Option<Id>;
    /// The principals that are suspended by name.
    SUSPENSIONS = 0x17: Name => Suspension;
    SSO = 0x18: () => StoredSso;
    /// Keyed by a hash of the issuer and the subject.
    SSO_LINKS = 0x19: Id => SsoLink;

    /// Pending and approved requests.
    OPEN = 0x20: Id => Request;
    /// What the sweeper must look at, by time, kind of deadline and id.
    DEADLINES = 0x21: (Timestamp, u8, Id) => ();
    /// An index of open requests, by requester and the hash of their session.
    SESSIONS = 0x22: (Serial, Id, Id) => ();
    /// How many requests are pending, by requester and the hash of their agent id.
    PENDING_PER_AGENT = 0x23: (Serial, Id) => u64;
    /// Keyed by the id of the proposal's request.
    PROPOSALS = 0x24: Id => Proposal;
    /// An index of pending requests.
    PENDING = 0x25: Id => Visibility;
    /// The id of the request that proposes an invite, by the keyed hash of the invite's code.
    PROPOSED_INVITES = 0x26: Id => Id;
    /// The id of the request that proposes a `PUT`, by a hash of the change and of the state that it changes.
    PROPOSED_CHANGES = 0x27: Id => Id;

    GRANTS = 0x30: Id => Grant;
    /// An index of the grants that have not ended.
    LIVE_GRANTS = 0x31: GrantKey => ();
    /// An index of the live grants that are limited to a session, by principal and the hash of the session.
    SESSION_GRANTS = 0x32: (Serial, Id, Id) => ();

    WEBHOOKS = 0x40: Name => Webhook;
    PEERS = 0x41: Name => Peer;
    PUSH_SUBSCRIPTIONS = 0x42: DeviceKey => PushSubscription;

    /// Every tenant. Only `default` has this table and the next four.
    DIRECTORY = 0x50: Name => DirectoryEntry;
    TENANT_NAMES = 0x51: TenantId => Name;
    /// The directory entries that the shards have yet to be brought in line with.
    UNRECONCILED = 0x52: TenantId => DirectoryEntry;
    /// Keyed by the hash of the name, which is how a peer asks for a tenant.
    TENANT_HASHES = 0x53: Id => Name;
    PLAN = 0x54: () => ClusterPlan;

    /// Requests with a final status.
    CLOSED = 0x80: Id => Request;
    ARGUMENTS = 0x81: Id => Json;
    /// Keyed by a hash of the principal and its `Idempotency-Key`.
    IDEMPOTENCY = 0x82: Id => IdempotentSubmit;
    /// Where the audit log mentions each request that `retain` has removed.
    TRAILS = 0x83: Id => Trail;
    FEED = 0x84: u64 => Event;
    /// The results of recent commands, by command id.
    RESULTS = 0x85: Id => StoredResult;
    /// The id of each mirror, by its peer's principal and the request's id at its home.
    MIRRORS = 0x86: (Serial, Id) => Id;
    /// How many requests there are that are not pending, by requester and namespace.
    COUNTS = 0x87: (Serial, Label) => StatusCounts;
    CONTEXTS = 0x88: Id => Json;
    /// An index of the closed requests.
    HISTORY = 0x89: Id => HistoryBlock;

    /// The leaves of the audit log, by index.
    AUDIT = 0x90: u64 => StoredLeaf;
    /// The roots of the log's larger perfect subtrees, by height and position.
    SUBTREES = 0x91: (u8, u64) => Digest;
    /// The statistics of each full block of audit entries, by the block's number.
    SUMMARY_BLOCKS = 0x92: u64 => SummaryBlock;

    DELIVERIES = 0xa0: DeliveryId => Delivery;
    /// The deliveries that each webhook has yet to send, by channel and position.
    WEBHOOK_QUEUES = 0xa1: (Serial, u64) => ();
    /// The messages that each peer has yet to be sent, by queue and message number.
    PEER_QUEUES = 0xa2: (Serial, u64) => QueuedMessage;
}
