fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=../admin.proto");
    // The console uses the same messages as JSON.
    let as_json = "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]";
    let descriptors = protox::compile(["admin.proto"], [".."])?;
    Ok(prost_build::Config::new().btree_map(["."]).message_attribute(".", as_json).compile_fds(descriptors)?)
}
