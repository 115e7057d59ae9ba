//! `logmill function new`. The project gets its own copy of the processor API, so it builds without a checkout.

use std::path::{Path, PathBuf};
use std::{fs, io};

use logmill_client::Error;

use crate::failure::{Failure, Outcome};
use crate::output::note;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a Cargo project with a processor, a SQL function and their tests
    New {
        /// A folder that does not exist yet. Its name is the project's
        folder: PathBuf,
    },
}

macro_rules! files {
    ($folder:literal: $($name:literal),*) => {
        [$(($name, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), $folder, $name)))),*]
    };
}

const API: [(&str, &str); 20] = files!("/../../processor/api/":
    "Cargo.toml", "src/lib.rs", "src/context.rs", "src/fluent/mod.rs", "src/fluent/stream.rs", "src/fluent/windows.rs",
    "src/guest.rs", "src/harness/host.rs", "src/harness/mod.rs", "src/input.rs", "src/interface.rs", "src/setup.rs",
    "src/state.rs", "src/time.rs", "src/wasm.rs", "src/encoding/mod.rs", "src/encoding/json.rs",
    "src/encoding/json_reader.rs", "src/encoding/json_writer.rs", "src/encoding/message_pack.rs"
);

/// The template's files. The manifest ends in `.in` so that Cargo does not treat it as part of this workspace.
const PROJECT: [(&str, &str); 2] = files!("/template/": "Cargo.toml.in", "src/lib.rs");

fn write_project(folder: &Path, name: &str) -> io::Result<()> {
    folder.parent().map(fs::create_dir_all).transpose()?;
    fs::create_dir(folder)?;
    let project =
        PROJECT.map(|(path, text)| (folder.join(path.trim_end_matches(".in")), text.replace("PROJECT", name)));
    let api = API.map(|(path, text)| (folder.join("logmill-processor").join(path), text.to_owned()));
    for (path, text) in project.into_iter().chain(api).chain([(folder.join(".gitignore"), "/target\n".to_owned())]) {
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, text)?;
    }
    Ok(())
}

pub fn run(Command::New { folder }: Command) -> Outcome {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if !name.starts_with(|first: char| first.is_ascii_alphabetic()) || !name.bytes().all(is_plain) {
        return Err(Error::invalid(format!("`{}` cannot be the name of a project", name.escape_debug()))
            .with_help("start with a letter, and use letters, digits, `_` and `-`")
            .into());
    }
    write_project(&folder, &name)
        .map_err(|cause| Failure::new(format!("cannot make {}: {cause}", folder.display())))?;
    let module = format!("target/wasm32-unknown-unknown/release/{}.wasm", name.replace('-', "_"));
    note(format_args!(
        "wrote {}. In that folder:\n\n  cargo test\n  rustup target add wasm32-unknown-unknown\n  \
         cargo build --release --target wasm32-unknown-unknown\n  \
         logmill job create {name} --wasm {module} --from-topic clicks --to-topic totals",
        folder.display()
    ));
    Ok(())
}
