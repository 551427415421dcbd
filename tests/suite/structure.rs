//! The source and the manual keep to their own rules.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::support::files_under;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn texts(folder: &str, extension: &str) -> BTreeMap<PathBuf, String> {
    let files = files_under(&root().join(folder)).into_iter();
    let wanted = files.filter(|(path, _)| path.extension().is_some_and(|found| found == extension));
    wanted.map(|(path, bytes)| (path, String::from_utf8(bytes).unwrap())).collect()
}

fn read(path: &str) -> String {
    std::fs::read_to_string(root().join(path)).unwrap()
}

/// The first name of each path that starts at `crate::`, which may be a group in braces.
fn imports(code: &str) -> Vec<&str> {
    let mut paths = Vec::new();
    for rest in code.split("crate::").skip(1) {
        let Some(group) = rest.strip_prefix('{') else {
            paths.push(rest);
            continue;
        };
        let mut depth = 0;
        let end = group.find(|letter| {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            depth < 0
        });
        paths.extend(group[..end.unwrap()].split(|letter| {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            letter == ',' && depth < 0
        }));
    }
    let names = paths
        .into_iter()
        .flat_map(|path| path.trim().split(|letter: char| !letter.is_alphanumeric() && letter != '_').next());
    names.filter(|name| !name.is_empty()).collect()
}

#[test]
fn each_module_uses_only_those_above_it_in_the_architecture() {
    assert_eq!(imports("use crate::{A, b::{c, d}, e};\ncrate::f::g()"), ["A", "b", "e", "f"]);
    let (page, lib) = (read("docs/architecture.md"), read("src/lib.rs"));
    let table = page.lines().skip_while(|line| !line.starts_with("| `")).take_while(|line| line.starts_with('|'));
    let mut rows = BTreeMap::new();
    for (row, line) in table.enumerate() {
        rows.extend(line.split('|').nth(1).unwrap().split('`').skip(1).step_by(2).map(|module| (module, row)));
    }
    let mut homes = BTreeMap::new();
    for (module, names) in lib.lines().filter_map(|line| line.strip_prefix("pub use ")?.split_once("::")) {
        homes.extend(names.trim_matches(['{', '}', ';']).split(", ").map(|name| (name, module)));
    }
    for (path, text) in texts("src", "rs") {
        let module = path.strip_prefix(root().join("src")).unwrap().iter().next().unwrap().to_str().unwrap();
        let module = module.trim_end_matches(".rs");
        // Documentation may link to anything.
        let code = Vec::from_iter(text.lines().filter(|line| !line.trim().starts_with("//"))).join("\n");
        for name in imports(&code).into_iter().map(|name| homes.get(name).copied().unwrap_or(name)) {
            assert!(name == module || rows[name] < rows[module], "{} uses `{name}`", path.display());
        }
    }
}

#[test]
fn each_part_of_approximation_uses_only_those_above_it_in_the_architecture() {
    let page = read("docs/architecture.md");
    let table = page
        .lines()
        .skip_while(|line| !line.starts_with("| Part of `approximation`"))
        .take_while(|line| line.starts_with('|'));
    let mut rows = BTreeMap::new();
    for (row, line) in table.enumerate() {
        rows.extend(line.split('|').nth(1).unwrap().split('`').skip(1).step_by(2).map(|part| (part, row)));
    }
    for (path, text) in texts("src/approximation", "rs") {
        let within = Vec::from_iter(
            path.strip_prefix(root().join("src/approximation")).unwrap().iter().map(|name| name.to_str().unwrap()),
        );
        let part = within[0].trim_end_matches(".rs");
        if part == "mod" || within[within.len() - 1].ends_with("tests.rs") {
            continue;
        }
        let code = text
            .split("#[cfg(test)]\nmod tests {")
            .next()
            .unwrap()
            .lines()
            .filter(|line| !line.trim().starts_with("//"));
        let depth = within.len() - usize::from(path.ends_with("mod.rs"));
        let code = Vec::from_iter(code)
            .join("\n")
            .replace("crate::approximation::", "\0")
            .replace(&"super::".repeat(depth), "\0");
        for name in imports(&code.replace("crate::", "").replace('\0', "crate::")) {
            assert!(
                name == part || rows.get(name).is_some_and(|&row| row < rows[part]),
                "{} uses `{name}`",
                path.display()
            );
        }
    }
}

#[test]
fn every_rust_snippet_of_the_manual_is_compiled() {
    let (readme, lib, examples) = (read("README.md"), read("src/lib.rs"), texts("examples", "rs"));
    // The tests run these, as examples.
    let programs = [&*readme, &read("docs/tutorial-simulator.md"), &read("docs/tutorial-agent.md")].concat();
    let snippets =
        Vec::from_iter(programs.split("```rust").skip(1).flat_map(|rest| rest.split_once('\n')?.1.split("```").next()));
    assert_eq!(snippets.len(), 3);
    let dense = |code: &str| String::from_iter(code.split_whitespace());
    for snippet in snippets {
        assert!(examples.values().any(|example| dense(example).ends_with(&dense(snippet))), "no example is {snippet}");
    }
    for (path, page) in texts("docs", "md") {
        let name = path.file_name().unwrap().to_str().unwrap();
        assert!(readme.contains(&format!("(docs/{name})")), "the README does not list {name}");
        assert!(
            !page.contains("```rust") || name.starts_with("tutorial-") || lib.contains(&format!("\"{name}\"")),
            "src/lib.rs does not compile {name}"
        );
    }
}

#[test]
fn every_link_of_the_manual_leads_somewhere() {
    let anchor = |heading: &str| {
        heading.to_lowercase().replace(' ', "-").replace(|letter: char| !letter.is_alphanumeric() && letter != '-', "")
    };
    for (path, page) in
        texts("docs", "md").into_iter().chain(["README.md", "CHANGELOG.md"].map(|name| (root().join(name), read(name))))
    {
        for link in page.split("](").skip(1).flat_map(|rest| rest.split(')').next()) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_section = || {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .filter_map(|line| line.strip_prefix("## "))
                    .any(|heading| anchor(heading) == section)
            };
            assert!(target.exists() && (section.is_empty() || has_section()), "{link} in {}", path.display());
        }
    }
}
