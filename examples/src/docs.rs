//! Compiles the Rust snippets of the README and of each page under `docs/` as doc tests.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    attribute: "docs/attribute.md",
    attribute_macro: "lock-macros/src/distributed_lock.md",
    configuration: "docs/configuration.md",
    guarantees: "docs/guarantees.md",
    fencing_sql: "docs/fencing-sql.md",
    fencing_columns: "docs/fencing-columns.md",
    frameworks: "docs/frameworks.md",
    key_macro: "lock-macros/src/key.md",
    keys: "docs/keys.md",
    kinds: "docs/kinds.md",
    layer: "docs/layer.md",
    once: "docs/once.md",
    operations: "docs/operations.md",
    own_store: "docs/own-store.md",
    testing: "docs/testing.md",
    threads: "docs/threads.md",
}
