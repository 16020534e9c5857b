//! An attribute of the kind that database libraries offer.

use proc_macro::TokenStream;
use quote::ToTokens;
use syn::{ItemFn, MetaNameValue, parse_macro_input, parse_quote};

/// `#[transactional(tx = database)]` begins before the body and commits after it.
#[proc_macro_attribute]
pub fn transactional(option: TokenStream, item: TokenStream) -> TokenStream {
    let MetaNameValue { path, value, .. } = parse_macro_input!(option);
    let mut function: ItemFn = parse_macro_input!(item);
    let statements = &function.block.stmts;
    function.block = parse_quote!({
        let mut transaction = #value.begin();
        let #path = &mut transaction;
        let output = async { #(#statements)* }.await;
        transaction.commit().await;
        output
    });
    function.into_token_stream().into()
}

/// As a careless attribute does, it forgets the function's others.
#[proc_macro_attribute]
pub fn without_attributes(_: TokenStream, item: TokenStream) -> TokenStream {
    let mut function: ItemFn = parse_macro_input!(item);
    function.attrs.clear();
    function.into_token_stream().into()
}
