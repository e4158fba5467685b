use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Outcome, Value, json, repository, run, stand_in_library};

/// In the repository's root, and cut off from the user's own clusters and settings.
pub fn helm(kubeconfig: &Path, arguments: &str) -> Outcome {
    let (mut command, home) = (Command::new(sublet_sandbox::programs::helm().unwrap()), tempfile::tempdir().unwrap());
    command.env_clear().env("HOME", home.path()).env("KUBECONFIG", kubeconfig).current_dir(repository(""));
    run(command.args(shlex::split(arguments).unwrap()), "")
}

/// An archive like that of the Dockerfile's image, of the binary under test and this machine's libraries. In
/// the place of what NVIDIA's runtime would add, it has the stand-in library with these cards.
pub fn pack_image(folder: &Path, tags: &[&str], cards: Value) -> PathBuf {
    let (root, binary) = (folder.join("root"), env!("CARGO_BIN_EXE_sublet"));
    let add = |from: &Path, to: &str| {
        let to = root.join(to.trim_start_matches('/'));
        fs::create_dir_all(to.parent().unwrap()).and_then(|()| fs::copy(from, to)).unwrap();
    };
    let dockerfile = fs::read_to_string(repository("Dockerfile")).unwrap();
    let instruction = |name| dockerfile.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    let entrypoint: Vec<String> = serde_json::from_str(instruction("ENTRYPOINT ")).unwrap();
    add(binary.as_ref(), &entrypoint[0]);
    add(&stand_in_library(), "/usr/lib/libnvidia-ml.so.1");
    let libraries = run(Command::new("ldd").arg(binary), "").ok();
    libraries
        .split_whitespace()
        .filter(|word| word.starts_with('/'))
        .for_each(|library| add(library.as_ref(), library));
    fs::write(root.join("cards.json"), cards.to_string()).unwrap();

    let shell = |script| run(Command::new("sh").args(["-ec", script]).current_dir(folder), "").ok();
    let digest = shell("tar -C root --mode=a+rX -cf layer.tar .; sha256sum layer.tar | cut -c-64");
    let config = json!({
        "architecture": std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64"),
        "os": "linux",
        "config": {"Entrypoint": entrypoint, "User": instruction("USER "), "Env": ["SUBLET_STAND_IN_CARDS=/cards.json"]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{digest}")]},
    });
    fs::write(folder.join("config.json"), config.to_string()).unwrap();
    let manifest = json!([{"Config": "config.json", "RepoTags": tags, "Layers": ["layer.tar"]}]);
    fs::write(folder.join("manifest.json"), manifest.to_string()).unwrap();
    shell("tar -cf image.tar manifest.json config.json layer.tar");
    folder.join("image.tar")
}
