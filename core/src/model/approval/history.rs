//! The index of closed requests, which lets a filtered list skip most of a long history.
//!
//! Closed requests are grouped by id into *blocks*. Each block has a Bloom filter of its requests' facets,
//! and the range of their creation times. A list reads a block's requests only if the block may have a match:
//!
//! ```text
//! closed requests, by id   ├── 128 ──┼── 128 ──┼── 128 ──┤ not indexed yet ─►
//! status=denied               skip      read      skip      read
//! ```
//!
//! A block never lacks a facet of one of its requests. It may have too many, which only costs time.

use minicbor::{Decode, Encode};

use super::Request;
use crate::{Digest, Id, TenantId, Timestamp};

/// With one distinct facet for each request, about one block in 3,000 is read in vain.
const FILTER_BYTES: usize = 512;
const BITS_PER_FACET: usize = 4;

/// A field of a request by which a list can be filtered. The numbers are hashed, and must not change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Status = 0,
    ActionClass = 1,
    RiskTier = 2,
    EffectiveMode = 3,
    AgentId = 4,
    Namespace = 5,
    Action = 6,
    Rule = 7,
    Voter = 8,
    RequestedBy = 9,
    CorrelationId = 10,
    LowercaseAgentId = 11,
}

/// A field with a value.
pub type Facet<'a> = (Field, &'a str);

impl Request {
    pub fn facets(&self) -> impl Iterator<Item = Facet<'_>> {
        let terms = &self.verdict.terms;
        let always = [
            (Field::Status, self.status.as_str()),
            (Field::ActionClass, terms.action_class.as_str()),
            (Field::RiskTier, terms.risk_tier.as_str()),
            (Field::EffectiveMode, self.effective_mode.as_str()),
            (Field::AgentId, self.agent_id.as_str()),
            (Field::Namespace, self.namespace.as_str()),
            (Field::Action, self.action.as_str()),
            (Field::Rule, terms.rule.as_str()),
            (Field::RequestedBy, self.requester.name.as_str()),
        ];
        let voters = self.votes.iter().map(|vote| (Field::Voter, vote.by.name.as_str()));
        let correlation_id = self.correlation_id.iter().map(|id| (Field::CorrelationId, id.as_str()));
        always.into_iter().chain(voters).chain(correlation_id)
    }
}

/// The positions of a facet's bits in a filter. The hash is salted with the tenant's random id.
#[derive(Clone, Copy)]
pub struct FacetHash([usize; BITS_PER_FACET]);

impl FacetHash {
    pub fn new(tenant: TenantId, (field, value): Facet<'_>) -> Self {
        let hash = Digest::of_concatenation(&[&tenant.0, &[field as u8], value.as_bytes()]).0;
        let position = |index: usize| usize::from(u16::from_be_bytes([hash[2 * index], hash[2 * index + 1]]));
        Self(std::array::from_fn(|index| position(index) % (8 * FILTER_BYTES)))
    }
}

/// A block is stored under an id that is at least that of its last request, and below the next block's first.
#[derive(Clone, Debug, Encode, Decode)]
pub struct HistoryBlock {
    /// None of its requests has a lower id.
    #[n(0)]
    pub first: Id,
    #[n(1)]
    pub count: u64,
    #[n(2)]
    pub earliest: Timestamp,
    #[n(3)]
    pub latest: Timestamp,
    #[cbor(n(4), with = "minicbor::bytes")]
    filter: Vec<u8>,
    /// Set if the filter has [`Field::LowercaseAgentId`], which blocks from before version 4 lack.
    #[n(5)]
    pub(crate) has_lowercase_agents: Option<bool>,
}

impl Default for HistoryBlock {
    fn default() -> Self {
        Self {
            first: Id::MAX,
            count: 0,
            earliest: Timestamp::MAX,
            latest: Timestamp::default(),
            filter: vec![0; FILTER_BYTES],
            has_lowercase_agents: None,
        }
    }
}

impl HistoryBlock {
    pub(crate) fn add(&mut self, tenant: TenantId, request: &Request) {
        self.first = self.first.min(request.id);
        self.count += 1;
        self.earliest = self.earliest.min(request.created_at);
        self.latest = self.latest.max(request.created_at);
        let agent_id = self.has_lowercase_agents.map(|_| request.agent_id.to_lowercase());
        for facet in request.facets().chain(agent_id.as_deref().map(|id| (Field::LowercaseAgentId, id))) {
            for bit in FacetHash::new(tenant, facet).0 {
                self.filter[bit / 8] |= 1 << (bit % 8);
            }
        }
    }

    pub fn may_have(&self, facet: &FacetHash) -> bool {
        facet.0.iter().all(|bit| self.filter[bit / 8] & (1 << (bit % 8)) != 0)
    }
}

/// How far a tenant's closed requests have been indexed.
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub struct IndexedHistory {
    /// Every closed request up to this id is in a block, and no later one is.
    #[n(0)]
    pub through: Id,
    /// How many requests that is.
    #[n(1)]
    pub count: u64,
}
