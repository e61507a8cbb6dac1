"""A script: runs the command in its arguments, and ends it once standard input closes.

hipkiln holds the other end of that pipe, so however hipkiln dies, Ninja is told to stop its
compilers. This process inherits the folder's lock and keeps it until they have stopped.
"""

import os
import subprocess
import sys
import threading


def main() -> int:
    # SIGPIPE stays ignored: it would end Ninja before Ninja had ended the compilers.
    ninja = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL, restore_signals=False)

    def end_ninja_with_parent() -> None:
        os.read(0, 1)
        ninja.terminate()

    threading.Thread(target=end_ninja_with_parent, daemon=True).start()
    return ninja.wait()


if __name__ == "__main__":
    sys.exit(main())
