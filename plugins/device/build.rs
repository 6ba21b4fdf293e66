//! Compiles the kubelet's API with protox, so that building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["pod_resources.proto"], ["proto"])?;
    tonic_prost_build::configure()
        .build_transport(false)
        .server_mod_attribute("v1", r#"#[cfg(any(test, feature = "testing"))]"#)
        .compile_fds(descriptors)?;
    Ok(())
}
