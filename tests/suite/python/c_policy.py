"""Compiles a policy that was exported as C, with every warning an error and with the address sanitiser, and runs it on some episodes.

As a script, it reads a list of files with their episodes as JSON, and prints the actions.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

FLAGS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsanitize=address", "-O1"]
TYPES = {"float": np.float32, "uint8_t": np.uint8, "bool": np.bool_}
DRIVER = """#include <stdio.h>
#include "policy.h"

static policy_state state;
%s

int main(void) {
    for (int flags; (flags = getchar()) != EOF;) {
        policy_input input;
        policy_action action;
        if (flags & 1) policy_reset(&state);
        %s
        const policy_status status = policy_act(&state, &input, &action);
        if (status == POLICY_OK) {
            %s
        }
        printf("%%d\\n", (int)status);
    }
    return 0;
}
"""


def actions(source, episodes):
    """Each step maps the names of the inputs to their values. A step that is refused gives its status in place of an action."""
    folder, header = Path(source).absolute().parent, Path(source).with_suffix(".h").read_text()
    fields = re.findall(r"const (\w+) \*(\w+); /\* \D*(\d+) (?:values of `(.*)`)?", header)
    sizes = {name: int(size) for name, size in re.findall(r"(choices|axes)\[(\d+)\];", header)}
    arrays = [f"static {kind} {field}[{size}];" for kind, field, size, _ in fields]
    reads = [
        f"input.{field} = {'true' if name else 'flags & 2'} && fread({field}, sizeof {field}, 1, stdin) ? {field} : NULL;"
        for _, field, _, name in fields
    ]
    prints = [
        f'for (int i = 0; i < {size}; i++) printf("%.17g ", (double)action.{name}[i]);' for name, size in sizes.items()
    ]
    (folder / "main.c").write_text(DRIVER % tuple("\n".join(lines) for lines in (arrays, reads, prints)))
    subprocess.run(["gcc", *FLAGS, "main.c", "policy.c", "-lm", "-o", "policy"], cwd=folder, check=True)
    stream = bytearray()
    for episode in episodes:
        for time, step in enumerate(episode):
            stream.append((time == 0) + 2 * (step.get("action_mask") is not None))
            for kind, _, size, name in fields:
                if (values := step[name] if name else step.get("action_mask")) is not None:
                    stream += np.asarray(values, TYPES[kind]).reshape(int(size)).tobytes()
    lines = subprocess.run([folder / "policy"], input=stream, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    split, rows = sizes.get("choices", 0), ([*map(float, line.split())] for line in lines)
    return [int(status) or {"choices": [*map(int, row[:split])], "axes": row[split:]} for *row, status in rows]


if __name__ == "__main__":
    print(json.dumps([actions(*job) for job in json.loads(sys.argv[1] if sys.argv[1:] else sys.stdin.read())]))
