fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=admin.proto");
    // The console speaks the same messages, as JSON.
    let as_json = "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]";
    tonic_prost_build::configure()
        .btree_map(".")
        .message_attribute(".", as_json)
        .compile_fds(protox::compile(["admin.proto"], ["."])?)?;
    Ok(())
}
