fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=admin.proto");
    tonic_prost_build::configure().btree_map(".").compile_fds(protox::compile(["admin.proto"], ["."])?)?;
    Ok(())
}
