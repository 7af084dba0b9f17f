"""A secret in rocm_env's `extra` reaches the owner's jobs, and no output or world-readable file."""

import json
import shlex
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.rocm.plugins.module_utils._hardware.script import converge_script
from support.gpus import write_mi300x
from support.modules import NODE_PYTHON, ROOT, run_ansible, run_module

SECRETS = {"HF_TOKEN": "first-s3cret", "WANDB_API_KEY": "it's\nsecond-s3cret", "DB": "pg://user:third-s3cret@db/x"}


@pytest.fixture
def args(tmp_path):
    return {"root": write_mi300x(tmp_path / "node"), "dest": tmp_path / "it's etc/env.sh"}


def source_variable(dest, name):
    return subprocess.check_output(["/bin/sh", "-euc", f'. "$0"; printf %s "${{{name}-}}"', dest], env={}, text=True)


def test_secrets_are_written_only_to_a_private_file(args):
    args["extra"] = {**SECRETS, "TOKENIZERS_PARALLELISM": "false"}
    assert run_module("rocm_env", args, check=True)["changed"]
    assert not args["dest"].parent.exists()
    result = run_module("rocm_env", args, diff=True)

    assert "s3cret" not in json.dumps([result["env"], result["diff"]])
    assert result["env"]["TOKENIZERS_PARALLELISM"] == "false"
    modes = {file.stat().st_mode & 0o777: "s3cret" in file.read_text() for file in args["dest"].parent.iterdir()}
    assert modes == {0o644: False, 0o600: True}
    assert {name: source_variable(args["dest"], name) for name in SECRETS} == SECRETS
    assert not run_module("rocm_env", args)["changed"]


def test_rotated_secret_is_replaced_and_removed_secret_is_deleted(args):
    run_module("rocm_env", {**args, "extra": SECRETS | {"HF_TOKEN": "old-s3cret"}})
    result = run_module("rocm_env", {**args, "extra": SECRETS}, diff=True)
    assert (result["changed"], source_variable(args["dest"], "HF_TOKEN")) == (True, "first-s3cret")
    assert "s3cret" not in json.dumps(result["diff"])
    assert run_module("rocm_env", args)["changed"]
    assert list(args["dest"].parent.iterdir()) == [args["dest"]]


def test_script_works_without_access_to_the_secrets_file(args):
    run_module("rocm_env", {**args, "extra": SECRETS})
    args["dest"].with_name("env.sh.gpufleet-secrets").unlink()
    assert source_variable(args["dest"], "PYTORCH_ROCM_ARCH") == "gfx942"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(prefix=st.text("a '\"\n\\$=", max_size=6))
def test_diff_masks_a_secret_in_the_previous_file(tmp_path, prefix):
    (tmp_path / "env.sh").write_text(f"  export HF_TOKEN={shlex.quote(prefix + 's3cret')}\nexport A='b c'\n")
    diff = converge_script(tmp_path / "env.sh", "", check_mode=True)
    assert diff["before"] == "  export HF_TOKEN=********\nexport A='b c'\n"


@pytest.mark.parametrize("extra", [SECRETS, {"HF_TOKEN": ["listed-s3cret"]}])
def test_verbose_output_has_no_secret(args, tmp_path, extra):
    task = {"gpufleet.rocm.rocm_env": {**args, "extra": extra}}
    play = {"hosts": "localhost", "gather_facts": False, "vars": {"ansible_python_interpreter": NODE_PYTHON}}
    (tmp_path / "play.yml").write_text(json.dumps([{**play, "tasks": [task]}], default=str))
    env = {"ANSIBLE_COLLECTIONS_PATH": str(ROOT / "collections")}
    run = run_ansible(
        "ansible-playbook", "-i", "localhost,", "-c", "local", "--diff", "-v", tmp_path / "play.yml", env=env
    )
    assert "HF_TOKEN" in run.stdout + run.stderr
    assert "s3cret" not in run.stdout + run.stderr
