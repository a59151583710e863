//! A tenant's settings and counters, and its entry in the directory of tenants.

mod counters;
mod directory;
mod settings;

pub use self::counters::*;
pub use self::directory::*;
pub use self::settings::*;
