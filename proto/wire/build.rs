fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=../admin.proto");
    let builder = tonic_prost_build::configure().extern_path(".logmill.admin.v1", "::logmill_types::admin");
    Ok(builder.compile_fds(protox::compile(["admin.proto"], [".."])?)?)
}
