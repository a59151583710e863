//! Clusters of real processes. A cluster is dear to start, so each test takes one through a story.
//!
//! A busy machine can cause an election at any moment. So no test relies on who leads staying the
//! same, and only a node that is cut off is ever required to answer 503.

mod failover;
mod membership;
mod partition;
mod recovery;
mod switch;
mod traffic;
mod trial;
