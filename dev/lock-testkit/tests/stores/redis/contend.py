"""Adds one to a counter many times, each time under redis-py's own lock."""

import sys
import time

import redis


def main(port: int, rounds: int) -> None:
    """Waits for the first increment by someone else, so that the two sides overlap in time."""
    client = redis.Redis(host="127.0.0.1", port=port)
    client.set("ready", 1)
    while not client.exists("counter"):
        time.sleep(0.01)
    for _ in range(rounds):
        with client.lock("order:7", timeout=30, sleep=0.001):
            value = int(str(client.incrby("counter", 0)))
            time.sleep(0.002)
            client.set("counter", value + 1)
        time.sleep(0.003)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
