import json
import shlex
from urllib.parse import quote

import pytest

from opvet.baseline import Baseline
from opvet.redaction import MARK, Secrets
from opvet.results import Report, Result, Status


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("HF_TOKEN", "hf_made_up_0123"),
        ("PGPASSWORD", "hunter2"),
        ("db_password", "swordfish"),
        ("AWS_SECRET_ACCESS_KEY", "made/up+0123"),
        ("MYSQL_PWD", "123456789"),
        ("SSHPASS", "swordfish"),
        ("DBPASS", "hunter22"),
        ("HTTP_AUTHORIZATION", "Negotiate bWFkZSB1cA"),
        ("DEPLOY_KEY", "k3y-0123"),
        ("APP_SECRET", 'it\'s a "made\\up" é one'),
    ],
)
def test_a_secret_is_hidden_however_it_is_quoted(name, value):
    hide = Secrets({name: value}).hide
    assert hide(f"got {value}.") == f"got {MARK}."
    for spell in (repr, shlex.quote, lambda v: quote(v, safe="")):
        assert hide(spell(value)).strip("'\"") == MARK
    assert hide(json.dumps(value, ensure_ascii=False)) == f'"{MARK}"'


@pytest.mark.parametrize(
    "environment",
    [
        {"TOKENIZERS_PARALLELISM": "softmax", "KEYBOARD": "softmax", "MONKEY": "softmax"},
        {"USE_TOKEN": "true", "MAX_TOKENS": "131072", "API_KEY": "", "SECRET": "1"},
        {"SORT_KEY": "duration", "CACHE_KEY": "bfloat16", "TOKEN_FILE": "kernels/softmax.cc"},
        {"CONV_PASS": "softmax", "CACHE_KEY": "softmax/bfloat16", "EOS_TOKEN": "duration"},
        {"CI_COMMIT_MESSAGE": "Basic duration per token: softmax", "BYPASS": "softmax/bfloat16"},
        {"DB_PASSWORD": "kernel", "PWD": "kernels/softmax.cc", "TOKEN": "test"},
    ],
)
def test_ordinary_text_is_left_alone(environment):
    text = "test softmax/bfloat16 is true: 1 of 131072 in kernels/softmax.cc, by duration"
    assert Secrets(environment).hide(text) == text


@pytest.mark.parametrize("value", ["hunter2", "swordfish", "123456789"])
@pytest.mark.parametrize("before", ["\x1b[31m", r"\x1b[m", r"a\n", "mysql -p", "me%3A", "a%20"])
def test_a_short_secret_is_hidden_after_an_escape_or_an_option(value, before):
    assert (
        Secrets({"PGPASSWORD": value}).hide(f"{before}{value}\x1b[0m") == f"{before}{MARK}\x1b[0m"
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AUTHORIZATION", "Bearer {}"),
        ("STORAGE_CONNECTION_STRING", "AccountName=softmax;AccountKey={};Port=1"),
        ("DATABASE", "Server=softmax;Pwd={}"),
        ("DOCKER_AUTH_CONFIG", '{{"auths": {{"softmax": {{"auth": "{}"}}}}}}'),
        ("PYTEST_ADDOPTS", "-k softmax --hub-token={}"),
        ("BLOB", "https://host.invalid/softmax?sv=1&sig={}"),
    ],
)
def test_the_credential_inside_a_value_is_hidden_alone(name, value):
    hide = Secrets({name: value.format("bWFkZSB1cCAwMTIz")}).hide
    assert hide("softmax bWFkZSB1cCAwMTIz") == f"softmax {MARK}"


def test_the_ends_of_a_token_that_was_cut_are_hidden():
    token = "made_up_0123456789abcdefghijklmnopqrstuvwxyz"
    assert Secrets({"A_TOKEN": token}).hide(f"'{token[:15]}...{token[-13:]}'") == (
        f"'{MARK}...{MARK}'"
    )


def test_a_short_secret_is_hidden_beside_its_name():
    hide = Secrets({"PIN_PASSWORD": "abc"}).hide
    assert hide("abc PIN_PASSWORD=abc {'PIN_PASSWORD': 'abc'}") == (
        f"abc PIN_PASSWORD={MARK} {{'PIN_PASSWORD': '{MARK}'}}"
    )


def test_a_password_in_an_address_and_part_of_a_key_are_hidden():
    key = "BEGIN\nfirst0123456789\nsecond0123456789\nEND"
    hide = Secrets({"INDEX": "https://me:p4ss%21word@index.invalid/", "SSH_KEY": key}).hide
    assert hide("me:p4ss%21word@ p4ss!word second0123456789") == f"me:{MARK}@ {MARK} {MARK}"


def test_every_text_of_a_report_is_covered_and_the_original_is_kept():
    value = "made-up-0123456789"
    result = Result(value, Status.FAIL, 0, value, {"a": [{value: (value, 1.5)}]})
    report = Report(
        command="run", notes=[value], missing=[value], details={"b": value}, results=[result]
    )
    hidden = Secrets({"A_TOKEN": value}).hide_in(report)
    assert value not in repr(hidden)
    assert hidden.results[0].details == {"a": [{MARK: [MARK, 1.5]}]}
    assert result.id == value


def test_a_written_baseline_holds_no_secret_and_still_matches(tmp_path, monkeypatch):
    monkeypatch.setenv("A_TOKEN", value := "made-up-0123456789")
    failure = Result(f"test[{value}]", Status.FAIL, message=f"refused {value}")
    baseline = Baseline([], lambda result: ["fail"])
    baseline.apply(failure)
    baseline.write(path := tmp_path / "known.toml")
    assert value not in path.read_text()
    assert Baseline.read(path, lambda result: ["fail"]).apply(failure).status is Status.KNOWN
