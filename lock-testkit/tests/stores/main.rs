//! Every store's tests, in one binary.
//!
//! A store joins the conformance suite with `conformance!(name, STORE);`. Tests that apply to one
//! store alone live in its folder: `#[path = "name/mod.rs"] mod name_only;`.
