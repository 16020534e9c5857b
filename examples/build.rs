//! Writes the gRPC service of the example `grpc`, as `tonic-prost-build` would from a `.proto` file.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "tonic")]
    {
        use tonic_build::manual::{Builder, Method, Service};
        let method = |name, route| {
            let method = Method::builder().name(name).route_name(route);
            let method = method
                .input_type("super::Order")
                .output_type("super::Receipt");
            method.codec_path("tonic_prost::ProstCodec")
        };
        let service = Service::builder().name("Orders").package("shop");
        let service = service.method(method("pay", "Pay").build());
        let service = service.method(method("export", "Export").server_streaming().build());
        Builder::new().compile(&[service.build()]);
    }
}
