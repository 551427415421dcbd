"""Makes a Python with no packages in the given folder, and prints its path."""

import json
import sys
import venv

folder = json.loads(sys.argv[1])
venv.create(folder, symlinks=True)
print(json.dumps(f"{folder}/bin/python"))
