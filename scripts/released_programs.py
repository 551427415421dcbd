"""For scripts/check-api: compiles a release's Rust programs against a build of the library, and runs its Python programs.

Its arguments are a folder with the release's files, and the JSON messages of the `cargo test` that built the library.
"""

import json
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

# What a page's snippet takes from the text around it.
PRELUDES = {
    "deployment.md": """
import onnxruntime, gymnasium, subprocess, sys
for line in ["train CartPole-v1 dqn --steps 100 --run-dir run", "export run --out policy.onnx"]:
    subprocess.run([sys.executable, "-m", "autodidact", *line.split()], check=True)
observation, _ = gymnasium.make("CartPole-v1").reset(seed=0)
""",
    "imitation.md": """
import subprocess, sys
subprocess.run([sys.executable, "-m", "autodidact", *"rollout CartPole-v1 --episodes 3 --out recordings".split()], check=True)
""",
}


class Check(NamedTuple):
    name: str
    command: list[str]
    stdin: str = ""


def snippets(release: Path, language: str) -> Iterator[tuple[Path, str, str]]:
    """Each snippet's page, its place as `page:line`, and its code."""
    for page in [release / "README.md", *sorted(release.glob("docs/*.md"))]:
        text = page.read_text()
        for match in re.finditer(rf"^```{language}\b.*?\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            line = text.count("\n", 0, match.start()) + 1
            yield page, f"{page.relative_to(release)}:{line}", match[1]


def libraries(messages: Path) -> dict[str, Any]:
    built = [json.loads(line) for line in messages.read_text().splitlines()]
    artifacts = [message for message in built if message["reason"] == "compiler-artifact"]
    return {
        artifact["target"]["name"]: artifact
        for artifact in artifacts
        if "lib" in artifact["target"]["kind"] and not artifact["profile"]["test"]
    }


def rust_checks(release: Path, built: dict[str, Any]) -> Iterator[Check]:
    features, files = built["autodidact"]["features"], {name: built[name]["filenames"][0] for name in built}
    rustc = ["rustc", "--edition=2024", "--crate-type=lib", "--emit=metadata", "--cap-lints=allow"]
    rustc += [f"-Ldependency={Path(files['serde']).parent}", *(f'--cfg=feature="{name}"' for name in features)]
    rustc += [f"--extern={name}={files[name]}" for name in ("autodidact", "serde", "cmaes", "tempfile")]

    manifest = tomllib.loads((release / "Cargo.toml").read_text())
    needs = {example["name"]: example.get("required-features", []) for example in manifest["example"]}
    examples = [*sorted(release.glob("examples/*.rs"))]
    examples += [release / example["path"] for example in manifest["example"] if "path" in example]
    for example in examples:
        name = str(example.relative_to(release))
        if lacking := [feature for feature in needs.get(example.stem, []) if feature not in features]:
            skip(name, lacking[0])
        else:
            yield Check(name, [*rustc, str(example)])

    # A tutorial's program is the end of an example, and may need that example's modules.
    programs = ["".join(example.read_text().split()) for example in examples]
    for _, name, code in snippets(release, "rust"):
        if not any(program.endswith("".join(code.split())) for program in programs):
            yield Check(name, [*rustc, "-"], as_function(code))


def as_function(snippet: str) -> str:
    """Like rustdoc, it compiles the lines that `# ` hides, and lets the snippet end in a `Result`."""
    code = re.sub(r"^# ", "", snippet, flags=re.MULTILINE)
    return f"fn snippet() -> impl Sized {{ {code} }}"


def python_checks(release: Path) -> Iterator[Check]:
    for notebook in sorted(release.glob("python/examples/*.ipynb")):
        cells = [cell for cell in json.loads(notebook.read_text())["cells"] if cell["cell_type"] == "code"]
        code = "\n".join("".join(cell["source"]) for cell in cells)
        yield Check(str(notebook.relative_to(release)), [sys.executable, "-c", code])
    for page, name, code in snippets(release, "python"):
        yield Check(name, [sys.executable, "-c", PRELUDES.get(page.name, "") + code])


def skip(name: str, feature: str) -> None:
    if "CI" in os.environ:
        sys.exit(f"{name} needs the `{feature}` feature, which CI's build lacks")
    print(f"SKIPPED {name}: it needs the `{feature}` feature", flush=True)


def passes(check: Check) -> bool:
    with TemporaryDirectory() as folder:
        variables = os.environ | {"MPLBACKEND": "agg"}
        done = subprocess.run(
            check.command, input=check.stdin, cwd=folder, env=variables, capture_output=True, text=True, check=False
        )
    if done.returncode != 0:
        print(f"The released {check.name} no longer works:\n{done.stderr}", file=sys.stderr, flush=True)
    return done.returncode == 0


def main() -> None:
    release, messages = map(Path, sys.argv[1:])
    checks = [*python_checks(release), *rust_checks(release, libraries(messages))]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = sum(pool.map(passes, checks))
    print(f"{passed} of {len(checks)} released programs still work")
    sys.exit(passed < len(checks))


if __name__ == "__main__":
    main()
