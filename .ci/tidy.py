"""Runs clang-tidy on every C++ file, with the flags of build/compile_commands.json.

Nearly all of clang-tidy's time goes into the headers of the standard library, fmt and GoogleTest. So the
sources of each CMake target are joined into one text, which pays for them once.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass
class Target:
    name: str
    flags: list[str]
    sources: list[Path]


def included(file: Path) -> list[Path]:
    """The files that it includes in quotes, which are named from the root."""
    return [ROOT / name for name in re.findall(r'^\s*#\s*include "(.+?)"', file.read_text(), re.MULTILINE)]


def read_targets() -> list[Target]:
    targets: dict[str, Target] = {}
    for entry in json.loads((ROOT / "build/compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        command = entry["command"]
        is_unity = source.parent.name == "Unity"
        if "nvcc" in command.split()[0] or not (is_unity or source.suffix in (".cpp", ".cu")):
            continue
        name = re.findall(r"CMakeFiles/([^/]+)\.dir", command)[-1]
        if name.startswith("nanobind"):
            continue
        # What changes the meaning of the code. The compiler's warnings are the build's to report.
        kept = re.findall(r"\0(-(?:isystem\0|D|I|m|std=|fopenmp)[^\0]*)", "\0".join(shlex.split(command)))
        target = targets.setdefault(name, Target(name, "\0".join(kept).split("\0"), []))
        target.sources += included(source) if is_unity else [source]
    return list(targets.values())


def tidy(sources: dict[Path, str], flags: list[str]) -> str:
    """The findings. The sources are pasted, since some checks pass over what is merely included."""
    lines = [(source, *line) for source, text in sources.items() for line in enumerate(text.split("\n"), 1)]
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as joined:
        joined.write("\n".join(text for _, _, text in lines))
        joined.flush()
        command = ["clang-tidy-22", "--quiet", f"--config-file={ROOT}/.clang-tidy", joined.name, "--", *flags]
        result = subprocess.run(
            [*command, "-w", "-ferror-limit=0"], capture_output=True, text=True, check=False
        )
    if result.returncode == 0:
        return ""
    place = re.escape(joined.name) + r":(\d+)"
    return re.sub(place, lambda at: "{}:{}".format(*lines[int(at[1]) - 1]), result.stdout or result.stderr)


def renamed(sources: dict[Path, str], findings: str) -> dict[Path, str]:
    """Gives a number to each local name that clashed with one of an earlier source."""
    result = dict(sources)
    for number, source in enumerate(sources):
        for name in set(re.findall(re.escape(str(source)) + r":.*redefinition of '(\w+)'", findings)):
            result[source] = re.sub(rf"(?<![./])(?<!->)(?<!::)\b{name}\b", f"{name}{number}", result[source])
    return result


def findings_in(sources: dict[Path, str], flags: list[str]) -> str:
    """Sources that do not compile together, even when renamed, are taken in halves."""
    findings = tidy(sources, flags)
    if (distinct := renamed(sources, findings)) != sources:
        findings = tidy(distinct, flags)
    errors = re.findall(r"/.*clang-diagnostic-error.*", findings)
    if not errors or len(sources) == 1:
        return findings
    print(f"  halving {len(sources)} sources, which is slower, after {errors[0]}", flush=True)
    items, half = list(sources.items()), len(sources) // 2
    return findings_in(dict(items[:half]), flags) + findings_in(dict(items[half:]), flags)


def check(target: Target) -> str:
    start = time.monotonic()
    findings = findings_in({source: source.read_text() for source in target.sources}, target.flags)
    print(f"  {target.name}: {time.monotonic() - start:.0f} s", flush=True)
    return findings


def unreached(targets: list[Target]) -> list[str]:
    """The repository's C++ files that no target compiles or includes."""
    reached: set[Path] = set()
    pending = [source for target in targets for source in target.sources]
    pending += [ROOT / name for t in targets for name in re.findall(r'="(\S+\.hpp)"', " ".join(t.flags))]
    while pending:
        file = pending.pop()
        if file not in reached and file.exists():
            reached.add(file)
            pending += included(file)
    names = subprocess.check_output(["git", "ls-files", "*.cpp", "*.hpp"], cwd=ROOT, text=True).splitlines()
    if shutil.which("nvcc") is None:
        print("  without the CUDA toolkit, the files that need it go unchecked")
        names = [name for name in names if "cuda" not in name]
    if not any(target.name == "gyre_python" for target in targets):
        print("  without GYRE_PYTHON, the bindings go unchecked")
        names.remove("optim/python/module.cpp")
    return [name for name in names if ROOT / name not in reached]


def main(prefixes: list[str]) -> int:
    targets = read_targets()
    missed = unreached(targets)
    for name in missed:
        print(f"{name}: error: no target builds or includes this file, so nothing checks it")
    wanted = tuple(str(ROOT / prefix) for prefix in prefixes or [""])
    targets = [target for target in targets if any(str(source).startswith(wanted) for source in target.sources)]
    targets.sort(key=lambda target: -sum(source.stat().st_size for source in target.sources))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        findings = "".join(pool.map(check, targets))
    # A header's finding comes from each target that includes it.
    print("".join(dict.fromkeys(re.split(r"(?m)^(?=.*\berror: )", findings))), end="")
    return 1 if findings or missed or not targets else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
