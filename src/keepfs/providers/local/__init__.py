"""Models that run in this process, on onnxruntime."""

import os

# Otherwise onnxruntime reports usage to its makers. It reads this once, as it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
