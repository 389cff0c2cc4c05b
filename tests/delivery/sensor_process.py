"""A sensor to be killed: URL SENSOR OUTBOX LABEL COUNT. Prints each alert's id once `send` has returned."""

import subprocess
import sys
import time
from pathlib import Path

from edge_agent.delivery.broker import Broker
from edge_agent.delivery.publisher import Publisher
from tests.delivery.examples import alert


def spawn(*arguments):
    command = [sys.executable, "-m", "tests.delivery.sensor_process", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2])


if __name__ == "__main__":
    url, sensor, outbox, label, count = sys.argv[1:]
    with Publisher(Broker.parse(url), sensor, Path(outbox)) as publisher:
        for number in range(int(count)):
            publisher.send([alert(f"{label}-{number}")])
            sys.stdout.write(f"{label}-{number}\n")
            sys.stdout.flush()
            time.sleep(0.003)
        time.sleep(300)
