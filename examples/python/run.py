"""Runs a command on a copy of a directory, and applies its changes if it succeeds.

Usage: python run.py DIRECTORY COMMAND...
"""

import sys

from dynocap import DynocapError, Sandbox


def main(directory: str, command: list[str]) -> int:
    with Sandbox.clone(directory) as box:
        process = box.spawn(command)
        process.close_stdin()
        for stream, data in process:
            to = sys.stdout if stream == "stdout" else sys.stderr
            to.buffer.write(data)
            to.flush()
        code = process.wait().exit_code
        result = box.finish()
        if code == 0:
            box.apply()
        print(
            f"Changed paths: {result.changed_paths}. The patch is {result.patch}", file=sys.stderr
        )
        return code


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    try:
        sys.exit(main(sys.argv[1], sys.argv[2:]))
    except DynocapError as error:
        sys.exit(f"{error.code}: {error}\nhint: {error.hint}")
