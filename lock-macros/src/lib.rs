//! The `distributed_lock` attribute and the `key!` macro. Use them through `lock-core`, which
//! re-exports both.

mod boxed;
mod commit;
mod core_path;
mod expand;
mod function;
mod handler;
mod linked;
mod options;
mod order;
mod template;
mod validate;

use proc_macro::TokenStream;

#[doc = include_str!("distributed_lock.md")]
#[proc_macro_attribute]
pub fn distributed_lock(options: TokenStream, item: TokenStream) -> TokenStream {
    expand::attribute(options.into(), item.into()).into()
}

#[doc = include_str!("key.md")]
#[proc_macro]
pub fn key(template: TokenStream) -> TokenStream {
    expand::key(template.into()).into()
}
