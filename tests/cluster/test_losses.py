"""A cluster over TLS, whose workers are killed and frozen by the tests that they run."""

import itertools
import subprocess

import pytest

_numbers = itertools.count()


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """Dask's settings for a certificate that is its own authority."""
    security = pytest.importorskip("distributed").Security.temporary()
    folder = tmp_path_factory.mktemp("tls")
    (folder / "cert").write_text(security.tls_client_cert)
    (folder / "key").write_text(security.tls_client_key)
    settings = {"ca-file": str(folder / "cert")}
    for role, part in itertools.product(("scheduler", "worker", "client"), ("cert", "key")):
        settings[f"{role}.{part}"] = str(folder / part)
    return {f"distributed.comm.tls.{name}": value for name, value in settings.items()}


@pytest.fixture(scope="module")
def cluster(new_cluster, tls):
    import dask

    env = {"DASK_" + k.upper().replace(".", "__").replace("-", "_"): v for k, v in tls.items()}
    with new_cluster(env=env, protocol="tls") as cluster, dask.config.set(tls):
        yield cluster


@pytest.fixture
def staff(cluster, tmp_path):
    """Have so many workers. Return a command that signals its own, the first time only."""

    def staff(count, signal):
        while len(cluster.processes) > count + 1:
            cluster.kill(max(cluster.processes))  # Never the scheduler, which sorts first.
        while len(cluster.processes) < count + 1:
            cluster.add(f"w{next(_numbers)}")
        cluster.wait()
        for name, process in cluster.processes.items():
            (tmp_path / f"{name}.pid").write_text(str(process.pid))
        return (
            f'if [ "$WORKER" ] && mkdir {tmp_path}/lost; then echo $WORKER > {tmp_path}/lost/name;'
            f" setsid sleep 300 & echo $! > {tmp_path}/lost/child;"
            f" kill -{signal} $(cat {tmp_path}/$WORKER.pid); wait; fi"
        )

    yield staff
    if (tmp_path / "lost").exists():
        cluster.kill((tmp_path / "lost" / "name").read_text().strip())


@pytest.fixture
def hasty(monkeypatch):
    """Wait neither for a lost worker's children nor for its return."""
    for name in ("GRACE", "TO_RETURN", "TO_REGISTER"):
        monkeypatch.setattr(f"opvet.cluster.executor.{name}", 0)


def test_a_killed_workers_tests_move_with_their_fixture_and_count_once(
    opvet, cluster, staff, ctests, tmp_path, is_dead, wait_for, hasty
):
    sabotage = staff(3, "KILL")
    (tmp_path / "a.c").write_text("int main(void) { return 0; }\n")
    subprocess.run(["gcc", "--coverage", "a.c", "-o", "a"], check=True)
    build = ctests(
        up=("../a; touch up$WORKER; echo >> setups", "FIXTURES_SETUP f"),
        uses=(f"../a; {sabotage}; test -e up$WORKER", "FIXTURES_REQUIRED f"),
        down=("rm up$WORKER", "FIXTURES_CLEANUP f"),
        fails="false",
        **{f"other{n}": "true" for n in range(4)},
    )
    local = opvet("run", "build", "--devices", "cpu")
    counters = (tmp_path / "a.gcda").read_bytes()
    (tmp_path / "a.gcda").unlink()
    spread = opvet("run", "build", "--devices", "cpu", "--cluster", cluster.address)
    lost = (tmp_path / "lost" / "name").read_text().strip()
    assert (spread.code, spread.statuses) == (8, local.statuses)
    assert spread.workers["up"] == lost != spread.workers["uses"] == spread.workers["down"]
    assert spread.results["uses"]["details"]["attempts"] == 1
    assert (build / "setups").read_text() == "\n" * 3
    assert (tmp_path / "a.gcda").read_bytes() == counters
    assert f"worker {lost} was lost" in spread.output
    wait_for(lambda: is_dead((tmp_path / "lost" / "child").read_text()))


def test_a_split_file_on_a_killed_worker_gives_each_case_one_result(
    opvet, cluster, staff, tmp_path, hasty
):
    (tmp_path / "test_a.py").write_text(
        "import os, time, pytest\n"
        "@pytest.mark.parametrize('n', range(16))\n"
        "def test_f(n):\n"
        "    time.sleep(0.12)\n"
        f"    assert n != 14 or os.path.exists('lost') or os.system({staff(2, 'KILL')!r})\n"
    )
    outcome = opvet("run", "test_a.py", "--devices", "cpu", "-j2", "--cluster", cluster.address)
    assert list(outcome.statuses.values()) == ["pass"] * 16
    assert "was lost" in outcome.output


def test_a_killed_workers_cells_are_checked_by_another(
    opvet, cluster, staff, tmp_path, is_dead, wait_for, hasty
):
    (tmp_path / "kernels.py").write_text(
        "import os, opvet\n"
        "def kernel(x):\n"
        "    if x.dtype == 'float64' and not os.path.exists('lost'):\n"
        f"        os.system({staff(2, 'KILL')!r})\n"
        "    return abs(x)\n"
        "check = opvet.Check('abs', kernel, backend='numpy', dtypes=['float32', 'float64'])\n"
    )
    outcome = opvet("check", "kernels.py", "--cluster", cluster.address)
    assert (outcome.code, list(outcome.statuses.values())) == (0, ["pass", "pass"])
    assert len(set(outcome.workers.values())) == 2
    wait_for(lambda: is_dead((tmp_path / "lost" / "child").read_text()))


def test_a_frozen_workers_children_die_before_its_test_starts_again(opvet, cluster, staff, ctests):
    dead = "! grep -qs '^State:.[^Z]' /proc/$(cat ../lost/child)/status"
    ctests(freezes=f"{staff(2, 'STOP')}; {dead}")
    env = {"OPVET_CLUSTER_PATIENCE": "5"}
    outcome = opvet("run", "build", "--devices", "cpu", "--cluster", cluster.address, env=env)
    assert outcome.statuses == {"freezes": "pass"}
    assert "was lost: it did not answer for 5 s" in outcome.output


def test_losing_every_worker_is_an_error_and_so_is_having_none(
    opvet, cluster, staff, ctests, hasty
):
    ctests(kills=staff(1, "KILL"), later=("true", "DEPENDS kills"))
    words = ("run", "build", "--devices", "cpu", "--cluster", cluster.address)
    outcome = opvet(*words)
    assert (outcome.code, outcome.statuses) == (8, {"kills": "error", "later": "error"})
    assert "a worker was lost" in outcome.results["kills"]["message"]
    outcome = opvet(*words)
    assert outcome.code == 2
    assert "has no workers" in outcome.output


def test_a_worker_that_is_still_starting_is_waited_for(opvet, cluster, staff, ctests, monkeypatch):
    staff(0, "KILL")
    ctests(one="true")
    monkeypatch.setattr("opvet.cluster.executor.TO_REGISTER", 120)
    cluster.add(name := f"w{next(_numbers)}")
    outcome = opvet("run", "build", "--devices", "cpu", "--cluster", cluster.address)
    assert (outcome.code, outcome.workers) == (0, {"one": name})
