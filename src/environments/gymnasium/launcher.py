"""autodidact worker"""

import os
import sys

# Only the task is looked for in the current folder, to which other users may be able to write.
search_path, sys.path = sys.path, list(filter(None, sys.path))

from importlib import abc, import_module, machinery, util

PREFIX = b"AUTODIDACT_MODULE_"
FILES = {
    f"<autodidact>/bridge/{key.removeprefix(PREFIX).decode()}.py": os.environb.pop(key)
    for key in list(os.environb)
    if key.startswith(PREFIX)
}


class Importer(abc.SourceLoader):
    def find_spec(self, name: str, *_: object, **__: object) -> machinery.ModuleSpec | None:
        is_ours = name.partition(".")[0] == "autodidact_bridge" and self.get_filename(name) in FILES
        return util.spec_from_loader(name, self) if is_ours else None

    def get_filename(self, name: str) -> str:
        return f"<autodidact>/bridge/{name.partition('.')[2] or '__init__'}.py"

    def get_data(self, path: str) -> bytes:
        return FILES[path]


sys.meta_path.insert(0, Importer())
channel = import_module("autodidact_bridge.channel").connect()
worker = import_module("autodidact_bridge.worker")
sys.path = search_path
worker.main(channel)
