"""Serves S3 on loopback with one empty bucket, and prints its address."""

import logging
import signal
import sys

import boto3  # type: ignore[import-untyped]
from moto.server import ThreadedMotoServer


def main(bucket: str) -> None:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    session = boto3.Session("a", "b", region_name="us-east-1")
    session.client("s3", endpoint_url=endpoint).create_bucket(Bucket=bucket)
    print(endpoint, flush=True)
    signal.pause()


if __name__ == "__main__":
    main(sys.argv[1])
