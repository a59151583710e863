//! Replay protection: each signature is accepted once.
//!
//! The nonce of a spent signature is stored until the signature is stale. The tenant then records which
//! seconds it has pruned and refuses signatures dated in them, so a clock that steps back cannot make a
//! spent signature valid again. It records ranges and not one high-water mark, so that seconds pruned
//! while the clock ran ahead do not shut out the true present.

use minicbor::{Decode, Encode};

use crate::base::time::MINUTE;
use crate::{Error, Id, RefusalCode};

/// Identifies one signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Nonce {
    /// The signature's timestamp, in Unix seconds.
    #[n(0)]
    pub timestamp: u64,
    /// A hash of the signing key and the signed bytes.
    #[n(1)]
    pub hash: Id,
}

impl Nonce {
    pub fn replayed() -> Error {
        let message = "signature replay: a signature is good once, so sign again with a new timestamp";
        Error::refused(RefusalCode::SignatureReplay, message)
    }
}

/// Ranges that are at most this many seconds apart are merged.
const MERGE_DISTANCE: u64 = 5 * MINUTE;
/// Beyond this many ranges, the oldest two are merged.
const MAX_RANGES: usize = 4;

/// The seconds whose nonces have been pruned, in ascending order.
#[derive(Clone, Debug, Default, Encode, Decode)]
#[cbor(transparent)]
pub struct PrunedNonces(#[n(0)] Vec<SecondRange>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
struct SecondRange {
    #[n(0)]
    first: u64,
    #[n(1)]
    last: u64,
}

impl PrunedNonces {
    pub(crate) fn contains(&self, second: u64) -> bool {
        self.0.iter().any(|range| (range.first..=range.last).contains(&second))
    }

    pub(crate) fn add(&mut self, first: u64, last: u64) {
        let ranges = &mut self.0;
        ranges.push(SecondRange { first, last });
        ranges.sort_unstable();
        ranges.dedup_by(|later, earlier| {
            let merge = later.first <= earlier.last + MERGE_DISTANCE;
            if merge {
                earlier.last = earlier.last.max(later.last);
            }
            merge
        });

        if ranges.len() > MAX_RANGES {
            let oldest = ranges.remove(0);
            ranges[0].first = oldest.first;
        }
    }
}
