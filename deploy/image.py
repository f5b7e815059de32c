"""Builds the image with Docker, and checks that it starts the way the chart runs it."""

import sys
from pathlib import Path

from python_on_whales import docker
from python_on_whales.exceptions import DockerException

if __name__ == "__main__":
    tag = sys.argv[1]
    try:
        docker.buildx.build(Path(__file__).parent.parent, tags=[tag], load=True)
        sys.stdout.write(f"{docker.run(tag, ['--version'], read_only=True, cap_drop=['ALL'], remove=True)}\n")
    except DockerException as error:
        sys.exit(f"Docker couldn't build or run {tag}: {error.stderr or 'see above'}")
