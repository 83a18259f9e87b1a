"""Options and variables as people type them."""

from pathlib import Path

import numpy as np
import pytest

from hccl_mpi.result_codes import InputError
from hccl_mpi.runtime.config import ENGINE_SETTINGS, Options, misspelt_variables, read_options
from hccl_mpi.selection import parse_algo


@pytest.mark.parametrize(
    ("variable", "text", "field", "value"),
    [
        ("HCCL_ALGO", " Level0:NA; level1:Ring ", "algo", parse_algo("level1:ring")),
        ("HCCL_ALGO", "AUTO", "algo", None),
        ("HCCL_OP_EXPANSION_MODE", "ai_cpu\r", "engine", ENGINE_SETTINGS["ai_cpu"]),
        ("HCCL_MPI_LINKS", "P2P ", "links", "p2p"),
        ("HCCL_BUFFSIZE", " 200\n", "buffer_size", 200 << 20),
        ("HCCL_DETERMINISTIC", "FALSE", "deterministic", False),
        ("HCCL_DETERMINISTIC", "0", "deterministic", False),
        ("HCCL_DETERMINISTIC", "1", "deterministic", True),
        ("HCCL_DETERMINISTIC", "Strict", "deterministic", "strict"),
        ("HCCL_EXEC_TIMEOUT", "1836", "timeout", 1836),
        ("HCCL_EXEC_TIMEOUT", "0.05", "timeout", 0.05),
        ("HCCL_EXEC_TIMEOUT", "0", "timeout", None),
        ("RANK_TABLE_FILE", "~/my ranks.json", "rank_table", f"{Path.home()}/my ranks.json"),
        ("HCCL_MPI_TUNING", "tuning.json", "tuning", "tuning.json"),
        ("HCCL_DFS_CONFIG", "task_exception:on, Inconsistent_Check: OFF", "checks_signatures", 0),
        ("HCCL_DFS_CONFIG", "stuck_detection:on;inconsistent_check:off", "checks_signatures", 0),
        ("HCCL_DFS_CONFIG", "cluster_heartbeat:off", "checks_signatures", True),
        ("HCCL_ENTRY_LOG_ENABLE", "True", "logs_entries", True),
        ("HCCL_ENTRY_LOG_ENABLE", "off", "logs_entries", False),
        ("HCCL_DEBUG_CONFIG", "ALG, task,", "debug_topics", {"alg", "task"}),
        ("HCCL_DEBUG_CONFIG", "^resource", "debug_topics", {"alg", "task"}),
    ],
)
def test_variables(variable, text, field, value):
    assert getattr(read_options({}, {variable: text}), field) == value
    assert read_options({}, {variable: " "}) == Options()


@pytest.mark.parametrize(
    ("name", "given", "value"),
    [
        ("engine", "AICPU", ENGINE_SETTINGS["aicpu"]),
        ("buffer_size", np.int64(4096), 4096),
        ("buffer_size", 1e6, 1_000_000),
        ("deterministic", np.False_, False),
        ("timeout", 3, 3.0),
        ("timeout", float("inf"), None),
        ("rank_table", Path("a/b.json"), "a/b.json"),
    ],
)
def test_keywords(name, given, value):
    assert getattr(read_options({name: given}, {}), name) == value


def test_a_keyword_beats_even_a_bad_variable():
    environment = {"HCCL_BUFFSIZE": "lots", "HCCL_ALGO": "ring", "HCCL_MPI_LINKS": "p2p"}
    options = read_options({"buffer_size": 4096, "algo": "auto", "links": None}, environment)
    assert options == Options(buffer_size=4096, links="p2p")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("algo", 3),
        ("engine", "gpu"),
        ("links", "shm"),
        *(("buffer_size", each) for each in (0, 16, True, 4096.5, "16M", 1 << 50, float("nan"))),
        ("deterministic", "always"),
        *(("timeout", each) for each in (-1, True, "soon", float("nan"))),
        ("rank_table", 3),
        ("rank_table", ""),
        ("HCCL_OP_EXPANSION_MODE", "CCU"),
        *(("HCCL_BUFFSIZE", each) for each in ("0", "-1", "1.5", "200M", "9" * 100)),
        ("HCCL_DETERMINISTIC", "3"),
        ("HCCL_EXEC_TIMEOUT", "30s"),
        ("HCCL_DFS_CONFIG", "inconsistent_check"),
        ("HCCL_DFS_CONFIG", "inconsistent_check:on,inconsistent_check:off"),
        ("HCCL_ENTRY_LOG_ENABLE", "2"),
        ("HCCL_DEBUG_CONFIG", "ALGO"),
    ],
)
def test_a_bad_setting_is_named_with_its_value(name, value):
    with pytest.raises(InputError) as caught:
        read_options(*(({}, {name: value}) if name.isupper() else ({name: value}, {})))
    assert str(caught.value).startswith(f"{name} is {value!r}, expected ")


def test_misspellings_get_the_right_words():
    with pytest.raises(InputError, match=r"unknown option 'buffersize', expected .*buffer_size"):
        read_options({"buffersize": 4096}, {})
    with pytest.raises(InputError, match=r"HCCL_ALGO.*'rnig'.*did you mean ring"):
        read_options({}, {"HCCL_ALGO": "rnig"})


def test_a_misspelt_variable_is_matched_with_the_right_one():
    names = "HCCL_BUFSIZE", "hccl_algo", "HCCL_ALGO", "HCCL_IF_IP", "HCCL_RDMA_TC", "PATH"
    found = misspelt_variables(dict.fromkeys(names, "1"))
    assert list(found) == [("HCCL_BUFSIZE", "HCCL_BUFFSIZE"), ("hccl_algo", "HCCL_ALGO")]
    meant = {"HCCL_ALGORITHM": "HCCL_ALGO", "HCCL_MPI_ALGO": "HCCL_ALGO"}
    meant |= {"HCCL_TIMEOUT": "HCCL_EXEC_TIMEOUT", "HCCL_TUNING": "HCCL_MPI_TUNING"}
    assert dict(misspelt_variables(meant)) == meant


def test_ranks_may_mix_true_and_false_for_deterministic():
    true, false, strict = (Options(deterministic=each).shared() for each in (True, False, "strict"))
    assert true == false != strict
