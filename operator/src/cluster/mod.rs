//! The operator's side of the API server.

mod convert;
pub mod leader;
pub mod watches;
pub mod writer;
