"""Prints every array of a dataset's file, with its type."""

import json
import sys

from safetensors.numpy import load_file

arrays = load_file(json.loads(sys.argv[1]))
print(json.dumps({name: {"type": str(array.dtype), "values": array.tolist()} for name, array in arrays.items()}))
