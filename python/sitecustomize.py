"""Hooks Corral into a job's Python processes, which have this first on PYTHONPATH.

Any interpreter that a job starts loads it, so it keeps to syntax that all accept.
"""

import os
import sys

# Run the sitecustomize that this one hides, if there is one.
_self = sys.modules.pop(__name__)
_here = os.path.dirname(__file__)
_place = sys.path.index(_here) if _here in sys.path else 0
sys.path[:] = [_entry for _entry in sys.path if _entry != _here]
try:
    __import__(__name__)
except ImportError as _error:
    if getattr(_error, "name", __name__) != __name__:
        raise
finally:
    sys.path.insert(_place, _here)
    sys.modules.setdefault(__name__, _self)

if sys.hexversion >= 0x030A0000 and "CORRAL_CODE" in os.environ:
    __import__("corral._snapshot", fromlist=["boot"]).boot()

if sys.hexversion >= 0x030A0000 and sys.platform == "linux" and "CORRAL_STACKS" in os.environ:
    import faulthandler

    try:
        _stacks = os.open(os.environ["CORRAL_STACKS"], os.O_WRONLY | os.O_APPEND)
    except OSError:
        pass  # it has outlived its job, or runs in a sandbox
    else:
        # The agent sends these signals for corral stacks.
        faulthandler.register(61, _stacks, all_threads=False)
        faulthandler.register(62, _stacks, all_threads=True)

if sys.hexversion >= 0x030A0000 and "CORRAL_DESK" in os.environ:
    __import__("corral._adapters", fromlist=["boot"]).boot()

if sys.hexversion >= 0x030A0000 and os.environ.get("CORRAL_AGENT_PID") == str(os.getppid()):
    _mode = os.environ.pop("CORRAL_BOOT", "rank")
    # This folder is Corral's own, so its bytecode is kept whatever the user's setting.
    _setting, sys.dont_write_bytecode = sys.dont_write_bytecode, False
    try:
        _module = __import__("corral._" + _mode, fromlist=["boot"])
    finally:
        sys.dont_write_bytecode = _setting
    _module.boot()
