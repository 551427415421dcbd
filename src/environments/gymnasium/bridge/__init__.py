"""The Python side of the bridge to Gymnasium and PettingZoo. protocol.rs describes its messages.

The wheel has this package as `autodidact._bridge`. A worker process has it as `autodidact_bridge`, from the copy that is
compiled into the library, so its modules import each other only by relative names.
"""
