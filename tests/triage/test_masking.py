"""Secrets, in every form in which they reach a message or a program."""

import json
from urllib.parse import quote

import pytest

from gpulib.triage.report.masking import Masker

ODD = "pa\\ss'wo\"rd é/1"


@pytest.mark.parametrize(
    ("name", "value", "message", "secret"),
    [
        ("DATABASE_URL", "postgres://app:s3cr3tpw@db/x", "login failed for s3cr3tpw", "s3cr3tpw"),
        ("REDIS", "redis://:p%40ssword@db", "wrong: p@ssword", "ssword"),
        ("DB_PWD", "correcthorse", "KeyError: 'correcthorse'", "correcthorse"),
        ("PGPASSWORD", "hunter2", "hunter2 is wrong", "hunter2"),
        ("HF_TOKEN", "abcdefghijkl", r"'\nabcdefghijkl'", "abcdefghijkl"),
        ("SHARE", "corp\\build-7", repr("corp\\build-7"), "build-7"),
        ("SECRET", ODD, repr(ODD), "rd é"),
        ("SECRET", ODD, repr(repr(ODD)), "rd é"),
        ("SECRET", ODD, repr(ODD.encode()), "rd "),
        ("SECRET", ODD, json.dumps(ODD), "rd "),
        ("SECRET", ODD, quote(ODD, safe=""), "rd%20"),
        ("SSH_KEY", "MIIEvQIBADANBgkqh\nkiG9w0BAQEFAASCBK", "bad line kiG9w0BAQEFAASCBK", "kiG9"),
    ],
)
def test_a_variable_is_masked_however_it_is_shown(name, value, message, secret):
    masker = Masker()
    masker.learn_environment({name: value})
    assert secret in message and secret not in masker.in_prose(message)


@pytest.mark.parametrize(
    "args",
    [
        ["--api-key", "lettersonly"],
        ["--api_key=lettersonly"],
        ["--db-pass", "lettersonly"],
        ["-password", "lettersonly"],
        ["db.password=lettersonly"],
        ["--wandbApiKey", "lettersonly"],
        ["--db", "mysql://me:lettersonly@host/db"],
        ["--url", "https://host/data?access_token=lettersonly&part=1"],
    ],
)
def test_a_typed_secret_is_masked(args):
    masker = Masker()
    masker.learn_arguments(["--epochs", "3000", *args, "--sort-key", "sentence_length"])
    assert masker.in_prose("3000 lettersonly sentence_length") == "3000 <hidden> sentence_length"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", "export SERVICE='lettersonly'  # ours\n"),
        ("prod.env", "A=1\r\nSERVICE=lettersonly\r\n"),
        ("settings.json", '{"db": {"password": "lettersonly"}}'),
        ("settings.yaml", "db:\n  api_key: lettersonly\n"),
        ("token", "lettersonly\n"),
    ],
)
def test_a_secret_from_a_file_is_masked(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    masker = Masker()
    masker.learn_file(tmp_path / name)
    assert masker.in_prose("refused: lettersonly") == "refused: <hidden>"


@pytest.mark.parametrize(
    "line",
    [
        'API_KEY = "{}"',
        'os.environ["DB_PASSWORD"] = "{}"',
        'os.environ.setdefault("WANDB_API_KEY", "{}")',
        'connect("postgres://me:{}@host/db")',
        'login("hf_{}")',
        'headers = {{"X": "Bearer {}"}}',
    ],
)
def test_a_secret_in_the_code_is_masked(line):
    masker, code = Masker(), line.format("a1b2c3d4e5f6g7h8i9j0k1")
    masker.learn_text(code, is_code=True)
    assert "a1b2" not in masker.in_code(code)
    compile(masker.in_code(code), "masked", "exec")


def test_ordinary_code_is_left_alone():
    code = (
        'postgres = connect(password=password, user=os.environ["DB_PASSWORD"], db=postgres)\n'
        'pad_token, sort_key = "<pad>", "length"\n'
        'rows.sort(key="attention_scores_by_layer"); eos_token = "<|endoftext|>"\n'
        'pat, first_pass = "[a-z]+", "forward"; pat = "[0-9]+"; this_pass = "backward"\n'
        'verdicts = ["pass", "fail", "secret", "public"]\n'
        'url = f"postgres://me:{password}@host"\n'
    )
    masker = Masker()
    masker.learn_environment({"DB_PWD": "postgres", "TOKENIZERS_PARALLELISM": "false"})
    masker.learn_text(code, is_code=True)
    assert masker.in_code(code) == code
