"""What is refused before any connection. No test here can open a socket to anywhere."""

import socket
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet.cluster import address, environment
from opvet.errors import UsageError


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    attempts = []

    def refuse(*arguments, **options):
        attempts.append(arguments)
        raise OSError("this test has no network")

    for name in ("getaddrinfo", "gethostbyname", "create_connection"):
        monkeypatch.setattr(socket, name, refuse)
    for name in ("connect", "connect_ex", "bind", "sendto"):
        monkeypatch.setattr(socket.socket, name, refuse)
    yield
    assert not attempts


@pytest.mark.parametrize(
    ("given", "spelled"),
    [
        ("tcp://127.0.0.1:9", "tcp://127.0.0.1:9"),
        ("127.0.0.1", "tcp://127.0.0.1:8786"),
        (" TCP://LocalHost:9/ ", "tcp://127.0.0.1:9"),
        ("[::1]:9", "tcp://[::1]:9"),
        ("tls://head.invalid:9", "tls://head.invalid:9"),
    ],
)
def test_loopback_and_tls_are_spelled_out(given, spelled):
    assert address.safe(given) == spelled


@pytest.mark.parametrize(
    "given",
    [
        *("tcp://192.0.2.1:9", "head.invalid:9", "0.0.0.0:9", "[::]:9", "[2001:db8::1]:9"),
        *("127.0.0.1.invalid:9", "localhost.invalid", "127.0.0.1@head.invalid:9", "2130706433"),
        *("tls://tcp://head.invalid:9", "ws://127.0.0.1:9", "", ":9", "127.0.0.1:0", "[::1]:70000"),
    ],
)
def test_any_other_address_is_refused(given):
    with pytest.raises(UsageError):
        address.safe(given)


def test_a_cluster_inside_another_process_is_named_as_such():
    with pytest.raises(UsageError, match="only the process that made") as refusal:
        address.safe("inproc://127.0.0.1/77/1")
    assert 'protocol="tcp://"' in refusal.value.hint


@given(st.lists(st.sampled_from(["tcp", "tls", "://", "127.0.0.1", "a", ":9", ".", "@", "[", "]"])))
def test_dask_reads_what_is_allowed_as_encrypted_or_loopback(pieces):
    addressing = pytest.importorskip("distributed.comm.addressing")
    try:
        spelled = address.safe("".join(pieces))
    except UsageError:
        return
    scheme, place = addressing.parse_address(spelled)
    assert scheme == "tls" or addressing.parse_host_port(place)[0].startswith("127.")


@pytest.mark.parametrize("command", [("run", "."), ("check", "add")])
def test_the_commands_refuse_before_they_resolve_or_connect(opvet, tmp_path, command):
    (tmp_path / "head.json").write_text('\ufeff{"address": "tcp://head.invalid:9"}\r\n')
    for given_address in ("head.invalid:9", "head.json"):
        outcome = opvet(*command, "--cluster", given_address)
        assert outcome.code == 2
        assert "refusing an unencrypted address" in outcome.output


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        (["tls://127.0.0.1:9"], {}, "no TLS certificate"),
        (["127.0.0.1:9"], {"OPVET_CLUSTER_PATIENCE": "nan"}, "not a number of seconds"),
        (["127.0.0.1:9", "--devices", "gpu"], {}, "name the kind of card"),
        (["none.json"], {}, "none.json: cannot read"),
    ],
)
def test_bad_input_is_named(opvet, arguments, env, cause):
    outcome = opvet("run", ".", "--cluster", *arguments, env=env)
    assert (outcome.code, cause in outcome.output) == (2, True), outcome.output


def test_without_dask_the_install_command_is_given(opvet, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "opvet.cluster.transport", raising=False)
    outcome = opvet("run", ".", "--cluster", "127.0.0.1:9")
    assert outcome.code == 2
    assert 'pip install "dask[distributed]"' in outcome.output


def test_only_named_variables_are_sent():
    environ = {"API_TOKEN": "x", "PATH": "x", "CUDA_VISIBLE_DEVICES": "0", "FLAGS_a": "1"}
    assert environment.to_send(environ) == {"FLAGS_a": "1"}
    assert "API_TOKEN" in environment.to_send({**environ, "OPVET_CLUSTER_ENV": "A, API_*"})
