"""Publishing, fetching and callbacks from Python, with NumPy alone."""

from __future__ import annotations

import copy
import gc
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest
from tensor_samples import NUMPY_DTYPES, assert_tensors_equal, make_sample, make_samples

import pinbell

ROOT = Path(__file__).parents[2]
TABLE = make_sample("float32", (100, 7))


@pytest.fixture
def server() -> Iterator[pinbell.Server]:
    with pinbell.Server() as instance:
        yield instance


def test_documented_example_runs(tmp_path: Path) -> None:
    example = ROOT / "userspace/examples/weight_sync.py"
    assert f"```python\n{example.read_text()}```" in (ROOT / "docs/tensors.md").read_text()[:1000]
    output = subprocess.check_output([sys.executable, "-B", example], cwd=tmp_path, text=True)
    assert output == "(3, 128) 6400000\n"


def test_every_dtype_by_fetch_and_by_view(server: pinbell.Server) -> None:
    expected = make_samples(NUMPY_DTYPES)
    assert server.publish(expected) == 1
    client = pinbell.Client(server.served_at)
    assert_tensors_equal(client.fetch(), expected)
    assert_tensors_equal(client.view(), expected)
    assert (client.fetch("int8").version, client.version()) == (1, 1)
    assert client.specs()["empty"] == ("I32", (2, 0))
    out = {"int64": np.zeros((5, 13), np.int64, order="F")}
    assert client.fetch_into(out) == 1
    assert_tensors_equal(out, {"int64": expected["int64"]})


def test_tied_targets_are_fetched_once(server: pinbell.Server) -> None:
    server.publish({"a": [1.0], "b": [2.0]})
    tied = np.zeros(1)
    pinbell.Client(server.served_at).fetch_into({"b": tied, "a": tied[:]})
    assert tied.tolist() == [1]


def test_view_is_read_only_and_outlives_client_and_server() -> None:
    with pinbell.Server() as server:
        server.publish({"w": TABLE})
        row = pinbell.Client(server.served_at).view()["w"][3]
        for _ in range(3):
            server.publish({"w": np.zeros_like(TABLE)})
    gc.collect()
    assert row.tobytes() == TABLE[3].tobytes()
    with pytest.raises(ValueError, match="read-only"):
        row[0] = 1


@pytest.mark.parametrize(
    "keys", [[9, 0, 9], (1,), range(3), np.uint8([5, 4]), np.arange(9)[::-3], []], ids=str
)
def test_keys_accept_sequences_and_integer_arrays(server: pinbell.Server, keys: object) -> None:
    server.publish({"w": TABLE})
    client = pinbell.Client(server.served_at)
    assert_tensors_equal(client.gather(keys), {"w": TABLE[list(keys)]})
    assert [one["w"].tobytes() for one in client.slices(keys)] == [
        TABLE[key].tobytes() for key in keys
    ]


@pytest.mark.parametrize(
    "keys", [[100], [-1], [1.0], [True], [[1]], [2**64 - 1], [2**70], "12"], ids=str
)
def test_invalid_keys_are_rejected(server: pinbell.Server, keys: object) -> None:
    server.publish({"w": TABLE})
    with pytest.raises(ValueError, match=r"out of range|list of integers"):
        pinbell.Client(server.served_at).gather(keys)


def test_a_selector_and_its_checkpoints(server: pinbell.Server) -> None:
    server.publish({"w": TABLE}, 4, lambda tensors, key: {"head": tensors["w"][:key, 1]})
    client = pinbell.Client(server.served_at)
    assert_tensors_equal(
        pinbell.load(client.slice_checkpoints([1, 4], "tensorflow")[1]), {"head": TABLE[:4, 1]}
    )
    with pytest.raises(KeyError, match="absent"):
        server.publish({}, 0, lambda tensors, _: tensors["absent"])
    with pytest.raises(ValueError, match="'s' has dtype STRING, which cannot be published"):
        server.publish({}, 0, lambda *_: {"s": "text"})
    assert client.version() == 1


def test_published_draft_hides_later_stores(server: pinbell.Server) -> None:
    draft = server.allocate({"w": TABLE, "n": pinbell.Spec("int8", ())})
    draft["w"][...], draft["n"][...] = TABLE, 5
    server.publish(draft)
    draft["w"][...] = 0
    assert_tensors_equal(pinbell.Client(server.served_at).fetch(), {"w": TABLE, "n": np.int8(5)})


def test_killed_server_raises_unavailable() -> None:
    script = "import pinbell; s = pinbell.Server(); s.publish({'w': [1, 2]}); print(s.served_at)"
    script += "; input()"
    with subprocess.Popen(
        [sys.executable, "-Buc", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        served_at = process.stdout.readline()
        client = pinbell.Client(served_at)
        assert client.fetch()["w"].tolist() == [1, 2]
        process.kill()
    with pytest.raises(pinbell.Unavailable, match="exited"):
        client.fetch()
    with pytest.raises(ConnectionError, match="no listener") as raised:
        pinbell.Client(served_at)
    assert served_at.strip()[-32:] not in str(raised.value)


def test_callback_publishes_its_arguments(server: pinbell.Server) -> None:
    calls = []

    def serve(token: str, tensors: dict, max_key: int, selector: pinbell.Selector) -> str:
        calls.append(token)
        assert tensors["w"] is TABLE
        server.publish(tensors, max_key, selector)
        return server.served_at

    with pinbell.register_callback(serve) as registration:
        token = registration.token
        served_at = pinbell.serve_slices(
            token.encode(), {"w": TABLE}, 2, lambda it, key: {"x": it["w"][key, :2]}
        )
        assert token not in repr(registration)
        with pytest.raises(TypeError, match="cannot be copied"):
            copy.copy(registration)
    assert calls == [token]
    assert_tensors_equal(pinbell.Client(served_at).slices([2])[0], {"x": TABLE[2, :2]})
    with pytest.raises(ValueError, match="no callback was found"):
        pinbell.serve_slices(token, {}, 0)


def test_dropping_a_registration_waits_for_a_running_call() -> None:
    entered, results = threading.Event(), []

    def slow_callback(*_: object) -> str:
        entered.set()
        threading.Event().wait(0.05)
        results.append("done")
        return ""

    registration = pinbell.register_callback(slow_callback)
    caller = threading.Thread(target=pinbell.serve_slices, args=[registration.token, {}, 0])
    caller.start()
    entered.wait()
    del registration
    assert results == ["done"]
    caller.join()


def test_callback_errors_name_the_cause_and_omit_the_token() -> None:
    with pinbell.register_callback(lambda *_: None) as registration:
        with pytest.raises(TypeError, match="returned NoneType; expected served_at"):
            pinbell.serve_slices(np.array(registration.token.encode(), object), {}, 0)
        with pytest.raises(ValueError, match="surrogates") as raised:
            pinbell.serve_slices(registration.token, {"\udc80": 1}, 0)
        assert registration.token not in str(raised.value)


def test_an_object_that_registers_its_own_method_is_collected() -> None:
    class Service:
        def __init__(self) -> None:
            self.registration = pinbell.register_callback(self.serve)

        def serve(self, *_: object) -> str:
            return ""

    token = Service().registration.token
    gc.collect()
    with pytest.raises(ValueError, match="no callback was found"):
        pinbell.serve_slices(token, {}, 0)


@pytest.mark.parametrize(
    "call",
    [
        "client.fetch()",
        "server.publish({'w': [1]}, 1000, lambda tensors, key: tensors)",
        "pinbell.serve_slices(registration.token, {'w': [1]}, 0)",
    ],
)
def test_interpreter_exits_while_a_daemon_thread_is_in_a_call(call: str) -> None:
    script = f"""if True:
        import pinbell, threading, time
        server = pinbell.Server()
        server.publish({{"w": [1] * 100_000}})
        client = pinbell.Client(server.served_at)
        registration = pinbell.register_callback(lambda *_: time.sleep(0.001) or "")
        def work():
            while True:
                {call}
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.05)"""
    subprocess.run([sys.executable, "-Bc", script], check=True, timeout=60)
