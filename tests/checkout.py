"""Running the checkout's scripts as a user would, in a process of their own."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
STANDIN = ROOT / "tests" / "backends" / "cuda" / "standin"


def environment(*folders):
    """This process's, where `import functrans` finds the checkout whether or not it is installed."""
    paths = [*map(str, (ROOT, *folders)), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}


def run_script(script, directory, *folders):
    """What `script` prints when run in `directory`. It must succeed, with no RuntimeWarning, and stay compiled."""
    done = subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", "-W", "error:jit runs", str(script)],
        cwd=directory,
        env=environment(*folders),
        capture_output=True,
        encoding="utf-8",
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
