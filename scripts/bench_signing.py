"""What signing for AWS adds to a request's latency, beside the time that it takes to hash the body once."""

import hashlib
import os
import tempfile
import time

import msgspec
from bench.histories import Anthropic
from bench.rig import Client, Rig
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from bili_mitm.daemon import records
from bili_mitm.daemon.launch import AwsSetup, Launch, Network

KEY_ID, SECRET = "AKIADUMMY", "dummy"
SIZES, TURNS = (5e4, 5e5, 5e6), 24


def launch(rig):
    env = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_EC2_METADATA_DISABLED": "true"}
    env["HOME"] = str(rig.folder)
    setup = AwsSetup({name.encode(): value.encode() for name, value in env.items()}, str(rig.folder))
    os.environ["BILI_DATA_DIR"] = rig.env["BILI_DATA_DIR"]
    [record] = records.running()
    record.call("PUT", "/__bili/launches/id", msgspec.json.encode(Launch("", "", os.getpid(), Network(), aws=setup)))


def signature(url, body):
    request = AWSRequest("POST", url, data=body)
    SigV4Auth(Credentials(KEY_ID, SECRET), "bedrock-mantle", "us-east-1").add_auth(request)
    return dict(request.headers)


def measure(client, origin, size):
    """The milliseconds of an unsigned request, a signed one, and one hash: the least, as noise only adds."""
    plain, signed, times = Anthropic().grow_to(size), Anthropic().grow_to(size), []
    for turn in range(TURNS + 1):
        body = signed.body()
        headers, began = signature(origin + signed.path, body), time.perf_counter()
        hashlib.sha256(body)
        row = [(time.perf_counter() - began) * 1000, 0, 0]
        for column, history, more in [(1, plain, {}), (2, signed, headers)][:: 1 if turn % 2 else -1]:
            row[column] = client.post(history, **more)[0]
            time.sleep(0.3 if turn else 0.3 + size / 2e6)  # bili indexes while a model would be thinking
            history.grow()
        times.append(row)
    hashing, unsigned, with_signature = map(min, zip(*times[1:], strict=True))
    return unsigned, with_signature, hashing


def main():
    print("| Body | Unsigned, ms | Signed, ms | One hash, ms |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, Rig(folder) as rig:
        launch(rig)
        origin = f"http://127.0.0.1:{rig.plain}"
        client = Client(rig.port, prefix=f"/bili/~id/{origin}")
        for size in SIZES:
            print(f"| {size / 1e6:g} MB | {' | '.join(f'{ms:.1f}' for ms in measure(client, origin, size))} |")
        assert not rig.stats()["problems"], rig.stats()["problems"]


if __name__ == "__main__":
    main()
