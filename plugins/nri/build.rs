//! Compiles the messages with protox, so that building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["nri.proto", "ttrpc.proto"], ["proto"])?;
    // As `Bytes`, a payload is a view of the receive buffer and not a copy.
    prost_build::Config::new()
        .bytes([".ttrpc", "ContainerProbe.env"])
        .btree_map([".nri"])
        .compile_fds(files)?;
    Ok(())
}
