//! Compiles the APIs of the foreign plugin and the DRA driver, if those are being built.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=foreign-plugin/api.proto");
    println!("cargo::rerun-if-changed=dra-driver");
    #[cfg(feature = "foreign-plugin")]
    tonic_prost_build::configure().build_transport(false).compile_fds(protox::compile(
        ["api.proto", "registration.proto", "dra.proto"],
        ["foreign-plugin", "dra-driver"],
    )?)?;
    Ok(())
}
