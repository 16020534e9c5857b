"""For each line "1 NANOSECONDS", cycles redis-py's lock on one thread, and prints an outcome."""

import json
import sys
import time

import redis


def main() -> None:
    client = redis.Redis.from_url(sys.argv[1])
    for line in sys.stdin:
        start, grants = time.monotonic(), 0
        end = start + int(line.split()[1]) / 1e9
        while grants == 0 or time.monotonic() < end:
            with client.lock("free-python", timeout=30):
                grants += 1
        outcome = {"seconds": time.monotonic() - start, "grants": [grants]}
        print(json.dumps(outcome), flush=True)


main()
