"""Split learning between real processes on loopback, with faults and bad clients."""

import dataclasses
import datetime
import ipaddress
import socket
import threading

import jax
import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import privjax
from privjax import methods
from privjax.optimizers import TrainState
from privjax.split import Server, messages, serve
from privjax.split.messages import Design, checked_reply, head_arrays
from privjax.split.server import Service
from privjax.split.transport import Channel
from tests.conftest import assert_same_weights, finish, wait_for

TOKEN = "a secret of some length"
DESIGN = Design.of(methods.ppsl().players, 4, np.array(["a", "b"]))
Z, LABEL = np.linspace(-1, 1, 12, dtype="f4").reshape(3, 4), np.array([0, 1, -1], "i4")


@pytest.fixture
def start_server(launch):
    def start(port=0):
        process = launch("-m", "privjax", "serve", f"--port={port}", "--out=server")
        line = process.stdout.readline()
        assert line.startswith("Serving on 127.0.0.1:"), process.communicate()
        return process, line.split()[-1]

    return start


def test_ppsl_split_equals_ppsl_alone_and_sends_only_what_is_declared(
    start_server, reviews, tiny_bert, monkeypatch
):
    options = {"method": methods.ppsl(), "text_model": tiny_bert, "steps": 200, "audit": False}
    arguments = reviews.x, reviews.y, {"sex": np.where(reviews.sex, "female", "male")}
    alone, address, blobs = privjax.fit(*arguments, **options), start_server()[1], []

    def record(message):
        blobs.append(messages.encode(message))
        return blobs[-1]

    monkeypatch.setattr("privjax.split.transport.encode", record)
    split = privjax.fit(*arguments, server=address, **options)
    assert_same_weights(split, alone)
    remote = split.predict_proba(reviews.x, server=address)
    np.testing.assert_allclose(remote, alone.predict_proba(reviews.x), atol=1e-4)

    sent = [messages.decode(blob) for blob in blobs]
    allowed = [
        {*f.split()}
        for f in ("", "run", "run design rows", "run step head", "run step", "classes z")
    ]
    steps = [message for message in sent if set(message) not in allowed]
    assert {message["step"] for message in steps} == set(range(150, 200))
    for message in steps:
        assert set(message) == {"run", "step", "z", "label"}
        assert (message["z"].shape, message["z"].dtype) == ((64, 8), np.float32)
    labels = np.concatenate([message["label"] for message in steps])
    told = np.concatenate(
        [jax.nn.softmax(split._game.head.apply(split.params.head, m["z"])) for m in steps]
    )
    assert (told.argmax(axis=1) == labels).mean() > 0.9  # So these are the task's, not the sexes.
    assert not any(word in b"".join(blobs) for word in (b"dress", b"female", b"sex"))


def test_either_side_can_be_killed(start_server, launch, toy, tmp_path):
    np.savez(tmp_path / "a.npz", x=toy.x, y=toy.y, sex=toy.sex)
    script = """
import sys
import privjax.training.checkpoints
from privjax.cli.main import main
privjax.training.checkpoints.SECONDS_BETWEEN_SAVES = 0.3
main(sys.argv[1:])
"""
    fit = "fit --data=a.npz --label=y --private=sex --method=mt --width=4 --steps=3000 --noaudit"
    server, address = start_server()
    command = [
        "-c",
        script,
        *fit.split(),
        "--out=m",
        f"--server={address}",
        "--local_share=0.1",
        "--patience=120",
    ]

    def reached(step):
        file = tmp_path / "server/server.safetensors"
        return lambda: (
            file.exists() and messages.decode(file.read_bytes()).get("steps", [0, 0])[1] > step
        )

    client = launch(*command)
    wait_for(reached(400), client)
    server.kill()
    server.wait()
    start_server(address.split(":")[1])
    wait_for(reached(1200), client)
    client.kill()
    client.wait()
    assert not (tmp_path / "m/model.json").exists()
    finish(launch(*command))

    options = {"method": methods.mt(width=4), "steps": 3000, "audit": False}
    alone = privjax.fit(toy.x, toy.y, {"sex": toy.sex}, **options)
    assert_same_weights(privjax.load(tmp_path / "m"), alone)


def test_clients_take_turns_and_the_head_serves_them_all(start_server, toy):
    address, models = start_server()[1], {}

    def join(half):
        rows, method = slice(half, None, 2), methods.bottleneck()
        options = {"method": method, "seed": half, "steps": 600, "audit": False, "server": address}
        models[half] = privjax.fit(toy.x[rows], toy.y[rows], {"sex": toy.sex[rows]}, **options)

    threads = [threading.Thread(target=join, args=(half,)) for half in (0, 1)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    for half in (0, 1):
        assert (models[half].predict(toy.x, server=address) == toy.y).mean() > 0.9
    with pytest.raises(ValueError, match="but this client needs"):
        privjax.fit(toy.x, toy.y, method=methods.lr(), server=address)


def test_the_wire_leaks_if_it_is_used_from_the_start_and_not_by_default(
    start_server, toy, tmp_path
):
    def fit(server):
        method = methods.bottleneck(noise=0.3)
        return privjax.fit(toy.x, toy.y, {"sex": toy.sex}, method=method, steps=1000, server=server)

    early = "sex, on the wire from an early message"
    process, address = start_server()
    assert fit(Server(address, local_share=0)).report.wire[early].excess > 0.045
    process.kill()
    (tmp_path / "server/server.safetensors").unlink()
    report = fit(start_server()[1]).report
    assert report.wire[early].excess < 0.035
    assert report.label_from_gradient["direction"] > 0.9
    assert privjax.Report.from_dict(report.to_dict()) == report


@pytest.fixture
def service(tmp_path):
    """A service in the middle of a turn."""
    service, game = Service(tmp_path / "head", patience=30), DESIGN.game
    head = TrainState.of(game.players.optimizer, game.head.init(jax.random.key(0), Z))
    service.answer("join", {"run": "r", "design": dataclasses.asdict(DESIGN), "rows": 3})
    service.answer("begin", {"run": "r", "step": 5, "head": head_arrays(head)})
    return service


def step(service, number, **changes):
    return service.answer("step", {"run": "r", "step": number, "z": Z, "label": LABEL} | changes)


def test_a_retried_request_is_applied_once(service):
    first, again, then = step(service, 5), step(service, 5), step(service, 6)
    assert first["loss"] == again["loss"] > then["loss"]
    assert step(service, 9) == {"resume": 7}
    assert step(service, 5)["loss"] == first["loss"]
    heads = [service.answer("finish", {"run": "r", "step": 6})["head"] for _ in range(2)]
    np.testing.assert_equal(*heads)
    assert service.finished == ["r"]


@pytest.mark.parametrize(
    "changes",
    [
        {"z": Z * np.nan},
        {"z": Z * 1e30},
        {"z": Z[:2]},
        {"z": Z.astype(float)},
        {"z": "text"},
        {"label": LABEL + 1},
        {"label": LABEL.astype("f4")},
        {"step": "5"},
        {"sex": LABEL},
    ],
)
def test_a_bad_step_changes_nothing(service, changes):
    before = head_arrays(service.turn.head)
    with pytest.raises(ValueError):
        step(service, 5, **changes)
    np.testing.assert_equal(head_arrays(service.turn.head), before)
    assert "gradient" in step(service, 5)


@pytest.mark.parametrize(
    "changes",
    [
        {"hidden": [10**9]},
        {"width": -1},
        {"optimizer": "eval"},
        {"settings": {"l2": np.nan}},
        {"classes": 5},
    ],
)
def test_a_bad_design_is_refused(tmp_path, changes):
    request = {"run": "r", "design": dataclasses.asdict(DESIGN) | changes, "rows": 3}
    with pytest.raises(ValueError, match=r"malformed|too large"):
        Service(tmp_path / "head", 30).answer("join", request)


@pytest.mark.parametrize(
    "name,reply",
    [("join", {}), ("join", {"founder": 5}), ("step", {"resume": 1.0}), ("finish", {"loss": 0})],
)
def test_a_bad_reply_is_refused(name, reply):
    with pytest.raises(ValueError, match="malformed"):
        checked_reply(name, reply)


@pytest.mark.parametrize("change", [lambda a: a + 10**6, lambda a: a - 1, lambda a: a[None]])
def test_a_bad_head_is_refused(service, change):
    arrays = head_arrays(service.turn.head)
    assert DESIGN.head(arrays)
    with pytest.raises(ValueError, match="head"):
        DESIGN.head([np.asarray(change(array)) for array in arrays])


def test_a_silent_client_loses_its_turn_and_leaves_no_trace(service):
    step(service, 5)
    other = {"run": "other", "design": dataclasses.asdict(DESIGN), "rows": 3}
    assert service.answer("join", other) == {"wait": True}
    service.patience = 0
    assert service.answer("join", other) == {"founder": "other"}
    assert step(service, 6) == {"resume": None}


def test_bytes_that_are_no_message_are_refused(tmp_path, monkeypatch):
    with serve(tmp_path) as address:
        channel = Channel(address)
        with pytest.raises(Exception, match="cannot be read"):
            channel._calls["step"](b"\x80\x04 not safetensors")
        assert channel.call("ping") == {}
        with (
            pytest.raises(OSError, match="the port is taken"),
            serve(tmp_path, int(address.split(":")[1])),
        ):
            pass


def test_a_dead_server_is_an_error(toy):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = Server(f"127.0.0.1:{silent.getsockname()[1]}", patience=0.5)
        with pytest.raises(ConnectionError, match=r"has not answered for 0\.5 s"):
            privjax.fit(toy.x, toy.y, toy.private, server=server)


def test_a_server_that_dies_in_training_is_an_error(start_server, toy, monkeypatch):
    (process, address), call = start_server(), Channel.call

    def dying(channel, name, **request):
        if request.get("step") == 20:
            process.kill()
        return call(channel, name, **request)

    monkeypatch.setattr(Channel, "call", dying)
    with pytest.raises(ConnectionError, match="has not answered"):
        privjax.fit(
            toy.x, toy.y, method=methods.lr(), server=Server(address, patience=4, local_share=0)
        )


def test_beyond_loopback_both_sides_need_tls_and_a_token(tmp_path):
    with (
        pytest.raises(ValueError, match="needs a certificate, its key and a token"),
        serve(tmp_path, host="192.0.2.1", token=TOKEN),
    ):
        pass
    with pytest.raises(ValueError, match="needs a token"):
        Server("192.0.2.1:7070")


def test_tls_and_the_token_are_checked(tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    hosts = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    files = {"certificate": tmp_path / "certificate", "key": tmp_path / "key"}
    files["certificate"].write_bytes(
        builder.add_extension(hosts, False).sign(key, hashes.SHA256()).public_bytes(pem)
    )
    files["key"].write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    with serve(tmp_path, token=TOKEN, **files) as address:
        assert Channel(Server(address, TOKEN, files["certificate"])).call("ping") == {}
        with pytest.raises(PermissionError, match="token"):
            Channel(Server(address, TOKEN.upper(), files["certificate"])).call("ping")
        with pytest.raises(ConnectionError):
            Channel(Server(address, TOKEN, patience=0.5)).call("ping")
