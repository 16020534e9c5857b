//! The crates that the user's code can name.
//!
//! A manifest also lists optional dependencies and those of tests, which may be missing from this build.
//! So this reads the compiler's arguments. An editor has none, and expands without what needs them.

use std::fs::read_to_string;
use std::path::Path;

use proc_macro2::{Ident, Span};

/// Each name under which a version of the crate is linked.
pub(crate) fn names_of(library: &str) -> Vec<Ident> {
    let arguments = std::env::args_os().map(|it| it.to_string_lossy().into_owned());
    let mut arguments = Vec::from_iter(arguments);
    if arguments.is_empty() {
        // With musl, a library that is loaded at run time gets none.
        let line = read_to_string("/proc/self/cmdline").unwrap_or_default();
        arguments.extend(line.split('\0').map(String::from));
    }
    let from_file = |argument: String| match argument.strip_prefix('@').map(read_to_string) {
        Some(Ok(lines)) => lines.lines().map(String::from).collect(),
        _ => vec![argument],
    };
    let arguments = Vec::from_iter(arguments.into_iter().flat_map(from_file));
    let ident = |name| syn::parse_str(&format!("r#{name}")).ok();
    let idents = find(&arguments, library).filter_map(ident);
    let ours = |mut name: Ident| {
        name.set_span(Span::mixed_site());
        name
    };
    idents.map(ours).collect()
}

/// Reads each `--extern [options:]name[=path]`.
fn find<'a>(arguments: &'a [String], library: &str) -> impl Iterator<Item = &'a str> {
    arguments.windows(2).filter_map(move |pair| {
        let value = match pair[0] == "--extern" {
            true => &pair[1],
            false => pair[1].strip_prefix("--extern=")?,
        };
        let (name, linked) = match value.split_once('=') {
            Some((name, path)) => {
                let file = Path::new(path).file_stem()?.to_str()?;
                (name, file.strip_prefix("lib")?.split('-').next()?)
            }
            None => (value, value),
        };
        name.rsplit(':').next().filter(|_| linked == library)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crate_is_found_by_its_file_under_any_name() {
        let line = "rustc --crate-name axum --extern axum=/t/libaxum-1f.rmeta --extern=old=/t/libaxum.rlib \
            --extern priv:web=/t/libaxum-2e.rlib --extern axum_core=/t/libaxum_core-3d.rlib --extern";
        let arguments = Vec::from_iter(line.split(' ').map(String::from));
        assert!(find(&arguments, "axum").eq(["axum", "old", "web"]));
        assert_eq!(find(&arguments, "sqlx").count(), 0);
    }
}
