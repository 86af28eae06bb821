//! The read-only console. Pages are rendered here, whole; a small script only fetches them again.

mod address;
mod drawing;
mod frame;
mod guard;
mod links;
mod list;
mod pages;
mod routes;
mod saved;
mod summary;

pub use routes::router;
pub use saved::saved_page;

const STYLE: &str = include_str!("assets/console.css");
const SCRIPT: &str = include_str!("assets/live.js");
const LOGO: &str = include_str!("assets/logo.svg");
