"""The main loop of a worker process, which serves some of a task's parallel environments."""

import json
import pickle
import sys
import traceback
from contextlib import suppress
from typing import Any

import cloudpickle

from .channel import Channel
from .contract import BridgeError, TaskError
from .factories import EnvFactory
from .games import GameFactory
from .generators import Generators, PerEnvGenerators
from .server import OK, WARNING, Server


def main(channel: Channel) -> None:
    config, count, total = json.loads(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    # A module that parses the command line as it is imported must not find these arguments.
    del sys.argv[1:]

    def warn(text: str) -> None:
        channel.reply(WARNING, text.encode())

    try:
        if total > 1:
            PerEnvGenerators.install()
        Generators().seed(0)
        generators = PerEnvGenerators.like_current if total > 1 else Generators
        server = Server(new_factory(config), count, generators, channel.active_env, warn)
    except Exception as error:  # noqa: BLE001 (every failure is passed on)
        report(channel, error, config)
        return
    try:
        serve(channel, server, config, has_others=count < total)
    except ConnectionError:
        pass  # The trainer has gone, so nobody is left to tell.
    finally:
        server.envs.close()


def new_factory(config: dict[str, Any]) -> Any:
    if not config["pickle"]:
        return GameFactory(config) if config.get("is_game") else EnvFactory(config)
    # The pickle names these modules as the wheel has them. A second import would make second classes of errors.
    for name in [name for name in sys.modules if name.partition(".")[0] == __package__]:
        sys.modules[name.replace(__package__, "autodidact._bridge")] = sys.modules[name]
    # The Python package has just written the file, for a task that has no id.
    with open(config["pickle"], "rb") as file:
        sys.path[:] = pickle.load(file)
        return pickle.load(file)(config)


def serve(channel: Channel, server: Server, config: dict[str, Any], has_others: bool) -> None:
    active_env = channel.active_env
    active_env[0] = 0
    channel.reply(OK, server.description)
    for letter, request in channel.requests(has_others):
        active_env[0] = 0
        try:
            body = b"".join(map(b"".join, server.answer(letter, request)))
        except Exception as error:  # noqa: BLE001 (every failure is passed on)
            report(channel, error, config)
        else:
            active_env[0] = 0
            channel.reply(OK, body)


def report(channel: Channel, error: Exception, config: dict[str, Any]) -> None:
    if isinstance(error, BridgeError):
        channel.reply(*error.reply())
        return
    if config["pickle"]:
        # The Python package raises the exception again, if it can be pickled.
        with suppress(Exception):
            channel.store_exception(cloudpickle.dumps(error))
    message = f"Python raised {type(error).__name__}: {error}\n{traceback.format_exc()}"
    channel.reply(TaskError.letter, message.encode(errors="replace"))
