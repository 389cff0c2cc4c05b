"""Everything that runs on the device: capture, flows, features, inference, incidents, delivery and state."""

import os

# ONNX Runtime otherwise writes a device id and reports to Microsoft. It reads this once, when it loads, and torch may
# load it too: only here is it early enough for every command and for programs that use this package.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
