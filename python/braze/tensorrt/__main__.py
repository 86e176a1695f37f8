"""python -m braze.tensorrt SCRIPT [ARGUMENT]...
python -m braze.tensorrt -m MODULE [ARGUMENT]...

Runs a program whose `import tensorrt` then gets braze's."""

import os
import runpy
import sys

ALIAS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_alias")


def main() -> None:
    as_module = sys.argv[1:2] == ["-m"]
    del sys.argv[: 1 + as_module]
    if not sys.argv or sys.argv[0].startswith("-"):
        sys.exit(__doc__)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [ALIAS, os.environ.get("PYTHONPATH")]))
    sys.path.insert(0, ALIAS)
    if as_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.path.insert(0, os.path.dirname(os.path.realpath(sys.argv[0])))
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
