//! The JSON of the routes that submit, decide, consume, list and stream requests.

mod decision;
mod list;
mod receipt;
mod request;
mod stream;

pub use self::decision::*;
pub use self::list::*;
pub use self::receipt::*;
pub use self::request::*;
pub use self::stream::*;
