"""What `accelerate launch` runs on each rank. The options are those of `rsc train`."""

import os
import sys

from rsc_dist.cli import main

if __name__ == "__main__":
    status = main(["train", *sys.argv[1:]])
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        # A gloo thread that frees its last message while Python shuts down aborts the process.
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
