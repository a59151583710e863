//! A tenant's settings, counters and earlier keys, and its entry in the directory of tenants.

mod counters;
mod directory;
mod key_history;
mod settings;

pub use self::counters::*;
pub use self::directory::*;
pub use self::key_history::*;
pub use self::settings::*;
