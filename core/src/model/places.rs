//! Fills the places of a rule's `including` with voters.
//!
//! A place is a principal's name, or a group that any one member can fill. One person fills one place, even
//! if they belong to several groups, so this is a bipartite matching. It is found by augmenting paths:
//!
//! ```text
//! group:finance ── ann, bob      If ann is put in finance first, legal has nobody left.
//! group:legal ──── ann           So legal takes ann, and finance moves on to bob.
//! ```

use std::collections::{BTreeMap, BTreeSet};

use super::Principal;
use crate::Name;

/// A place that stays empty however `voters` are assigned, or `None` if they can fill all the places.
pub(crate) fn find_unfilled_place<'a>(places: &'a [Name], voters: &[&Principal]) -> Option<&'a Name> {
    // Names come first, so that a person who is both named and a member is not reported as missing.
    let mut places: Vec<_> = places.iter().collect();
    places.sort_by_key(|place| place.group().is_some());

    // A place with as many candidates as there are places can always be filled, so more need not be listed.
    let candidates_for = |place: &&Name| {
        let positions = (0..voters.len()).filter(|&position| voters[position].is_named_by(place));
        positions.take(places.len()).collect()
    };
    let mut matching =
        Matching { candidates: places.iter().map(candidates_for).collect(), place_of: BTreeMap::new() };
    (0..places.len()).find(|&place| !matching.fill(place, &mut BTreeSet::new())).map(|place| places[place])
}

/// Places and voters are identified by their positions.
struct Matching {
    /// The voters who could fill each place.
    candidates: Vec<Vec<usize>>,
    place_of: BTreeMap<usize, usize>,
}

impl Matching {
    /// Gives `place` a voter, moving the voters that are not in `tried` to other places if necessary.
    fn fill(&mut self, place: usize, tried: &mut BTreeSet<usize>) -> bool {
        let mut candidates = self.candidates[place].clone();
        candidates.sort_by_key(|voter| self.place_of.contains_key(voter));
        for voter in candidates {
            if tried.insert(voter)
                && self.place_of.get(&voter).copied().is_none_or(|held| self.fill(held, tried))
            {
                self.place_of.insert(voter, place);
                return true;
            }
        }
        false
    }
}
