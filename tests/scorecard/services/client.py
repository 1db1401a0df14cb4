"""An open-loop client: requests fall due at random, whether or not earlier ones were answered.

`client.py PORT SERVICE_JSON` sends to loopback until its standard input closes, or for MAX_SECONDS.
It then prints [when it fell due, seconds until the answer] for each request, as JSON.
"""

import gc
import json
import random
import select
import socket
import sys
import time
from collections import deque

MAX_SECONDS = 300


def connect(port, greeting, end):
    connection = socket.create_connection(("127.0.0.1", port), timeout=30)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(greeting)
    answer = b""
    while not answer.endswith(end):
        answer += receive(connection)
    connection.settimeout(None)
    return connection


def receive(connection):
    if not (data := connection.recv(2**16)):
        raise ConnectionError("the service hung up")
    return data


def timings(connections, request, end, rate):
    """A request that finds every connection busy waits here, and that counts as latency."""
    dice = random.Random(0)
    idle, waiting, sent, tails = deque(connections), deque(), {}, {}
    due = time.time()
    stop = due + MAX_SECONDS
    while due < stop or sent or waiting:
        while due <= min(time.time(), stop):
            waiting.append(due)
            due += dice.expovariate(rate)
        while waiting and idle:
            connection = idle.popleft()
            sent[connection], tails[connection] = waiting.popleft(), b""
            connection.sendall(request)
        watched, patience = ([sys.stdin], max(0, due - time.time())) if due < stop else ([], 30)
        ready, _, _ = select.select([*sent, *watched], [], [], patience)
        if not (ready or watched):
            raise TimeoutError("the service stopped answering")
        for connection in ready:
            if connection is sys.stdin:
                stop = 0
                continue
            tails[connection] = (tails[connection] + receive(connection))[-len(end) :]
            if tails[connection] == end:
                began = sent.pop(connection)
                yield round(began, 6), round(time.time() - began, 6)
                idle.append(connection)


def main():
    port, service = int(sys.argv[1]), json.loads(sys.argv[2])
    greeting, request, end = (service[key].encode() for key in ("greeting", "request", "end"))
    connections = [connect(port, greeting or request, end) for _ in range(service["connections"])]
    print("connected", flush=True)
    gc.disable()
    json.dump(sorted(timings(connections, request, end, service["rate"])), sys.stdout)


if __name__ == "__main__":
    main()
