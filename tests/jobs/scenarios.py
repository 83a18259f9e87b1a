"""Runs many scenarios of a program in one job, and keeps an outcome for each.

A program takes the names of scenarios as its last arguments, and prints "passed: NAME" after each.
"""

import ast
import re

import pytest
from launch import PROGRAMS


def scenarios_of(program):
    """Its top-level functions that have a decorator."""
    module = ast.parse((PROGRAMS / program).read_text())
    return [each.name for each in module.body if getattr(each, "decorator_list", None)]


def play(start_job, names):
    """By name: None, or the output of the job that failed there. The next job goes on after it."""
    failures = {}
    while left := [name for name in names if name not in failures]:
        try:
            job = start_job(left)
            output, ended_well = job.stdout + job.stderr, job.returncode == 0
        except pytest.fail.Exception as hang:
            output, ended_well = str(hang), False
        passed = re.findall(r"^passed: (\w+)$", output, re.MULTILINE)
        failures |= dict.fromkeys(passed)
        unfinished = [name for name in left if name not in passed]
        if unfinished or not ended_well:
            failures[(unfinished or left[-1:])[0]] = output or "the job printed nothing"
    return failures


def assert_passed(failures, name):
    if failures[name]:
        pytest.fail(failures[name], pytrace=False)
