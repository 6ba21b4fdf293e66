//! Compiles the foreign plugin's API, if that plugin is being built.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=foreign-plugin/api.proto");
    #[cfg(feature = "foreign-plugin")]
    tonic_prost_build::configure()
        .build_transport(false)
        .compile_fds(protox::compile(["api.proto"], ["foreign-plugin"])?)?;
    Ok(())
}
