//! Who is calling, what they may do, and what they signed.

mod credential;
mod nonce;
mod principal;
mod signature;
mod sso;
mod suspension;

pub use self::credential::*;
pub use self::nonce::*;
pub use self::principal::*;
pub use self::signature::*;
pub use self::sso::*;
pub use self::suspension::*;
