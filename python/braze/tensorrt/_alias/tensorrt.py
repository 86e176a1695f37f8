"""What `import tensorrt` finds under `python -m braze.tensorrt`, in the program and in the processes that it starts."""

import importlib
import sys

sys.modules[__name__] = sys.modules[f"{__name__}.tensorrt"] = importlib.import_module("braze.tensorrt")
